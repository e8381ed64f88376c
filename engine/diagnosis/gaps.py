"""What no sharper finding explains: a rough error is low precision, and a smooth one a gap."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine.diagnosis.evidence import Evidence
from ulpwatch.engine.judging import judge
from ulpwatch.engine.judging.tolerance import runs
from ulpwatch.engine.model.parts import AffectedRange, Finding
from ulpwatch.reference.formats import Mask

_WINDOW = 16  # points
_ROUGH = 0.4  # of them lie off the line through their neighbours; in white noise, two thirds do
_FEWEST_BITS = 2  # with fewer, the outputs are no rounding of the function at all


def rough(evidence: Evidence, unexplained: Mask, treads: NDArray[np.intp]) -> Mask:
    """Errors that look like rounding noise. Seen from close by, it is a staircase of `treads`."""
    scaled = evidence.points.scaled
    s = np.pad(scaled, 1, "edge")
    size = np.maximum.reduce([abs(s[:-2]), abs(scaled), abs(s[2:])])
    kinked = abs(scaled - (s[:-2] + s[2:]) / 2) > size / 4
    nearby, kinks = (
        np.convolve(each, np.ones(_WINDOW + 1))[_WINDOW // 2 : -_WINDOW // 2]
        for each in (unexplained, unexplained & kinked)
    )
    noisy: Mask = unexplained & (kinks > _ROUGH * nearby) & (nearby > _WINDOW / 4)
    noisy &= np.count_nonzero(noisy) >= _WINDOW
    noisy[treads], noisy[treads + 1] = unexplained[treads], unexplained[treads + 1]
    if not noisy.any() or not is_small(evidence, noisy):
        return np.zeros_like(noisy)
    # Where the function is flat, rounding gives a smooth error of the same size.
    level: Mask = unexplained & (abs(scaled) <= 4 * np.quantile(abs(scaled[noisy]), 0.95))
    return level


def is_small(evidence: Evidence, mask: Mask) -> bool:
    """Whether these errors leave enough digits to be a coarser rounding."""
    return _bits(evidence, mask) >= _FEWEST_BITS


def scattered(evidence: Evidence, unexplained: Mask) -> bool:
    """Whether few of these errors have a neighbour of their sign, though they are small."""
    gap = evidence.points.gap
    together = unexplained[1:] & unexplained[:-1] & (np.sign(gap[1:]) == np.sign(gap[:-1]))
    few = np.count_nonzero(together) < np.count_nonzero(unexplained) / 2
    return bool(few and is_small(evidence, unexplained))


def _bits(evidence: Evidence, mask: Mask) -> int:
    """The effective precision q: rounding to q bits leaves 95% of relative errors below 2^-q."""
    level = max(float(np.quantile(abs(evidence.points.scaled[mask]), 0.95)), 0.5)
    return max(round(evidence.out.precision - 1 - math.log2(level)), 0)


def low_precision(evidence: Evidence, mask: Mask) -> list[Finding]:
    if not mask.any():
        return []
    at = np.flatnonzero(mask)
    typical = at[np.argsort(abs(evidence.points.scaled[at]))[int(0.95 * (len(at) - 1))]]
    bits, fmt = _bits(evidence, mask), evidence.out
    what = f"About {bits} good bits of {fmt.name}'s {fmt.precision}"
    why = "The error is rough and level, as when a step is worked in a narrower type."
    found = Finding("low_precision", evidence.severity(mask), what, effective_bits=bits)
    return [evidence.shown(found, why, _ranges(evidence, mask), evidence.points[typical])]


def wrong_function(evidence: Evidence, mask: Mask) -> list[Finding]:
    if not mask.any():
        return []
    p = evidence.points
    # The largest gap for its size, or a wrong slope would always be worst at the largest input.
    size = np.maximum(np.maximum(abs(p.r), p.where**2), 1)
    at = int(np.where(mask, abs(p.gap) / size, -1).argmax())
    why = "No known function fits better. Look for a wrong constant or a coarse approximation."
    found = Finding("wrong_function", evidence.severity(mask), "A systematic gap")
    return [
        evidence.shown(
            replace(found, gap=float(abs(p.gap[at]))), why, _ranges(evidence, mask), p[at]
        )
    ]


def _ranges(evidence: Evidence, mask: Mask) -> Iterable[AffectedRange]:
    return evidence.ranges(evidence.with_underflow(mask), evidence.beyond_noise)


def flush(evidence: Evidence, unexplained: Mask) -> list[Finding]:
    """Zeros near underflow, unless they only continue a stretch of zeros that began far above."""
    p, zeroed = evidence.points, partial(evidence.meets, classes=judge.FALSE_ZERO | judge.FLUSHED)
    mask, near_underflow = unexplained & (p.y == 0), evidence.near_underflow(p)
    for run in runs(zeroed(p)):
        mask[run] &= near_underflow[run].all()
    if not mask.any():
        return []
    subnormal = (abs(p.r) < evidence.out.least_normal) | (abs(p.where) < evidence.fmt.least_normal)
    above = "" if subnormal[mask].all() else " or not far above"
    what = f"Zero where the input or the result is subnormal{above},"
    at = int(np.where(mask, abs(p.r), 0).argmax())
    ranges = evidence.ranges(mask, zeroed)
    return [evidence.shown(Finding("flush_to_zero", "note", what), "", ranges, p[at])]
