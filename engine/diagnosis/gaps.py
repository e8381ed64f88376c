"""What no sharper finding explains: a rough error is low precision, and a smooth one a gap."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine.diagnosis.found import Found
from ulpwatch.engine.diagnosis.profile import Profile, runs
from ulpwatch.engine.points import Mask

_WINDOW = 16  # points
_ROUGH = 0.4  # of them lie off the line through their neighbours; in white noise, two thirds do
_FEWEST_BITS = 2  # with fewer, the outputs are no rounding of the function at all


def rough(profile: Profile, open_: Mask, treads: NDArray[np.intp]) -> Mask:
    """`treads` are the jumps of a staircase, which is rounding seen from close by."""
    scaled = profile.points.scaled
    s = np.pad(scaled, 1, "edge")
    size = np.maximum.reduce([abs(s[:-2]), abs(scaled), abs(s[2:])])
    kinked = abs(scaled - (s[:-2] + s[2:]) / 2) > size / 4
    nearby, kinks = (
        np.convolve(each, np.ones(_WINDOW + 1))[_WINDOW // 2 : -_WINDOW // 2]
        for each in (open_, open_ & kinked)
    )
    noisy: Mask = open_ & (kinks > _ROUGH * nearby) & (nearby > _WINDOW / 4)
    noisy &= np.count_nonzero(noisy) >= _WINDOW
    noisy[treads], noisy[treads + 1] = open_[treads], open_[treads + 1]
    if not noisy.any() or _bits(profile, noisy) < _FEWEST_BITS:
        return np.zeros_like(noisy)
    # Where the function is flat, rounding gives a smooth error of the same size.
    level: Mask = open_ & (abs(scaled) <= 4 * np.quantile(abs(scaled[noisy]), 0.95))
    return level


def scattered(profile: Profile, open_: Mask) -> bool:
    """Whether few of these errors have a neighbour of their sign, though they are small."""
    gap = profile.points.gap
    together = open_[1:] & open_[:-1] & (np.sign(gap[1:]) == np.sign(gap[:-1]))
    few = np.count_nonzero(together) < np.count_nonzero(open_) / 2
    return bool(few and _bits(profile, open_) >= _FEWEST_BITS)


def _bits(profile: Profile, mask: Mask) -> int:
    """Rounding to q bits leaves 95% of relative errors below about 2^-q."""
    level = max(float(np.quantile(abs(profile.points.scaled[mask]), 0.95)), 0.5)
    return max(round(profile.fmt.precision - 1 - math.log2(level)), 0)


def low_precision(profile: Profile, mask: Mask) -> list[Found]:
    if not mask.any():
        return []
    at = np.flatnonzero(mask)
    typical = at[np.argsort(abs(profile.points.scaled[at]))[int(0.95 * (len(at) - 1))]]
    bits, fmt = _bits(profile, mask), profile.fmt
    what = f"About {bits} good bits of {fmt.name}'s {fmt.precision}"
    why = "The error is rough and level, as when a step is worked in a narrower type."
    severity = profile.severity(mask)
    found = profile.found(
        "low_precision", severity, what, why, profile.with_faint(mask), profile.off, typical
    )
    return [replace(found, figures={"effective_bits": bits})]


def wrong_function(profile: Profile, mask: Mask) -> list[Found]:
    if not mask.any():
        return []
    p = profile.points
    # The largest gap for its size, or a wrong slope would always be worst at the largest input.
    at = int(
        np.where(mask, abs(p.gap) / np.maximum(np.maximum(abs(p.r), p.where**2), 1), -1).argmax()
    )
    why = "No known function fits better. Look for a wrong constant or a coarse approximation."
    severity = profile.severity(mask)
    found = profile.found(
        "wrong_function",
        severity,
        "A systematic gap",
        why,
        profile.with_faint(mask),
        profile.off,
        at,
    )
    return [replace(found, figures={"gap": float(abs(p.gap[at]))})]


def flush(profile: Profile, open_: Mask) -> list[Found]:
    """Zeros near underflow, unless they only continue a stretch of zeros that began far above."""
    p = profile.points
    mask, faint = open_ & (p.y == 0), profile.faint(p)
    for run in runs((p.y == 0) & (p.r != 0)):
        mask[run] &= faint[run].all()
    if not mask.any():
        return []
    subnormal = np.minimum(abs(p.r), abs(p.where)) < profile.fmt.least_normal
    what = "Zero where the input or the result is subnormal" + (
        "," if subnormal[mask].all() else " or not far above,"
    )
    at = int(np.where(mask, abs(p.r), 0).argmax())
    return [
        profile.found(
            "flush_to_zero", "note", what, "", mask, lambda q: (q.y == 0) & (q.r != 0), at
        )
    ]
