"""The evidence for a diagnosis: a few judged inputs from every bin, in order.

A tally has each bin's extremes, but a fault's kind shows in the shape of the error. So the subject
is called again on a sample that is denser where the bins look bad. Between two of those points,
bisection finds the very input at which a fault sets in.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine.inputs.batches import InputList
from ulpwatch.engine.judging import judge
from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.engine.judging.tolerance import runs
from ulpwatch.engine.model.case import Case
from ulpwatch.engine.model.parts import GROSS, NOISE, AffectedRange, Finding, Severity, Witness
from ulpwatch.engine.model.ranges import Axis
from ulpwatch.engine.model.tally import Tally
from ulpwatch.engine.probing.probes import is_ordinary
from ulpwatch.reference import regions
from ulpwatch.reference.formats import Floats, Format, Mask
from ulpwatch.reference.forms import Function, Inputs

OutputsOf = Callable[[InputList], Floats]
PointTest = Callable[[JudgedPoints], Mask]


PLAIN = 2.0  # ULP. A bin within this is not looked into.
_FEW, _MANY = 4, 32  # inputs from a plain bin, and from any other
_ORDINARY = 4096
_CENTRE = 2.0**-12
_APART = 24  # sound inputs, over half a binade, part two ranges


@dataclass(frozen=True)
class Evidence:
    audited: Function
    function: Function  # that the points are judged against: the audited one, or a better match
    fmt: Format
    points: JudgedPoints  # in ascending order of location
    axis: Axis
    call: OutputsOf | None  # None where the subject cannot be called
    ordinary: JudgedPoints  # a fair sample of the inputs of usual size, with no witness among them
    per_unit: bool = False  # its points' true values and gaps are divided by a product's factors

    @property
    def out(self) -> Format:
        return self.function.output(self.fmt)

    def judged(self, inputs: Inputs, y: Floats) -> JudgedPoints:
        points = JudgedPoints.of(self.function, self.fmt, inputs, y)
        return points.per_unit(self.function.form.scale(inputs)) if self.per_unit else points

    @cached_property
    def noise(self) -> float:
        """The scaled error to forgive. It is 1 for outputs that never use their last two bits."""
        out, p = self.out, self.points
        y, r = (
            out.ordinals(abs(each[np.isfinite(each) & (abs(each) >= out.least_normal)]))
            for each in (p.y, out.round(p.r))
        )
        coarse = not (y % 4).any() and np.count_nonzero(r % 4) > _MANY
        is_only_stored = out.bits == 8 < self.fmt.bits  # it is rounded to fp8 once, at the end
        return 1.0 if coarse or is_only_stored else NOISE[out.bits]

    def against(self, other: Function) -> "Evidence":
        turned = replace(self, function=other)
        points, ordinary = (turned.judged(p.inputs, p.y) for p in (self.points, self.ordinary))
        return replace(turned, points=points, ordinary=ordinary)

    def measurable(self) -> "Evidence":
        """The evidence without the points whose error or location is not finite."""
        p = self.points
        return replace(self, points=p[np.isfinite(p.error) & np.isfinite(p.where)])

    def beyond_noise(self, p: JudgedPoints) -> Mask:
        """Errors that rounding cannot explain. A false zero is one, however steep the tail is."""
        lost = (p.y == 0) & (
            abs(p.r) > min(self.noise, 2 ** (self.out.precision - 2)) * self.out.least
        )
        large = abs(p.scaled) > self.noise
        for root in self.function.shape.roots[:_MANY] if self.function.form.own == 1 else ():
            lost &= abs(p.where - root) > abs(root) / 4
            # The condition number is undefined at a root itself, and huge beside it.
            large &= (p.where != root) | (abs(p.gap) > self.noise * 2.0**-self.out.precision)
        return np.asarray(np.isfinite(p.error) & (large | lost))

    def near_underflow(self, p: JudgedPoints) -> Mask:
        """Subnormal inputs, and results so small that an intermediate may be subnormal."""
        is_faint = np.maximum(abs(p.r), abs(p.y)) < self.faint
        return np.asarray(is_faint | ((abs(p.where) < self.fmt.least_normal) & (p.where != 0)))

    @property
    def faint(self) -> float:
        return float(2.0 ** (0.8 * self.out.emin))

    def meets(self, p: JudgedPoints, classes: int) -> Mask:
        """Where an output meets any of these fault classes, which are a mask of the judge's."""
        faults = np.empty(len(p), np.int64)
        judge.classify_each(judge.fault_bounds(self.function, self.fmt), p.where, p.y, p.r, faults)
        return (faults & classes).astype(np.bool_)

    def severity(self, mask: Mask) -> Severity:
        p = self.points[mask]
        unit = 1 if self.per_unit else abs(self.function.form.scale(p.inputs))
        if (abs(p.gap) > GROSS * np.maximum(abs(p.r), unit)).any():
            return "error"
        return "warning" if (abs(p.scaled) > 2 * self.noise).any() or not p.y.all() else "note"

    def shown(
        self, finding: Finding, why: str, ranges: Iterable[AffectedRange], at: JudgedPoints
    ) -> Finding:
        """The finding with its cause, its ranges, and the single point `at` as its witness."""
        witness = Witness.of(self.audited, self.fmt, at.inputs, float(at.y))
        return finding.shown(self.audited, self.fmt, ranges, witness, why)

    def shown_throughout(
        self, finding: Finding, why: str, p: JudgedPoints, mask: Mask, alike: Mask | bool = True
    ) -> Finding:
        """A finding on rounding, with a plain witness from the masked points of `p`.

        It has a range for each sign, over those and the misrounded points that are `alike`.
        """
        where = np.append(p.where[mask], self.points.where[alike & self.points.misrounded])
        sides = (where[np.isfinite(where) & side] for side in (where < 0, where >= 0))
        ranges = [AffectedRange.of(float(x.min()), float(x.max())) for x in sides if len(x)]
        plainness = np.minimum(abs(p.error), 1) - np.minimum(remoteness(p.where), 99) / 8
        return self.shown(finding, why, ranges, p[int(np.where(mask, plainness, -np.inf).argmax())])

    def with_underflow(self, mask: Mask) -> Mask:
        """The mask, extended to the errors near underflow that lie next to it."""
        near_underflow = self.near_underflow(self.points) & self.beyond_noise(self.points)
        grown = mask.copy()
        for run in runs(self.near_underflow(self.points)):
            grown[run] |= (
                near_underflow[run] & mask[max(run.start - _FEW, 0) : run.stop + _FEW].any()
            )
        return grown

    def ranges(self, mask: Mask, test: PointTest) -> dict[AffectedRange, JudgedPoints | None]:
        """Where the masked points lie, with the point at each range's onset if it is known.

        There are at most two ranges of each sign. Their ends move out until `test` stops holding.
        """
        where, found = self.points.where, []
        for side in (np.signbit(where), ~np.signbit(where)):
            at = np.flatnonzero(mask & side & ~np.isnan(where))
            gaps = np.diff(at) * (abs(np.diff(np.log2(abs(where[at])))) > 0.5)
            cuts = [int(gaps.argmax()) + 1] if (gaps > _APART).any() else []
            found += [self._range(run[0], run[-1], test) for run in np.split(at, cuts) if len(run)]
        if (mask & np.isnan(where)).any():
            found.append((AffectedRange.of(math.nan, math.nan), None))
        return dict(found)

    def _range(
        self, first: int, last: int, test: PointTest
    ) -> tuple[AffectedRange, JudgedPoints | None]:
        def crossing(p: JudgedPoints) -> int | None:
            number = int(test(p).argmax())
            return number - 1 if number else None

        pairs = (self.narrowed(first - 1, first, crossing), self.narrowed(last + 1, last, crossing))
        edges = [None if pair is None else pair[1] for pair in pairs]
        low, high = (
            float((self.points[at] if edge is None else edge).where)
            for at, edge in zip((first, last), edges, strict=True)
        )
        # A range sets in at its inner end, unless that is all but zero.
        inner = int(abs(high) < abs(low))
        onset = edges[inner if min(abs(low), abs(high)) > _CENTRE else 1 - inner]
        return AffectedRange.of(low, high, None if onset is None else float(onset.where)), onset

    def narrowed(
        self, start: int, end: int, pick: Callable[[JudgedPoints], int | None]
    ) -> JudgedPoints | None:
        """Two neighbouring inputs between two points, by cutting the interval again and again.

        `pick` names the piece to keep. Only x varies; other inputs are neutral if the range allows.
        """
        if not 0 <= start < len(self.points) or np.isnan(self.points.where[start]):
            return None
        pair, form, fmt = self.points[[start, end]], self.function.form, self.fmt
        is_neutral = form.is_sum and self.axis.first <= 0 <= self.axis.last
        like = None if is_neutral else pair.inputs[:, 1]
        ends = fmt.ordinals(fmt.round(form.inputs_at(pair.where, like)))
        a, b = map(int, ends[0])
        if abs(a - b) == 1 and form.ordered:
            return None if pick(pair) is None else pair
        if self.call is None or a == b or not self.axis.holds(ends).all():
            return None
        while True:
            pieces = min(abs(b - a), 256 if self.function.tabulated else 16)
            cuts = [a + (b - a) * k // pieces for k in range(pieces + 1)]
            inputs = InputList(np.vstack([cuts, np.tile(ends[1:, :1], len(cuts))]))
            judged = self.judged(inputs.values(fmt), self.call(inputs))
            if (kept := pick(judged)) is None:
                return None
            a, b = cuts[kept : kept + 2]
            if abs(a - b) == 1:
                return judged[kept : kept + 2]


def remoteness(x: Any) -> Any:
    """How many binades x is from 1, about which a network's activations lie."""
    return np.nan_to_num(abs(np.log2(abs(x))), nan=np.inf)


def spread(mask: Mask, count: int) -> NDArray[np.intp]:
    at = np.flatnonzero(mask)
    return at if len(at) <= count else at[(2 * np.arange(count) + 1) * len(at) // (2 * count)]


def gather(
    case: Case, bins: Tally, sample: InputList, call: OutputsOf | None, trusted: bool
) -> Evidence:
    """Some of the sample, and every witness of the sweep: with its output there, if `trusted`."""
    function, fmt = case.function, case.fmt
    faults = bins["faults"][bins["faults"]["count"] > 0]
    seen = [bins[bins["measured"] > 0], faults]
    points, y = (np.concatenate([rows[name] for rows in seen]) for name in ("point", "y"))
    known = fmt.ordinals(points.T[: len(function.arguments)].copy())
    others = _thinned(sample, function.form.location(sample.values(fmt)), fmt, bins)
    if call:
        if function.form.ordered:  # the ends of the faults' ranges are inputs too
            ends = np.append(faults["low"], faults["high"])
            more = fmt.ordinals(ends[np.isfinite(ends)])
            others = InputList(np.append(others.ordinals, more)[None])
        others = InputList(others.ordinals, call(others))
        y = y if trusted else call(InputList(known))
    every = InputList(known, y)
    if others.outputs is not None:
        every = InputList(np.hstack([known, others.ordinals]), np.append(y, others.outputs))
    every = every.distinct()
    judged = JudgedPoints.of(function, fmt, every.values(fmt), np.asarray(every.outputs))
    in_order = judged[np.argsort(judged.where, kind="stable")]
    return Evidence(
        function, function, fmt, in_order, case.axis, call, _ordinary(case, sample, call)
    )


def _ordinary(case: Case, sample: InputList, call: OutputsOf | None) -> JudgedPoints:
    usual = is_ordinary(case.function.form, sample.values(case.fmt))
    usual = usual if np.count_nonzero(usual) >= 2 * _MANY else np.ones_like(usual)
    some = sample[spread(usual, _ORDINARY if case.function.tabulated else _ORDINARY // 8)]
    if (y := call(some) if call else some.outputs) is None:
        some, y = some[:0], np.empty(0)
    return JudgedPoints.of(case.function, case.fmt, some.values(case.fmt), y)


def _thinned(sample: InputList, where: Floats, fmt: Format, bins: Tally) -> InputList:
    """A few evenly spread inputs from each bin, and more from those near a bad one."""
    order, number = np.argsort(where, kind="stable"), np.empty(len(where), np.int64)
    judge.bin_each(regions.layout(fmt).edges, where[order], number)
    bad = (bins["max_ulp"] > PLAIN) | bins["faults"]["count"].any(axis=1)
    share = np.where(np.convolve(bad, np.ones(5), "same") > 0, _MANY, _FEW)[number]
    share = share / np.bincount(number)[number]
    rank = np.arange(len(order)) - np.searchsorted(np.maximum.accumulate(number), number)
    return sample[order[np.floor((rank + 0.5) * share) > np.floor((rank - 0.5) * share)]]
