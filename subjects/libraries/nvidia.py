"""`cuda`: NVIDIA's own math library, as NVRTC compiles it."""

from dataclasses import replace

from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import devices
from ulpwatch.subjects.base import Kernel, Spec
from ulpwatch.subjects.languages import cuda

OFFERS = {  # by the format's bits
    **{name: {32: f"{name}f", 64: name} for name in ("erf", "erfc", "erfinv")},
    "tanh": {16: "htanh", 32: "tanhf", 64: "tanh"},
    "ndtr": {32: "normcdff", 64: "normcdf"},
}

describe = devices.describe


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    if (name := OFFERS.get(function.name, {}).get(fmt.bits)) is None:
        raise UnsupportedError(f"NVIDIA's math library has no {fmt.name} {function.name}.")
    return cuda.load(replace(spec, name=name), function, fmt)
