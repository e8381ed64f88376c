"""`cuda`: NVIDIA's own math library, as NVRTC compiles it."""

from dataclasses import replace

from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.subjects import cuda, devices
from ulpwatch.subjects.base import Kernel, Spec

ROUTINES = {"erf": "erf", "erfc": "erfc", "erfinv": "erfinv", "tanh": "tanh", "ndtr": "normcdf"}
_HALF_ROUTINES = {"tanh": "htanh"}

describe = devices.describe


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    names = ROUTINES if fmt.bits >= 32 else _HALF_ROUTINES if fmt.bits == 16 else {}
    if function.name not in names:
        raise UnsupportedError(f"NVIDIA's math library has no {fmt.name} {function.name}.")
    name = names[function.name] + "f" * (fmt.bits == 32)
    return cuda.load(replace(spec, name=name), function, fmt)
