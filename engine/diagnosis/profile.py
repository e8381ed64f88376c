"""The evidence: a few judged inputs from every bin, and a way to look between two of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine import regions
from ulpwatch.engine.diagnosis.found import GROSS, Found, Severity, Stretch
from ulpwatch.engine.points import Mask, Points
from ulpwatch.engine.sweeps import Listed, Span
from ulpwatch.engine.tally import Tally
from ulpwatch.reference import oracle
from ulpwatch.reference.definition import Function
from ulpwatch.reference.formats import Floats, Format, Ordinals

Ask = Callable[[Listed], Floats]
Test = Callable[[Points], Mask]

NOISE = {8: 3.0, 16: 6.0, 32: 16.0, 64: 16.0}
"""By a format's bits: the scaled error that a handful of roundings can add up to. It is less in
the narrow formats, where 16 ULP would be most of the digits."""
PLAIN = 2.0  # ULP. A bin within this is not looked into.
_FEW, _MANY = 4, 32  # inputs from a plain bin, and from any other
_CENTRE = 2.0**-12
_APART = 24  # sound inputs, over half a binade, part two stretches


@dataclass(frozen=True)
class Profile:
    function: Function
    fmt: Format
    points: Points  # in ascending order of x + x2
    axis: Span
    ask: Ask | None  # None where the subject cannot be called

    @cached_property
    def noise(self) -> float:
        """Outputs that never use their last two bits have no rounding noise of this format."""
        y, r = (
            self.fmt.ordinals(abs(each[np.isfinite(each) & (abs(each) >= self.fmt.least_normal)]))
            for each in (self.points.y, self.points.r)
        )
        coarse = not (y % 4).any() and np.count_nonzero(r % 4) > _MANY
        return 1.0 if coarse else NOISE[self.fmt.bits]

    def against(self, other: Function) -> "Profile":
        p = self.points
        return replace(self, function=other, points=Points.judged(other, self.fmt, p.x, p.x2, p.y))

    def measurable(self) -> "Profile":
        """Only the inputs whose error has a size and a place."""
        p = self.points
        return replace(self, points=p[np.isfinite(p.error) & np.isfinite(p.where)])

    def off(self, p: Points) -> Mask:
        """Beyond rounding noise. Where a tail is steep, a zero would otherwise pass for noise."""
        lost = (p.y == 0) & (
            abs(p.r) > min(self.noise, 2 ** (self.fmt.precision - 2)) * self.fmt.least
        )
        for root in map(float, self.function.roots):
            lost &= abs(p.where - root) > abs(root) / 4
        off: Mask = np.isfinite(p.error) & ((abs(p.scaled) > self.noise) | lost)
        return off

    def faint(self, p: Points) -> Mask:
        """So near underflow that an intermediate may be subnormal, and an output with it."""
        bar = 2.0 ** (0.8 * self.fmt.emin)
        faint: Mask = (abs(p.r) < bar) & (abs(p.y) < bar)
        return faint

    def severity(self, mask: Mask) -> Severity:
        p = self.points[mask]
        if (abs(p.gap) > GROSS * np.maximum(abs(p.r), 1)).any():
            return "error"
        return "warning" if (abs(p.scaled) > 2 * self.noise).any() or not p.y.all() else "note"

    def found(
        self, kind: str, severity: Severity, what: str, why: str, mask: Mask, test: Test, at: int
    ) -> Found:
        """A finding about the masked points, with point `at` as its witness."""
        return Found(kind, severity, what, why, self.stretches(mask, test), self.points[at].witness)

    def with_faint(self, mask: Mask) -> Mask:
        """The mask, and the errors near underflow that carry on from it."""
        faint = self.faint(self.points) & self.off(self.points)
        grown = mask.copy()
        for run in runs(self.faint(self.points)):
            grown[run] |= faint[run] & mask[max(run.start - _FEW, 0) : run.stop + _FEW].any()
        return grown

    def stretches(self, mask: Mask, test: Test) -> tuple[Stretch, ...]:
        """At most two of each sign, with their ends moved out to where `test` stops holding."""
        where, found = self.points.where, []
        for side in (np.signbit(where), ~np.signbit(where)):
            at = np.flatnonzero(mask & side & ~np.isnan(where))
            gaps = np.diff(at) * (abs(np.diff(np.log2(abs(where[at])))) > 0.5)
            cuts = [int(gaps.argmax()) + 1] if (gaps > _APART).any() else []
            found += [
                self._stretch(run[0], run[-1], test) for run in np.split(at, cuts) if len(run)
            ]
        return (*found, *[Stretch(math.nan, math.nan)] * bool((mask & np.isnan(where)).any()))

    def _stretch(self, first: int, last: int, test: Test) -> Stretch:
        def crossing(p: Points) -> int | None:
            number = int(test(p).argmax())
            return number - 1 if number else None

        pairs = (self.narrowed(first - 1, first, crossing), self.narrowed(last + 1, last, crossing))
        edges = [None if pair is None else pair[1] for pair in pairs]
        low, high = (
            float((self.points[at] if edge is None else edge).where)
            for at, edge in zip((first, last), edges, strict=True)
        )
        # A stretch sets in at its inner end, unless that is all but zero.
        inner = int(abs(high) < abs(low))
        onset = edges[inner if min(abs(low), abs(high)) > _CENTRE else 1 - inner]
        if onset is None:
            return Stretch(low, high)
        return Stretch(low, high, float(onset.where), onset.witness)

    def narrowed(self, start: int, end: int, pick: Callable[[Points], int | None]) -> Points | None:
        """Two neighbouring inputs between two points, by cutting the interval again and again.

        `pick` names the piece to keep. With two inputs, x2 is held: at 0, if in the range.
        """
        if not 0 <= start < len(self.points) or np.isnan(self.points.where[start]):
            return None
        pair = self.points[[start, end]]
        two = self.function.inputs == 2
        x2 = pair.x2[1] if two and 0 not in self.axis else 0.0
        a, b, held = map(int, self.fmt.ordinals(self.fmt.round(np.append(pair.where - x2, x2))))
        if abs(a - b) == 1 and not two:
            return None if pick(pair) is None else pair
        if self.ask is None or a == b or a not in self.axis or b not in self.axis:
            return None
        while True:
            pieces = min(abs(b - a), 256 if self.function.tabulated else 16)
            cuts = [a + (b - a) * k // pieces for k in range(pieces + 1)]
            inputs = Listed(np.array([cuts, [held] * len(cuts)][: 1 + two]))
            judged = _judged(self.function, self.fmt, inputs.ordinals, self.ask(inputs))
            if (kept := pick(judged)) is None:
                return None
            a, b = cuts[kept : kept + 2]
            if abs(a - b) == 1:
                return judged[kept : kept + 2]


def remoteness(x: Any) -> Any:
    """How many binades x is from 1, about which a network's activations lie."""
    return np.nan_to_num(abs(np.log2(abs(x))), nan=np.inf)


