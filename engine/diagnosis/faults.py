"""Findings that one output is enough to show."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ulpwatch.engine.diagnosis.found import Found, Severity
from ulpwatch.engine.diagnosis.profile import Profile, Test, remoteness
from ulpwatch.engine.points import Mask, Points
from ulpwatch.reference import order


def find(profile: Profile) -> Iterator[Found]:
    p = profile.points
    low, high = order.bounds(profile.function, profile.fmt)
    limits = [float(each) for each in profile.function.limits]

    def outside(q: Points) -> Mask:
        """Rounding noise may pass a minimum or maximum that the function itself reaches."""
        over = ((q.y < low) & (low in limits)) | ((q.y > high) & (high in limits))
        return (
            _ordinary(q)
            & np.isfinite(q.y)
            & (over | (((q.y < low) | (q.y > high)) & profile.off(q)))
        )

    if (mask := _overflowed(p)).any():
        nan, infinite = np.isnan(p.y[mask]).any(), np.isinf(p.y[mask]).any()
        what = "NaN or infinity" if nan and infinite else "NaN" if nan else "Infinity"
        why = "An intermediate overflows, or leaves its domain."
        yield _found(
            profile, "overflow", "error", f"{what} in place of a finite value", why, _overflowed
        )
    if (mask := _missed(p)).any():
        serious = mask & ~(abs(p.error) <= profile.noise)
        what = "Wrong where the input or the true value is not finite,"
        found = _found(profile, "special_values", "note", what, "", _missed)
        if serious.any():
            at = np.flatnonzero(serious)[remoteness(p.where[serious]).argmin()]
            found = replace(found, severity="warning", witness=p[at].witness)
        yield found
    if outside(p).any():
        why = f"The range is {profile.fmt.show(low)} to {profile.fmt.show(high)}."
        yield _found(
            profile, "out_of_range", "warning", "Outside the function's range", why, outside
        )
    if _other_zero(p).any():
        yield _found(profile, "zero_sign", "note", "A zero of the wrong sign", "", _other_zero)


def _found(
    profile: Profile, kind: str, severity: Severity, what: str, why: str, test: Test
) -> Found:
    """Its witness is the onset that is met first, going out from ordinary inputs."""
    p, mask = profile.points, test(profile.points)
    at = int(np.flatnonzero(mask)[remoteness(p.where[mask]).argmin()])
    found = profile.found(kind, severity, what, why, mask, test, at)
    onsets = [each for each in found.stretches if each.low <= p.where[at] <= each.high]
    return replace(found, witness=(onsets and onsets[0].witness) or found.witness)


def _ordinary(p: Points) -> Mask:
    return np.isfinite(p.x) & np.isfinite(p.x2) & np.isfinite(p.r)


def _overflowed(p: Points) -> Mask:
    return _ordinary(p) & ~np.isfinite(p.y)


def _missed(p: Points) -> Mask:
    return ~_ordinary(p) & ~p.right


def _other_zero(p: Points) -> Mask:
    return _ordinary(p) & np.equal(p.y, p.r) & ~p.right
