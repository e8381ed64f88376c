"""The order in which findings are sought. Each takes the inputs that it explains from the next."""

from dataclasses import replace

import numpy as np

from ulpwatch.engine.diagnosis import cancellation, faults, gaps, matching, steps
from ulpwatch.engine.diagnosis.found import Found
from ulpwatch.engine.diagnosis.profile import Profile
from ulpwatch.engine.points import Mask


def diagnose(profile: Profile, shapes: bool) -> list[Found]:
    """Without `shapes`, only what single outputs show."""
    with np.errstate(all="ignore"):
        found, profile = list(faults.find(profile)), profile.measurable()
        if not shapes or len(profile.points) < 2:
            return found
        match = matching.find(profile)
        if match is None:
            return found + _shapes(profile, np.zeros(len(profile.points), np.bool_))
        further = _shapes(match.rest, match.explained)
    if match.rest.function is profile.function:
        further = [each for each in further if each.kind != "wrong_function"]
    else:
        beside = f" This is measured against {match.rest.function.name}."
        further = [replace(each, why=(each.why + beside).strip()) for each in further]
    return [*found, match.found, *further]


def _shapes(profile: Profile, explained: Mask) -> list[Found]:
    p = profile.points
    off, faint = profile.off(p) & ~explained, profile.faint(p)
    if not off.any():
        return []
    found, explained = cancellation.find(profile, off & ~faint)
    off &= ~explained

    treads = steps.jumps(profile, off & ~faint)
    coarse = gaps.rough(profile, off & ~faint, treads if len(treads) > steps.MOST else treads[:0])
    off &= ~coarse

    # A cutoff to zero explains the tail beyond it too, however faint.
    jumps, explained = steps.find(profile, off, steps.jumps(profile, off & ~faint)[: steps.MOST])
    off &= ~explained

    rest = off & ~faint
    if gaps.scattered(profile, rest):
        coarse, rest = coarse | rest, np.zeros_like(rest)
    found += [*gaps.low_precision(profile, coarse), *jumps, *gaps.wrong_function(profile, rest)]
    return found + gaps.flush(profile, off & faint)
