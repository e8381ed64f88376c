"""The inputs that a case may take: its kind of sweep, its range, and the limits on both."""

import math
from typing import NamedTuple

import numpy as np

from ulpwatch.reference.errors import UsageError, unknown
from ulpwatch.reference.formats import Format, Mask, Ordinals, parse_number
from ulpwatch.reference.forms import Function

SWEEPS = ("standard", "exhaustive", "search")
INPUTS, RECORDED = "inputs", "recorded"  # the sweeps that come from a file
Bounds = tuple[float, float]
_MOST_INPUTS, _MOST_BY_MPMATH = 2**32, 2**26  # the second takes a core some hours


class Axis(NamedTuple):
    """The values that each input can take, as ordinals. Both ends are included."""

    first: int
    last: int

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    def holds(self, ordinals: Ordinals) -> Mask:
        """For each column, whether all of its inputs lie on the axis."""
        return np.logical_and.reduce((self.first <= ordinals) & (ordinals <= self.last))  # type: ignore[no-any-return]


def is_judged_in_blocks(function: Function, fmt: Format) -> bool:
    """Whether the block judge takes runs of these inputs, so that all of them need only seconds."""
    fits = fmt.bits == 32 >= function.output(fmt).bits
    return fits and function.form.ordered and function.tabulated


def sweep_named(name: str) -> str:
    spelt = name.strip().lower()
    if spelt not in SWEEPS:
        raise unknown("sweep", name, SWEEPS)
    return spelt


def parse_range(text: str | None) -> Bounds | None:
    """Read `LO:HI`, in which both ends are included and an empty side is open."""
    if text is None:
        return None
    sides = text.split(":")
    if len(sides) != 2:
        raise UsageError(f"A range is LO:HI, such as -6:6 or 0x1p-10:1, not {text[:80]!r}.")
    low, high = (
        parse_number(side) if side.strip() else end
        for side, end in zip(sides, (-math.inf, math.inf), strict=True)
    )
    if not low <= high:
        raise UsageError(f"The range {text[:80]} is empty: LO must be a number not above HI.")
    return low, high


def checked_axis(function: Function, fmt: Format, sweep: str, bounds: Bounds | None) -> Axis:
    """The values that each input can take. Refuses a sweep that is empty or too large."""
    if bounds is None:
        axis = Axis(-(2 ** (fmt.bits - 1)), 2 ** (fmt.bits - 1) - 1)
    else:
        top = math.inf if fmt.has_infinity else fmt.largest
        ends = np.array(bounds)
        near = fmt.round(np.where(np.isinf(ends), ends, np.clip(ends, -fmt.largest, fmt.largest)))
        near = np.where(np.isnan(near), np.copysign(top, ends), near)
        near = np.where(near == 0, [-0.0, 0.0], near)  # the two zeros are equal, so take both
        low, high = map(int, fmt.ordinals(near))
        low += int(near[0] < ends[0]) * (2 if near[0] == 0 else 1)
        high -= int(near[1] > ends[1]) * (2 if near[1] == 0 else 1)
        if low > high:
            raise UsageError(f"No {fmt.name} value lies in the range {ends[0]}:{ends[1]}.")
        axis = Axis(low, high)
    if sweep != "exhaustive":
        return axis
    most = _MOST_INPUTS if function.tabulated else _MOST_BY_MPMATH
    if (count := axis.size ** len(function.arguments)) > most:
        raise UsageError(
            f"An exhaustive sweep of {function.name} in {fmt.name} has "
            f"{count:.3g} inputs, and the limit is 2^{most.bit_length() - 1}. "
            "Narrow it with a range, name a smaller dtype, or use the standard sweep."
        )
    return axis
