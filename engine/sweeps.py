"""Sweeps: which inputs a case has, and the fixed batches in which a subject sees them.

A sweep is cut into chunks, which go to the workers, and a chunk into batches, one for each call of
the subject. Neither cut depends on the number of workers, so neither do the results.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine import sampling
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import UsageError, unknown
from ulpwatch.reference.formats import Floats, Format, Ordinals, parse_number, widen

SWEEPS = ("standard", "exhaustive", "search")
MOST_INPUTS = 2**32
_MOST_BY_MPMATH = 2**26  # some hours of a core
_WHOLE = 2**16  # `standard` takes every input where there are no more than this
BUDGET, BUDGET_BY_MPMATH = 2**25, 2**16  # of a search, in inputs
_HUNTS, _LONGEST_HUNT = 8, 2**26
_SAMPLE = 2**16

Interval = tuple[float, float]


@dataclass(frozen=True)
class Span:
    """Consecutive values of one input."""

    BATCH: ClassVar[int] = 2**18
    first: int
    size: int

    def __contains__(self, ordinal: int) -> bool:
        return 0 <= ordinal - self.first < self.size

    def split(self, size: int) -> Iterator["Span"]:
        """Cut at the multiples of `size`, so that a narrowed sweep keeps the whole one's cuts."""
        end = self.first + self.size
        for start in range(self.first - self.first % size, end, size):
            yield Span(max(start, self.first), min(start + size, end) - max(start, self.first))

    def inputs(self, fmt: Format) -> list[NDArray[Any]]:
        """New arrays, as a subject may write to them. A batch never spans both signs."""
        from ulpwatch.reference.compiled import count_from  # planning a sweep needs no Numba

        x = np.empty(self.size, f"i{fmt.bits // 8}")
        if self.first >= 0:
            count_from(self.first, 1, x)
        else:
            count_from(-1 - self.first - 2 ** (fmt.bits - 1), -1, x)
        return [x.view(fmt.dtype)]

    def value_at(self, fmt: Format, index: int) -> float:
        return float(fmt.at(np.array([self.first + index]))[0])


