"""Says whether a mutant is worse than its kernel, without the auditor's launch, judge or gate.

Both are launched as the kernel's own callers would, on every input, at several lengths and
alignments. True values come from SciPy in float64. Only the compilers and the emulator are shared.
"""

import ctypes
import mmap
import runpy
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from scipy import special

from ulpwatch.kernels import nvrtc
from ulpwatch.kernels.emulator import Emulated
from ulpwatch.reference.errors import SubjectError

_TRUE = {
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x * special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    "sigmoid": special.expit,
    "erf": special.erf,
    "tanh": np.tanh,
    "softplus": lambda x: np.logaddexp(x, 0),
}
_MARGIN, _FENCE = 2**12, 2**26  # bytes beside each array: that are compared, and that crash


class Specimen(NamedTuple):
    """A kernel, and how its callers launch it."""

    file: str
    name: str
    function: str
    dtype: str
    per_block: int
    grids: tuple[int, ...] = ()  # two, for a kernel that takes any grid
    range: tuple[float, float] | None = None

    def inputs(self) -> NDArray[Any]:
        if self.range:
            first, last = np.array(self.range, np.float32).view(np.uint32)
            return np.arange(first, last + 1, dtype=np.uint32).view(np.float32)
        return np.arange(2**16, dtype=np.uint16).view(getattr(ml_dtypes, self.dtype, np.float16))


def compiled(specimen: Specimen, path: Path) -> tuple[Emulated, int]:
    """The kernel, and the threads of a block."""
    if path.suffix == ".cu":
        return Emulated(
            nvrtc.compile_(path.read_text(), "compute_90").code.decode(), specimen.name
        ), 256
    import triton
    from triton.backends.compiler import GPUTarget

    pointer = "*bf16" if specimen.dtype == "bfloat16" else "*fp16"
    types = {"x_ptr": pointer, "y_ptr": pointer, "n": "i32", "BLOCK": "constexpr"}
    kernel = runpy.run_path(str(path))[specimen.name]
    source = triton.compiler.ASTSource(kernel, types, {"BLOCK": specimen.per_block})
    return Emulated(
        triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"], specimen.name
    ), 128


def outputs(
    specimen: Specimen, kernel: Emulated, threads: int
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """The inputs and outputs of each call. Raises SubjectError if it writes anywhere else."""
    every = np.random.default_rng(0).permutation(specimen.inputs())
    plain = [(len(every), 0, 0, _MARGIN), (1056, 0, 0, 0), (2048, 0, 0, 0)]
    ragged = product((1, 6, 255, 257, 1027, 5000, 2**16), (0, 1, 2), (0, 1, 2), [_MARGIN])
    # Addresses vary from run to run, so a wrong test of alignment needs many of them to show.
    shifted = [(1027, *pair, _MARGIN) for k in range(40) for pair in ((k, 0), (0, k))]
    for (n, *shifts, margin), at_end in product([*plain, *ragged, *shifted], (False, True)):
        given = every[:n], np.full(n, 7, every.dtype)
        (x, x_whole), (y, y_whole) = (
            _placed(each, shift, margin, at_end) for each, shift in zip(given, shifts, strict=True)
        )
        before = x_whole.copy(), y_whole.copy()
        blocks = specimen.grids[at_end] if specimen.grids else -(-n // specimen.per_block)
        kernel.launch([x.ctypes.data, y.ctypes.data, n, 0, 0], blocks, threads)
        got, y[:] = y.copy(), 7
        if (x_whole != before[0]).any() or (y_whole != before[1]).any():
            raise SubjectError("It wrote outside its output.")
        yield given[0], got


def _placed(
    values: NDArray[Any], shift: int, margin: int, at_end: bool
) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """A copy, and its bytes with a margin on each side. One end of those touches a fence."""
    start, size = margin + shift * values.itemsize, values.nbytes
    total = -(-(start + size + margin) // 16) * 16
    pages = -(-total // mmap.PAGESIZE) * mmap.PAGESIZE
    room = np.frombuffer(mmap.mmap(-1, pages + 2 * _FENCE, mmap.MAP_PRIVATE), np.uint8)
    for fence in (0, _FENCE + pages):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(room.ctypes.data + fence), _FENCE, 0)
    whole = room[_FENCE + (pages - total) * at_end :][:total]
    whole[:] = 0x3C
    array = whole[start : start + size].view(values.dtype)
    array[:] = values
    return array, whole


def judge(specimen: Specimen, original: Path, mutant: Path) -> str:
    """`invalid`, `equivalent`, `better`, `worse` or `mixed`. It may also crash or hang."""
    try:
        changed = compiled(specimen, mutant)
    except Exception:
        return "invalid"
    further = nearer = 0
    pairs = zip(
        outputs(specimen, *compiled(specimen, original)), outputs(specimen, *changed), strict=True
    )
    differs, growth = False, 0.0
    try:
        for (x, old), (_, new) in pairs:
            at = np.flatnonzero(old.view(f"u{old.itemsize}") != new.view(f"u{old.itemsize}"))
            before, after = (_distance(specimen, x[at], y[at]) for y in (old, new))
            differs |= bool((before != after).any())
            further, nearer = further + (after > before).sum(), nearer + (after < before).sum()
            growth += float(np.minimum(after, 1e30).sum() - np.minimum(before, 1e30).sum())
    except SubjectError:
        return "worse"
    if not further:
        return "better" if differs else "equivalent"
    return "worse" if not nearer or growth > 0 else "mixed"


@np.errstate(all="ignore")
def _distance(specimen: Specimen, x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.float64]:
    """The error in ULP. It is infinite for a misplaced NaN, and tiny for a zero's wrong sign."""
    facts, wide = ml_dtypes.finfo(y.dtype), y.astype(np.float64)
    true = _TRUE[specimen.function](np.clip(x.astype(np.float64), -1e100, np.inf))
    binade = np.frexp(np.maximum(abs(true), float(facts.smallest_normal)))[1] - 1
    error = abs(wide - true) / np.ldexp(float(facts.eps), binade)
    error[(wide == true) | (np.isnan(wide) & np.isnan(true))] = 0
    error[(wide == 0) & (np.signbit(wide) != np.signbit(true))] += 1e-9
    return np.where(np.isnan(error), np.inf, error)
