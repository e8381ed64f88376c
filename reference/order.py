"""What a function's shape demands of any output: its range, and the way it moves."""

import math
from functools import cache
from itertools import pairwise

import numpy as np
from mpmath import mp

from ulpwatch.reference import exact
from ulpwatch.reference.definition import Definition, Real, precision
from ulpwatch.reference.formats import Floats, Format
from ulpwatch.reference.forms import Function


@cache
def bounds(definition: Definition, fmt: Format) -> tuple[float, float]:
    """The function's range, rounded to the format."""
    low, high = (
        float(value) if mp.isinf(value) else fmt.round_exact(exact.fraction(value))
        for value in (min(definition.landmarks), max(definition.landmarks))
    )
    return low, high


@cache
def monotonic_pieces(definition: Definition) -> tuple[Floats, Floats]:
    """Ascending cuts, and whether the function rises (1), falls (-1) or is undefined (0) below each
    cut and above the last."""
    cuts = [definition.domain[0], *map(float, definition.turns), definition.domain[1]]
    signs = [1.0 if after > before else -1.0 for before, after in pairwise(definition.landmarks)]
    return np.array(cuts), np.array([0.0, *signs, 0.0])


def directions(function: Function, fmt: Format, before: Floats, after: Floats) -> Floats:
    """The sign of f(after) - f(before) for ascending neighbours in the domain; else 0."""
    definition = function.definition
    if not function.form.ordered:
        return np.zeros(len(before))
    if not definition.tabulated:
        pairs = zip(before.tolist(), after.tolist(), strict=True)
        return np.array([_direction(definition, fmt, *pair) for pair in pairs])
    cuts, signs = monotonic_pieces(definition)
    valid = (before < after) & (before >= cuts[0]) & (after <= cuts[-1])
    piece = np.searchsorted(cuts[1:-1], before, "left")
    result = np.where(valid, signs[piece + 1], 0.0)
    for i in np.flatnonzero(valid & (piece != np.searchsorted(cuts[1:-1], after, "right"))):
        with precision(256):
            low, high = (_value(definition, float(x)) for x in (before[i], after[i]))
            result[i] = mp.sign(high - low)
    return result


def _direction(definition: Definition, fmt: Format, before: float, after: float) -> float:
    """The same from the two exact values, for a function whose turns are not known for sure."""
    low, high = (exact.evaluate(definition, fmt, x) for x in (before, after))
    with precision(53):
        # Where no precision tells them apart, the function is still closing in on its line.
        closing = -high.remainder * math.copysign(1, after)
        change = (high.lead - low.lead) or closing
    return float(mp.sign(change)) if before < after and not mp.isnan(change) else 0.0


def _value(definition: Definition, x: float) -> Real:
    constant = exact.constant_at(definition, mp.mpf(x), math.copysign(1, x))
    return definition.value(mp.mpf(x)) if constant is None else mp.mpf(constant)
