"""`cuda`: NVIDIA's own math library, as NVRTC compiles it."""

import re

from ulpwatch.kernels import nvrtc, toolkit
from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import calling, devices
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

_SOURCE = """{includes}
extern "C" __global__ void $loop(@(const {element}* $x)@, {output}* $y, unsigned long long $n) {{
  unsigned long long $i = 1ull * blockIdx.x * blockDim.x + threadIdx.x;
  if ($i < $n) $y[$i] = {value};
}}"""

describe = devices.describe


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    form, working = function.form, offers.working_format(function, fmt)
    name = OFFERS.get(function.base, {}).get(working.bits)
    if name is None or form.is_gradient or (working.bits == 8 and not form.ordered):
        raise UnsupportedError(f"{_LIBRARY} has no {working.name} {function.name}.")
    # There is no direct conversion between two of the narrow types, and float holds them all.
    out = function.output(fmt)

    def cast(value: str, source: Format, target: Format) -> str:
        between = f"float({value})" if source.bits < 32 else value
        return value if source == target else f"{cuda.TYPES[target.name].name}({between})"

    x, x2 = (cast(f"${each}[$i]", fmt, working) for each in ("x", "x2"))
    value = (
        f"{name}({x} + {x2})"
        if form.is_sum
        else f"{name}({x})" + (f" * {x2}" if form.factors else "")
    )
    element, output = (cuda.TYPES[each.name] for each in (fmt, out))
    source = _SOURCE.format(
        includes=f"{element.includes}\n{output.includes}",
        element=element.name,
        output=output.name,
        value=cast(value, working, out),
    )
    target, flags = toolkit.split_architecture(spec.flags)
    architecture = (target or toolkit.ARCHITECTURE).replace("sm_", "compute_")
    flags = [flag for flag in flags if not re.fullmatch(r"-O\d|--?expt-.*", flag)]  # nvcc's alone
    text = nvrtc.compile_(calling.generated(source, function), architecture, flags).code.decode()
    callee, used = calling.looped(spec, function, fmt, working.name), {"nvrtc": nvrtc.version()}
    assembler = toolkit.Assembler.for_flags(spec.flags)
    routine, runtime = devices.routine(spec, text, calling.LOOP, callee.parameters, used, assembler)
    notes = offers.composed_note(_LIBRARY, function)
    return calling.adapt(routine, callee, function, fmt, runtime.with_notes(*notes))