@dataclass(frozen=True)
class Listed:
    """Inputs by ordinal, a row for each argument. One-input lists ascend."""

    BATCH: ClassVar[int] = 2**16
    ordinals: Ordinals
    outputs: Floats | None = None  # if they were recorded, and no subject is to be called

    @property
    def size(self) -> int:
        return int(self.ordinals.shape[1])

    def split(self, size: int) -> Iterator["Listed"]:
        return (self[start : start + size] for start in range(0, self.size, size))

    def thinned(self) -> "Listed":
        return self[:: -(-self.size // _SAMPLE)]

    def where(self, fmt: Format) -> Floats:
        """x, or x + x2."""
        with np.errstate(all="ignore"):
            return reduce(np.add, map(widen, self.inputs(fmt)))

    def widened(self, fmt: Format) -> tuple[Floats, Floats | None]:
        """x, and x2 if there is one."""
        x, *others = map(widen, self.inputs(fmt))
        return x, others[0] if others else None

    def extent(self, fmt: Format) -> Interval:
        where = self.where(fmt)
        return float(np.fmin.reduce(where)), float(np.fmax.reduce(where))

    def __getitem__(self, at: Any) -> "Listed":
        return Listed(self.ordinals[:, at], None if self.outputs is None else self.outputs[at])

    def inputs(self, fmt: Format) -> list[NDArray[Any]]:
        return [fmt.at(row) for row in self.ordinals]

    def value_at(self, fmt: Format, index: int) -> float:
        return float(fmt.at(self.ordinals[:1, index])[0])


@dataclass(frozen=True)
class Grid:
    """Every pair of values from `axis`, counted row by row; this is `size` of them from `first`."""

    BATCH: ClassVar[int] = 2**16
    axis: Span
    first: int
    size: int

    def split(self, size: int) -> Iterator["Grid"]:
        pieces = Span(self.first, self.size).split(size)
        return (Grid(self.axis, piece.first, piece.size) for piece in pieces)

    def inputs(self, fmt: Format) -> list[NDArray[Any]]:
        places = np.divmod(np.arange(self.first, self.first + self.size), self.axis.size)
        return [fmt.at(self.axis.first + place) for place in places]

    def value_at(self, fmt: Format, index: int) -> float:
        return self.axis.value_at(fmt, (self.first + index) // self.axis.size)


Batch = Span | Listed | Grid


@dataclass(frozen=True)
class Hunt:
    """One of a search's hunts. They share nothing, so workers can take them in any order."""

    start: Listed
    axis: Span
    size: int
    seed: int
    number: int

    @property
    def batch(self) -> int:
        """It makes 64 rounds at the least, so that a small budget is guided too."""
        return min(max(self.size // 64, 1), Listed.BATCH // 4)

    @property
    def by_scaled(self) -> bool:
        """A lost tail would draw every hunt, so some follow the scaled error."""
        return self.number % 4 == 3


@dataclass(frozen=True)
class Sweep:
    chunks: tuple[Batch, ...]
    exhaustive: bool  # every input of the range
    sample: Listed  # of its inputs, in order, for the diagnosis
    extent: Interval  # of x, or of x + x2
    notes: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self.chunks)


def lookup(name: str) -> str:
    spelt = name.strip().lower()
    if spelt not in SWEEPS:
        raise unknown("sweep", name, SWEEPS)
    return spelt


def parse_range(text: str | None) -> Interval | None:
    """`LO:HI`, both included. An empty side is open."""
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


def check(function: Function, fmt: Format, sweep: str, interval: Interval | None) -> Span:
    """The values that each input can take. Refuses a sweep that is empty or too large."""
    if interval is None:
        axis = Span(-(2 ** (fmt.bits - 1)), 2**fmt.bits)
    else:
        top = math.inf if fmt.has_infinity else fmt.largest
        ends = np.array(interval)
        near = fmt.round(np.where(np.isinf(ends), ends, np.clip(ends, -fmt.largest, fmt.largest)))
        near = np.where(np.isnan(near), np.copysign(top, ends), near)
        near = np.where(near == 0, [-0.0, 0.0], near)  # the two zeros are equal, so take both
        low, high = map(int, fmt.ordinals(near))
        low += int(near[0] < ends[0]) * (2 if near[0] == 0 else 1)
        high -= int(near[1] > ends[1]) * (2 if near[1] == 0 else 1)
        if low > high:
            raise UsageError(f"No {fmt.name} value lies in the range {ends[0]}:{ends[1]}.")
        axis = Span(low, high - low + 1)
    most = MOST_INPUTS if function.tabulated else _MOST_BY_MPMATH
    if sweep == "exhaustive" and axis.size**function.inputs > most:
        raise UsageError(
            f"An exhaustive sweep of {function.name} in {fmt.name} has "
            f"{axis.size**function.inputs:.3g} inputs, and the limit is 2^{most.bit_length() - 1}. "
            "Narrow it with a range, name a smaller dtype, or use the standard sweep."
        )
    return axis


@lru_cache(maxsize=4)
def plan(function: Function, fmt: Format, sweep: str, interval: Interval | None) -> Sweep:
    axis = check(function, fmt, sweep, interval)
    everything = axis.size**function.inputs
    if everything > _WHOLE:
        sample = sampling.singles if function.inputs == 1 else sampling.pairs
        listed = Listed(sample(function, fmt, axis.first, axis.first + axis.size - 1))
    else:
        places = np.indices((axis.size,) * function.inputs).reshape(function.inputs, -1)
        listed = Listed(axis.first + places)
    if sweep != "exhaustive" and everything > _WHOLE:
        chunks = chunked(listed, function, 2**18)
    elif function.inputs == 2:
        chunks = tuple(Grid(axis, 0, everything).split(2**21))
    else:
        chunks = chunked(axis, function, 2**25 if fmt.bits == 32 else 2**21)
    whole = sum(chunk.size for chunk in chunks) == everything
    return Sweep(chunks, whole, listed.thinned(), listed.extent(fmt))


def hunts(standard: Sweep, axis: Span, budget: int, seed: int) -> list[Hunt]:
    """Each starts from its own share of the standard sweep's inputs."""
    inputs = np.hstack([chunk.ordinals for chunk in standard.chunks if isinstance(chunk, Listed)])
    count = min(max(_HUNTS, -(-budget // _LONGEST_HUNT)), budget)
    starts = [Listed(inputs)[k % inputs.shape[1] :: _HUNTS] for k in range(_HUNTS)]
    return [
        Hunt(starts[(k + k // _HUNTS) % _HUNTS], axis, (budget + k) // count, seed, k)
        for k in range(count)
    ]


def chunked(inputs: Span | Listed, function: Function, size: int) -> tuple[Batch, ...]:
    """Where mpmath judges every input, a chunk is small, so that all cores get some."""
    return tuple(inputs.split(size if function.tabulated else 2**14))
