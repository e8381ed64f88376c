"""Our kernels: which there are, and each one's compiled code."""

from pathlib import Path

from ulpwatch.kernels import nvrtc
from ulpwatch.reference import cache
from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format

INCLUDE = Path(__file__).with_name("include")
NAMES = (
    *("erf", "erfc", "erfinv", "gelu", "gelu_tanh", "gelu_grad", "gelu_tanh_grad"),
    *("add_gelu", "add_gelu_tanh"),
)
ENTRY = "elementwise"
"""Each kernel takes (x, x2, y, n, period): y[i] from x[i] and, if fused, x2[i % period]."""
BLOCK = 256
EMULATED = "compute_80"

_SOURCE = """\
#include <ulpwatch/ulpwatch.cuh>
using Op = ulpwatch::ops::{name}<ulpwatch::detail::{dtype}>;
extern "C" __global__ void __launch_bounds__({block}) {entry}(
    const Op::Bits* x, const Op::Bits* x2, Op::Bits* y,
    unsigned long long n, unsigned long long period) {{
  ulpwatch::detail::elementwise<Op>(x, x2, y, n, period);
}}
"""


def code(name: str, fmt: Format, architecture: str) -> bytes:
    """PTX for a `compute_` architecture, or a cubin for an `sm_` one."""
    if name not in NAMES:
        raise UnsupportedError(f"ulpwatch has no {name} kernel. It has: {', '.join(NAMES)}.")
    source = _SOURCE.format(name=name, dtype=fmt.name, block=BLOCK, entry=ENTRY)
    headers = cache.source_digest(*sorted(INCLUDE.glob("ulpwatch/*.cuh")))
    key = cache.digest(source, headers, nvrtc.version())
    return cache.remembered(
        f"kernel-{name}-{fmt.name}-{architecture}-{key}",
        lambda: nvrtc.compile_(source, architecture, (f"-I{INCLUDE}",)),
    )
