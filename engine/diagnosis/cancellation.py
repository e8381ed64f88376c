"""Cancellation: the true value shrinks, and the absolute error stays where it was.

Subtracting nearly equal terms leaves the rounding error of those terms, however small the result.
So along each stretch where the true value shrinks, we look for a level that the error keeps.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine.diagnosis.evidence import Evidence
from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.engine.model.parts import AffectedRange, Finding
from ulpwatch.reference.formats import Format, Mask, widen

_LOST = 0.25  # relative error
_LEVEL = 16  # times: absolute errors within this of each other are level
_TURNS = 6  # rounding noise turns this often, at the least


def find(evidence: Evidence, unexplained: Mask) -> tuple[list[Finding], Mask]:
    p, beyond_noise = evidence.points, evidence.beyond_noise(evidence.points)
    mask, anchors = np.zeros(len(p), np.bool_), []
    for slope in _slopes(p):
        if (
            unexplained[slope].any()
            and (number := _anchor(p[slope], unexplained[slope], evidence.out)) is not None
        ):
            anchors.append(slope[number])
            size = abs(p.v[slope])
            above = beyond_noise[slope] & (abs(p.gap[slope]) > _LEVEL * abs(p.gap[anchors[-1]]))
            above &= size > size[number]
            mask[slope] |= beyond_noise[slope] & (size < size[above].min(initial=np.inf))
            if _fades(p[slope[unexplained[slope] & ~mask[slope]]]):
                mask[slope] |= beyond_noise[slope]
    if not anchors:
        return _of_the_input(evidence, unexplained)
    at = int(max(anchors, key=lambda k: abs(p.gap[k])))
    why = (
        f"The absolute error stays near {abs(p.gap[at]):.2g} while the true value shrinks, as when "
        "nearly equal terms are subtracted or an intermediate has too little range."
    )
    found = Finding("cancellation", "warning", "It loses its digits")
    return [evidence.shown(found, why, evidence.ranges(mask, evidence.beyond_noise), p[at])], mask


def _is_rough(p: JudgedPoints) -> bool:
    return len(p) > 4 * _TURNS and int(np.count_nonzero(np.diff(np.sign(p.gap)))) >= _TURNS


def _fades(p: JudgedPoints) -> bool:
    """Whether rounding noise grows far more slowly than the true value, as in x - tanh(x)."""
    p = p[(p.v != 0) & (p.gap != 0)]
    if not _is_rough(p) or np.ptp(sizes := np.log2(abs(p.v))) < 4:
        return False
    return bool(np.polyfit(sizes, np.log2(abs(p.gap)), 1)[0] < 0.7)


def _of_the_input(evidence: Evidence, unexplained: Mask) -> tuple[list[Finding], Mask]:
    """A small x that is added to a larger term is left with a level absolute error."""
    p, fmt, mask = evidence.points, evidence.fmt, np.zeros_like(unexplained)
    moved = abs(p.gap / np.gradient(p.v, p.where))  # the change of x that would do as much
    for side in (p.where < 0, p.where > 0) if evidence.function.form.ordered else ():
        small = unexplained & side & (abs(p.where) < 1 / 8) & np.isfinite(moved)
        binades = np.frexp(p.where)[1]
        levels = [
            np.quantile(moved[small & (binades == k)], 0.9) for k in np.unique(binades[small])
        ]
        if len(levels) >= 2 and _is_rough(p[small]) and max(levels) < 3 * np.quantile(levels, 0.2):
            mask |= unexplained & side & (abs(p.where) <= abs(p.where[small]).max())
    if not mask.any():
        return [], mask
    level = float(np.nanquantile(moved[mask], 0.95))
    why = (
        f"It acts as if x were only known to within {level:.2g}, as when x is added to a larger "
        "term."
    )
    # A smaller x is lost altogether, even where the output then has no figure.
    low, high = widen(fmt.at(np.array([*evidence.axis])))
    ranges = []
    for sign in np.unique(np.sign(p.where[mask])).tolist():
        ends = (
            np.fmin(np.fmax(sign * fmt.least, low), high),
            sign * abs(p.where[mask & (p.where * sign > 0)]).max(),
        )
        ranges.append(AffectedRange.of(*map(float, sorted(ends))))
    found = Finding("cancellation", "warning", "It loses the digits of its input")
    return [
        evidence.shown(found, why, ranges, p[int(np.where(mask, abs(p.gap), -1).argmax())])
    ], mask


def _slopes(p: JudgedPoints) -> list[NDArray[np.intp]]:
    """The runs of points along which the true value only grows, or only shrinks, in size."""
    way = np.sign(np.diff(abs(p.r))) * (np.diff(p.where) != 0)
    moves = np.flatnonzero(way)
    turns = moves[1:][way[moves[1:]] != way[moves[:-1]]]
    return [np.arange(a, b + 1) for a, b in pairwise([0, *turns, len(p) - 1])]


def _anchor(p: JudgedPoints, unexplained: Mask, fmt: Format) -> int | None:
    """The point that shows the level of the absolute error, if larger values share that level."""
    size, gap = abs(p.v), abs(p.gap)
    relative = np.where(unexplained, gap / size, 0)
    at = int(np.where(relative >= min(_LOST, relative.max() / 4), gap, -1).argmax())
    reach = max(size[at], gap[at])
    above = p.gap[(size >= 4 * reach) & (size <= 32 * reach)]
    if len(above) < 4:  # too few values to compare, so: is the floor that of rounding 1 + t?
        rounding = 2.0 ** (2 - fmt.precision) * max(abs(p.where[at]), 1)
        return at if fmt.bits == 8 and gap[at] <= rounding else None
    if not gap[at] / _LEVEL <= np.quantile(abs(above), 0.9) <= gap[at] * _LEVEL:
        return None
    # A smooth gap that merely outlasts the tail is another function, and not a rounding floor.
    changes = np.diff(above)
    turns = np.count_nonzero(np.diff(np.sign(changes[abs(changes) > 0])))
    rough = turns >= min(_TURNS, len(above) // 4) and np.ptp(changes) > gap[at] / _LEVEL
    flat = np.ptp(above) < gap[at] / 4
    return at if rough or flat else None
