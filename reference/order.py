"""What a function's shape demands of any output: its range, and the way it moves."""

import math
from functools import lru_cache

import numpy as np

from ulpwatch.reference import exact
from ulpwatch.reference.formats import Floats, Format
from ulpwatch.reference.forms import Function


@lru_cache(maxsize=256)
def bounds(function: Function, fmt: Format) -> tuple[float, float]:
    """The function's range, rounded to the output's format. A product can be any number."""
    if function.form.factors or function.form.own > 1:
        return -math.inf, math.inf
    out, ends = function.output(fmt), function.shape.range
    low, high = (end if isinstance(end, float) else out.round_exact(end) for end in ends)
    return -math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high


def monotonic_pieces(function: Function) -> tuple[Floats, Floats]:
    """Ascending cuts, and whether the function rises (1), falls (-1), does neither (0) or is not
    known to do any of these (NaN), below each cut and above the last."""
    return np.array(function.shape.cuts), np.array(function.shape.directions)


def directions(function: Function, before: Floats, after: Floats) -> Floats:
    """The sign of f(after) - f(before) for ascending neighbours in the domain; else 0."""
    if not function.form.ordered:
        return np.zeros(len(before))
    cuts, signs = monotonic_pieces(function)
    valid, piece = before < after, np.searchsorted(cuts[1:-1], before, "left")
    result = np.where(valid, signs[piece + 1], 0.0)
    unsure = np.isnan(result) | (piece != np.searchsorted(cuts[1:-1], after, "right"))
    for i in np.flatnonzero(valid & (unsure | (before == 0) | (after == 0))):
        result[i] = exact.difference(function.definition, float(before[i]), float(after[i]))
    return result
