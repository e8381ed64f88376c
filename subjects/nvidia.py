"""`cuda`: NVIDIA's own math library, as NVRTC compiles it by default."""

from ulpwatch.kernels.program import Program
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.subjects import programs
from ulpwatch.subjects.base import Kernel, Spec

ROUTINES = {"erf": "erf", "erfc": "erfc", "erfinv": "erfinv", "tanh": "tanh", "ndtr": "normcdf"}
_C_TYPES = {32: ("float", "f"), 64: ("double", "")}
_LOOP = (
    "for (unsigned long long i = 1ull * blockIdx.x * blockDim.x + threadIdx.x; i < n;"
    " i += 1ull * gridDim.x * blockDim.x) y[i] = {}(x[i]);"
)

describe = programs.describe


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    if function.name not in ROUTINES:
        raise UnsupportedError(f"NVIDIA's math library has no {function.name}.")
    if fmt.bits not in _C_TYPES:
        raise UnsupportedError(f"The cuda subject takes float32 and float64, not {fmt.name}.")
    c_type, suffix = _C_TYPES[fmt.bits]
    body = _LOOP.format(ROUTINES[function.name] + suffix)
    return programs.load(spec, Program(fmt, f"using T = {c_type};", body))
