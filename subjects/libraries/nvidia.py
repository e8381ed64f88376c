"""`cuda`: NVIDIA's own math library, as NVRTC compiles it."""

from dataclasses import replace

from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import devices
from ulpwatch.subjects.base import Kernel, Spec
from ulpwatch.subjects.languages import cuda
from ulpwatch.subjects.libraries import offers

_PLAIN = (
    "erf erfc erfcx erfinv erfcinv tanh exp exp2 expm1 log log2 log1p sqrt rsqrt sinh cosh atanh"
)
_SPELT = {name: name for name in _PLAIN.split()} | {"ndtr": "normcdf", "ndtri": "normcdfinv"}
_HALF = ("tanh", "exp", "exp2", "log", "log2", "sqrt", "rsqrt")
OFFERS = {  # by the format's bits
    **{
        name: {32: f"{spelt}f", 64: spelt} | ({16: f"h{spelt}"} if name in _HALF else {})
        for name, spelt in _SPELT.items()
    },
    "reciprocal": {16: "hrcp", 32: "__frcp_rn", 64: "__drcp_rn"},
    "identity": dict.fromkeys((8, 16, 32, 64), ""),
}
_LIBRARY = "NVIDIA's math library"

describe = devices.describe


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    form, working = function.form, offers.working_format(function, fmt)
    name = OFFERS.get(function.base, {}).get(working.bits)
    if name is None or form.is_gradient or (working.bits == 8 and not form.ordered):
        raise UnsupportedError(f"{_LIBRARY} has no {working.name} {function.name}.")
    # There is no direct conversion between two of the narrow types, and float holds them all.
    kind = cuda.TYPES[working.name][0]
    x, x2 = (each if working == fmt else f"{kind}(float({each}))" for each in ("x", "x2"))
    value = (
        f"{name}({x} + {x2})"
        if form.is_sum
        else f"{name}({x})" + (f" * {x2}" if form.factors else "")
    )
    listed = ", ".join(f"{cuda.TYPES[fmt.name][0]} {each}" for each in function.arguments)
    source = f"__device__ {kind} audited({listed}) {{ return {value}; }}"
    kernel = cuda.load(replace(spec, name="audited"), function, fmt, source)
    notes = offers.composed_note(_LIBRARY, function)
    return replace(kernel, runtime=kernel.runtime.with_notes(*notes))
