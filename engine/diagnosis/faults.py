"""Findings that one output is enough to show."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ulpwatch.engine.diagnosis.evidence import Evidence, PointTest, remoteness
from ulpwatch.engine.judging import judge
from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.engine.model.parts import Finding
from ulpwatch.reference import order
from ulpwatch.reference.formats import Mask


def find(evidence: Evidence) -> Iterator[Finding]:
    p, fmt, function = evidence.points, evidence.out, evidence.function
    low, high = order.bounds(function, evidence.fmt)
    limits = fmt.round(np.array(function.shape.limits if low > -np.inf or high < np.inf else []))

    def meeting(classes: int) -> PointTest:
        return lambda q: _ordinary(q) & evidence.meets(q, classes)

    def missed(q: JudgedPoints) -> Mask:
        return ~_ordinary(q) & ~q.right

    def outside(q: JudgedPoints) -> Mask:
        """Past a limit at all, or past a minimum or maximum by more than rounding noise."""
        past_limit = np.isin(np.where(q.y < low, low, high), limits)
        out = _ordinary(q) & np.isfinite(q.y) & evidence.meets(q, judge.OUT_OF_RANGE)
        return out & (past_limit | evidence.beyond_noise(q))

    overflowed, other_zero = meeting(judge.NAN | judge.INF), meeting(judge.ZERO_SIGN)
    if (mask := overflowed(p)).any():
        nan, infinite = np.isnan(p.y[mask]).any(), np.isinf(p.y[mask]).any()
        what = "NaN or infinity" if nan and infinite else "NaN" if nan else "Infinity"
        why = "An intermediate overflows, or leaves its domain."
        found = Finding("overflow", "error", f"{what} in place of a finite value")
        if not (nan or function.form.ordered) and (abs(p.r[mask]) == fmt.largest).all():
            found = replace(found, severity="note")
            why = "The true value is so near to overflowing that a wider result may round past it."
        yield _at_onset(evidence, found, why, overflowed)
    if (mask := missed(p)).any():
        what = "Wrong where the input or the true value is not finite,"
        if (serious := mask & ~(abs(p.error) <= evidence.noise)).any():
            found = Finding("special_values", "warning", what)
            ranges = evidence.ranges(mask, missed)
            yield evidence.shown(found, "", ranges, _first(p[serious]))
        else:
            yield _at_onset(evidence, Finding("special_values", "note", what), "", missed)
    if outside(p).any():
        found = Finding("out_of_range", "warning", "Outside the function's range")
        why = f"The range is {fmt.show(low)} to {fmt.show(high)}."
        yield _at_onset(evidence, found, why, outside)
    if other_zero(p).any():
        yield _at_onset(
            evidence, Finding("zero_sign", "note", "A zero of the wrong sign"), "", other_zero
        )


def _at_onset(evidence: Evidence, found: Finding, why: str, test: PointTest) -> Finding:
    """The finding with its ranges. Its witness is the onset nearest to ordinary inputs."""
    mask = test(evidence.points)
    first, ranges = _first(evidence.points[mask]), evidence.ranges(mask, test)
    onset = next((at for r, at in ranges.items() if r.ends[0] <= first.where <= r.ends[1]), None)
    return evidence.shown(found, why, ranges, first if onset is None else onset)


def _first(p: JudgedPoints) -> JudgedPoints:
    """The point nearest to ordinary inputs: by its location, and then by its other operands."""
    return p[np.lexsort((remoteness(p.inputs[1:]).sum(axis=0), remoteness(p.where)))[0]]


def _ordinary(p: JudgedPoints) -> Mask:
    return np.logical_and(np.isfinite(p.inputs).all(axis=0), np.isfinite(p.r))
