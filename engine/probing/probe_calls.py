"""The calls that each probe makes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ulpwatch.engine.model.case import Case
from ulpwatch.kernels.watching import THREAD_ORDERS
from ulpwatch.reference.formats import Mask, widen
from ulpwatch.subjects.base import Kernel, Placement
from ulpwatch.subjects.memory import HOST, HostArray
from ulpwatch.subjects.views import TensorView, ViewKind

USUAL = (
    "repeated",
    "alone",
    "lengths",
    "offsets",
    "unequal_offsets",
    "strided",
    "transposed",
    "neighbours",
    "inputs",
    "bounds",
    "fenced",
    "portability",
)
LARGE = ("many_workgroups", "many_elements")
SIZE = 4096  # elements in the base call
_RAGGED, _MOST_SHIFT = 259, 19
_LENGTHS = (2, *(2**k + d for k in range(2, 9) for d in (-1, 0, 1)), 1023, 1025, 4095, 4099, 4351)
_LARGE = dict(zip(LARGE, (65536 * 1024 + _RAGGED, 2**31 + _RAGGED), strict=True))
_SPECIAL, _TAILED = 16, 287  # each of the first values ends an array that has a tail
_PAST_A_CARD = 4355  # blocks. An H100 holds 4,224 at once.
_CONTIGUOUS = "It takes contiguous arrays only."
_SPARE = 5  # a call may need this many times its input: the output, and copies of both
_FENCED = 17 * 64  # bytes: whole vectors, so that both ends are aligned, but not whole blocks


class ProbeCall(NamedTuple):
    """A call on `length` of the values, repeated from number `start` and laid out by `arrange`."""

    words: str
    length: int = SIZE
    start: int = 0
    arrange: Callable[[HostArray], HostArray] = np.asarray
    placement: Placement = Placement()
    kept: Mask | None = None  # the places that still hold their values, if not all

    @property
    def elements(self) -> int:
        """With a bias, those are more than the values that are judged."""
        return max(self.length, self.placement.rows * self.placement.columns)

    def told(self, outcome: str) -> str:
        words = "in an array of 1" if self.length == 1 else self.words
        return f"{words[0].upper()}{words[1:]}: {outcome}"


def of(name: str, kernel: Kernel, case: Case) -> list[ProbeCall] | str:
    """The calls that a probe makes, or the reason why it can make none."""
    match name:
        case "repeated":
            again = ProbeCall("in the same way again")
            others = [
                ProbeCall(f"with its threads {order}", placement=Placement(order=order))
                for order in THREAD_ORDERS[1:]
            ]
            return [again] * 3 if kernel.runtime.fidelity == "native" else [again, *others]
        case "alone":
            count = 1024 if kernel.arrays and kernel.offsets else 256 if kernel.views else 64
            alone = [ProbeCall("alone", 1, start) for start in range(count)]
            return alone if kernel.shortest == 1 else "It would be compiled anew for one element."
        case "lengths":
            moved = ProbeCall("at another place in the array", SIZE, SIZE // 3)
            if kernel.compiles_each_length:
                return [moved, _long(SIZE + 3)]
            ending = (_long(_TAILED, (k + 1 - _TAILED) % SIZE) for k in range(_SPECIAL))
            ragged = (_long(n, 37 * n % SIZE) for n in _LENGTHS)
            longer = (_long(2**16 + _RAGGED), *_matrices(kernel), *_for_its_grid(kernel, case))
            return [moved, *ragged, *ending, *longer, *_views(kernel, "batched")]
        case "offsets" | "unequal_offsets":
            return _offsets(kernel, case, together=name == "offsets")
        case "strided" if not kernel.views:
            return _views(kernel, "strided", "chunk") or _CONTIGUOUS
        case "transposed" if not kernel.views:
            return _views(kernel, "transposed", "batch_transposed") or _CONTIGUOUS
        case "strided":
            return [ProbeCall("in the view x[::2]", arrange=strided)]
        case "transposed":
            return [
                ProbeCall("in a transposed matrix", arrange=lambda x: x.reshape(32, -1).copy("F"))
            ]
        case "neighbours":
            return _neighbours(case)
        case "inputs":
            checked = _long(SIZE + 3)._replace(placement=Placement(check="inputs"))
            return "It is declared to work in place." if kernel.in_place else [checked]
        case "bounds" | "fenced" if not kernel.arrays:
            return "No compiled code of yours indexes its arrays."
        case "bounds":
            lengths = (13, 1, _RAGGED, 33 * 32, SIZE, SIZE + 3)
            calls = (*map(_long, lengths), *_matrices(kernel))
            return [c._replace(placement=c.placement._replace(check="guards")) for c in calls]
        case "fenced":
            return _fenced(kernel, case)
        case "portability":
            words = "with built-in functions spelt as the formulas that define them"
            other = [ProbeCall(words, placement=Placement(other_driver=True))]
            return (
                other
                if kernel.has_other_driver
                else "It uses nothing that we know drivers to differ in."
            )
    import psutil

    needed = _LARGE[name] * case.fmt.bits // 8 * len(case.function.arguments) * _SPARE
    free = psutil.virtual_memory().available
    lacking = f"It may need {needed / 1e9:.0f} GB, and {free / 1e9:.0f} GB are free."
    return lacking if needed > free else [_long(_LARGE[name])]


def strided(x: HostArray) -> HostArray:
    return TensorView("strided").of("x", x)


def _long(length: int, start: int = 0) -> ProbeCall:
    return ProbeCall(f"in an array of {length:,}", length, start)


def _views(kernel: Kernel, *kinds: ViewKind) -> list[ProbeCall]:
    taken = (each for each in kernel.placed_views if each.kind in kinds)
    return [ProbeCall(f"as {each.label}", placement=Placement(view=each)) for each in taken]


def _matrices(kernel: Kernel) -> list[ProbeCall]:
    """A few rows of each width, and many of the narrowest."""
    shapes = [(2 + k % 4, width) for k, width in enumerate(kernel.widths)]
    shapes += [(_RAGGED, width) for width in kernel.widths[:2]]
    return [
        ProbeCall(
            f"in a matrix of {rows} by {width:,}", rows * width, placement=Placement(columns=width)
        )
        for rows, width in shapes
    ]


def _for_its_grid(kernel: Kernel, case: Case) -> list[ProbeCall]:
    """Code that launches kernels may cap its grid at what a card holds, or treat one row apart."""
    is_wrapper = case.spec.kind in ("python:", "torch:") and (
        kernel.runtime.fidelity != "native" or kernel.runtime.device != "cpu"
    )
    if not (kernel.picks_grid or is_wrapper):
        return []
    if not kernel.widths:
        return [_long(_PAST_A_CARD * 1024 + 3)]
    width = min(kernel.widths, key=lambda each: abs(each - 1024))
    narrow = min(kernel.widths, key=lambda each: abs(each - 8))
    shapes = [(1, width), (min(_PAST_A_CARD, _PAST_A_CARD * 1024 // width), width)]
    shapes += [(2**16 + _RAGGED, narrow)] if narrow <= 64 else []
    return [
        ProbeCall(
            f"in a matrix of {rows:,} by {columns:,}",
            columns if kernel.has_bias else rows * columns,
            placement=Placement(columns=columns, rows=rows),
        )
        for rows, columns in shapes
    ]


def _offsets(kernel: Kernel, case: Case, together: bool) -> list[ProbeCall] | str:
    arrays = kernel.arrays or case.function.arguments
    if not kernel.offsets:
        return "Its inputs are copied to aligned memory."
    if not together and len(arrays) == 1:
        return "We place only one of its arrays."
    least = min(case.fmt.bits, case.out.bits) // 8
    step = max(kernel.aligned // least, 1)
    return [
        ProbeCall(
            (
                f"with {' and '.join(group)} starting {shift * case.fmt.bits // 8} bytes past "
                "alignment"
            ),
            SIZE - shift,
            placement=Placement(shifted=group, shift=shift),
        )
        for group in ([arrays] if together else [(each,) for each in arrays])
        for shift in range(step, max(_MOST_SHIFT, 3 * step) + 1, step)
    ]


def _neighbours(case: Case) -> list[ProbeCall]:
    """A special value in one lane of each eight, and then in all but a few."""
    fmt, axis, at = case.fmt, case.axis, np.arange(SIZE)
    special = fmt.ordinals(fmt.round(np.array([np.nan, np.inf, -np.inf, 0])))
    fillers = fmt.at(np.unique(np.clip(special, *axis)))

    def call(filler: HostArray, kept: Mask) -> ProbeCall:
        words = f"beside elements of {fmt.show(float(widen(filler)[0]))}"
        return ProbeCall(words, arrange=lambda x: np.where(kept, x, filler), kept=kept)

    return [
        call(each, kept)
        for each in fillers[:, None]
        for kept in (at % 8 != at // 8 % 8, at % 33 == 0)
    ]


def _fenced(kernel: Kernel, case: Case) -> list[ProbeCall] | str:
    """A stray read shows only if it crashes."""
    if kernel.memory is not HOST or not kernel.offsets:
        return "Its arrays are in a device's memory."
    call = _long(_FENCED * max(kernel.aligned // 64, 1) * 8 // min(case.fmt.bits, case.out.bits))
    return [call._replace(placement=Placement(check=at)) for at in ("page_after", "page_before")]