def runs(mask: Mask) -> list[slice]:
    ends = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [slice(int(a), int(b)) for a, b in ends.reshape(-1, 2)]


def spread(mask: Mask, count: int) -> NDArray[np.intp]:
    at = np.flatnonzero(mask)
    return at if len(at) <= count else at[(2 * np.arange(count) + 1) * len(at) // (2 * count)]


def build(
    function: Function,
    fmt: Format,
    axis: Span,
    bins: Tally,
    sample: Listed,
    ask: Ask | None,
    trusted: bool,
) -> Profile:
    """Every witness of the sweep, with the sweep's own output if `trusted`, among the sample."""
    faults = bins["faults"][bins["faults"]["count"] > 0]
    seen = [bins[bins["measured"] > 0], faults]
    x, x2, y = (np.concatenate([rows[name] for rows in seen]) for name in ("x", "x2", "y"))
    known = np.array([fmt.ordinals(column) for column in (x, x2)[: function.inputs]])
    chosen = _thinned(sample, fmt, bins)
    if ask is None:
        others = chosen if chosen.outputs is not None else Listed(known, y)
    else:
        ends = np.concatenate([faults["low"], faults["high"]]) if function.inputs == 1 else x[:0]
        ends = np.tile(fmt.ordinals(ends[np.isfinite(ends)]), (function.inputs, 1))
        wanted = Listed(np.hstack([chosen.ordinals, ends]))
        others = Listed(wanted.ordinals, ask(wanted))
        y = y if trusted else ask(Listed(known))
    ordinals, y = np.hstack([known, others.ordinals]), np.append(y, np.asarray(others.outputs))
    order = np.lexsort(ordinals[::-1])
    order = order[np.append(True, np.diff(ordinals[:, order]).any(axis=0))]
    points = _judged(function, fmt, ordinals[:, order], y[order])
    return Profile(function, fmt, points[np.argsort(points.where, kind="stable")], axis, ask)


def _thinned(sample: Listed, fmt: Format, bins: Tally) -> Listed:
    where = sample.where(fmt)
    order = np.argsort(where, kind="stable")
    number = regions.layout(fmt).bins_of(where[order])
    doubtful = (bins["max_ulp"] > PLAIN) | bins["faults"]["count"].any(axis=1)
    share = np.where(np.convolve(doubtful, np.ones(5), "same") > 0, _MANY, _FEW)[number]
    share = share / np.bincount(number)[number]
    rank = np.arange(len(order)) - np.searchsorted(np.maximum.accumulate(number), number)
    return sample[order[np.floor((rank + 0.5) * share) > np.floor((rank - 0.5) * share)]]


def _judged(function: Function, fmt: Format, ordinals: Ordinals, y: Floats) -> Points:
    x, x2 = Listed(ordinals).widened(fmt)
    return Points.judged(function, fmt, x, oracle.second_input(x, x2), y)
