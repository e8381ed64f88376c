"""What a function's shape demands of any output: its range, and the way it moves."""

import math
from functools import cache
from itertools import pairwise

import numpy as np
from mpmath import mp

from ulpwatch.reference import exact
from ulpwatch.reference.definition import Function, Real, precision
from ulpwatch.reference.formats import Floats, Format


def bounds(function: Function, fmt: Format) -> tuple[float, float]:
    """The function's range, rounded to the format."""
    low, high = (
        float(value) if mp.isinf(value) else fmt.round_exact(exact.fraction(value))
        for value in (min(function.landmarks), max(function.landmarks))
    )
    return low, high


@cache
def stretches(function: Function) -> tuple[Floats, Floats]:
    """Ascending cuts, and whether the function rises (1), falls (-1) or is undefined (0) below each
    cut and above the last."""
    cuts = [function.domain[0], *map(float, function.turns), function.domain[1]]
    ways = [1.0 if after > before else -1.0 for before, after in pairwise(function.landmarks)]
    return np.array(cuts), np.array([0.0, *ways, 0.0])


def directions(function: Function, fmt: Format, before: Floats, after: Floats) -> Floats:
    """The sign of f(after) - f(before), where before < after and both are in the domain; else 0."""
    if not function.tabulated:
        return np.array(
            [
                _direction(function, fmt, *pair)
                for pair in zip(before.tolist(), after.tolist(), strict=True)
            ]
        )
    cuts, ways = stretches(function)
    valid = (before < after) & (before >= cuts[0]) & (after <= cuts[-1])
    stretch = np.searchsorted(cuts[1:-1], before, "left")
    result = np.where(valid, ways[stretch + 1], 0.0)
    for i in np.flatnonzero(valid & (stretch != np.searchsorted(cuts[1:-1], after, "right"))):
        with precision(256):
            low, high = (_value(function, float(x)) for x in (before[i], after[i]))
            result[i] = mp.sign(high - low)
    return result


def _direction(function: Function, fmt: Format, before: float, after: float) -> float:
    """From the two values themselves."""
    low, high = (exact.evaluate(function, fmt, x) for x in (before, after))
    with precision(53):
        # Where no precision tells them apart, the function is still closing in on its line.
        closing = -high.remainder * math.copysign(1, after)
        change = (high.lead - low.lead) or closing
    return float(mp.sign(change)) if before < after and not mp.isnan(change) else 0.0


def _value(function: Function, x: float) -> Real:
    constant = exact.constant_at(function, mp.mpf(x), math.copysign(1, x))
    return function.value(mp.mpf(x)) if constant is None else mp.mpf(constant)
