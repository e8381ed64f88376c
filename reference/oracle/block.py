"""The fast oracle over a block of consecutive floats.

Across a few thousand neighbouring inputs a function is almost straight. So seven values from the
table give a short polynomial for all of them, in ULP units, with a bound on its error.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from ulpwatch.reference.compiled import binade, bits_of, fma, jit, shifted
from ulpwatch.reference.formats import Floats
from ulpwatch.reference.oracle.point import TINY, CompiledFormat, expand, piece_at, round_expansion
from ulpwatch.reference.tables.pieces import BOUND, EXACT, FITTED, Table

# Near the Chebyshev points, and short in binary, so that every node is a float64.
_NODES = np.array([-1, -7 / 8, -1 / 2, 0, 1 / 2, 7 / 8, 1])
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, 6))
_TO_POWERS = np.array([np.pad(chebyshev.cheb2poly([0] * k + [1]), (0, 4 - k)) for k in range(5)]).T
_TO_TERMS = np.vstack([_TO_POWERS @ _TO_CHEBYSHEV[:5], _TO_CHEBYSHEV[5:]])
"""From the seven values to the five powers that are kept, and the two Chebyshev terms dropped."""
SCRATCH = (3, len(_NODES))

_LARGEST_ERROR_BOUND = 2.0**-22
"""In ULP. Wider, and too many blocks hold an input that it cannot decide."""


class Block(NamedTuple):
    """v / ulp = base + slope u + P(u), with u counted in inputs from the middle, away from zero."""

    usable: bool
    inner: float  # the rounded values at the ends nearer to and farther from zero
    outer: float
    ulp_exponent: int
    base: float  # with the slope, exactly the lead where that is a line of few digits
    slope: float
    terms: tuple[float, float, float, float, float]
    error_bound: float  # bounds the error of P
    tie_break: (
        float  # moves v off a tie to its true side, where the remainder is too small for that
    )
    grains: float  # if not 0, v / ulp is exactly a multiple of 1 / grains, and a near tie is a tie
    weight: tuple[float, float, float]  # 1 / max(1, condition number), as a quadratic in u
    straight: bool  # P is linear and the weight constant, as in most of the number line


@jit
def error_at(block: Block, straight: bool, per_ulp: float, u: float, y: float) -> float:
    """The error of y. The exact part is subtracted first, so that a tiny remainder survives."""
    p = block.terms
    remainder = fma(p[1] if straight else fma(fma(fma(p[4], u, p[3]), u, p[2]), u, p[1]), u, p[0])
    return fma(-block.slope, u, fma(y, per_ulp, -block.base)) - remainder


@jit
def size_of(block: Block, error: float) -> float:
    """|error|, less its noise where the true value is exact, so that equal errors are equal."""
    size = abs(error)
    if not block.grains:
        return size
    near = np.rint(size * block.grains) / block.grains
    return near if abs(near - size) <= block.error_bound + 2.0**-44 else size


@jit
def _grains(piece: Any, step: float, ulp_exponent: int) -> float:
    """A whole number by which the lead, in ULP, is whole for all inputs that are `step` apart."""
    finest = 1
    for k in range(3):
        term = piece["lead"][k]
        if term != 0:
            digits = bits_of(term) | 1 << 52
            last_bit = binade(term) - 52 + binade(float(digits & -digits))
            finest = max(finest, ulp_exponent - last_bit - k * binade(step))
    return shifted(piece["divisor"], finest)


@jit
def fit(
    table: Table, fmt: CompiledFormat, inner: float, outer: float, size: int, work: Floats
) -> Block:
    """The block of `size` inputs from `inner` to `outer`, which share a binade and hold no turn.

    It is not usable where v changes binade, or bends too much; the caller then halves it.
    """
    first, last = (
        expand(table, fmt, inner, -0.0, 1.0, 1.0),
        expand(table, fmt, outer, -0.0, 1.0, 1.0),
    )
    r_inner, _, inner_known = round_expansion(first, fmt)
    r_outer, _, outer_known = round_expansion(last, fmt)
    piece = piece_at(table, inner)
    usable = inner_known and outer_known and first.kind == last.kind
    usable &= piece["start"] == piece_at(table, outer)["start"]
    if not usable or first.kind != FITTED or not math.isfinite(r_inner + r_outer):
        usable &= math.isfinite(r_inner) == math.isfinite(r_outer)
        nothing, weight = (0.0, 0.0, 0.0, 0.0, 0.0), (1.0, 0.0, 0.0)
        exponent = first.ulp_exponent
        return Block(
            usable, r_inner, r_outer, exponent, 0.0, 0.0, nothing, 0.0, 0.0, 0.0, weight, True
        )

    rests, weights, terms = work[0], work[1], work[2]
    middle, slope = (
        np.rint((first.lead + last.lead) * 2.0**26) * 2.0**-27,
        (last.lead - first.lead) / (size - 1),
    )
    whole, largest, spread = np.rint((first.rest + last.rest) / 2), 0.0, 0.0
    one_sign = True
    for j in range(len(_NODES)):
        x = (inner + outer) / 2 + _NODES[j] * (outer - inner) / 2
        value = first if j == 0 else last if j == 6 else expand(table, fmt, x, -0.0, 1.0, 1.0)
        usable &= value.kind == FITTED and value.ulp_exponent == first.ulp_exponent
        one_sign &= (value.rest > 0) == (first.rest > 0)
        rests[j] = (value.rest - whole) + value.rest_low if abs(value.rest) > 4 * TINY else -whole
        bend = fma(-slope, _NODES[j] * (size - 1) / 2, value.lead - middle) + value.lead_low
        rests[j] += bend if abs(bend) > 2.0**-200 else 0.0
        weights[j] = 1 / max(1.0, shifted(value.condition, value.condition_exponent))
        largest, spread = max(largest, abs(value.rest)), max(spread, abs(rests[j]))
    for k in range(len(_NODES)):
        terms[k] = 0.0
        for j in range(len(_NODES)):
            terms[k] += _TO_TERMS[k, j] * rests[j]
    # Twice the dropped terms, the rounding of the steps above and of `error_at`, and the table.
    error_bound = 2 * (abs(terms[5]) + abs(terms[6])) + 2.0**-45 * spread
    error_bound += 4 * BOUND * largest if largest > 4 * TINY else 0.0

    tilt, bend = (weights[6] - weights[0]) / 2, (weights[6] + weights[0]) / 2 - weights[3]
    for j in range(len(_NODES)):
        miss = weights[3] + (tilt + bend * _NODES[j]) * _NODES[j] - weights[j]
        usable &= abs(miss) <= 1e-8 * weights[j]

    curve = abs(terms[2]) + abs(terms[3]) + abs(terms[4])
    straight = (
        curve <= min(2.0**-32, 2.0**-16 * spread) and abs(tilt) + abs(bend) <= 1e-9 * weights[3]
    )
    if straight:
        error_bound, terms[2], terms[3], terms[4] = error_bound + curve, 0.0, 0.0, 0.0

    step, grains = (
        2 / (size - 1),
        _grains(piece, abs(outer - inner) / (size - 1), first.ulp_exponent),
    )
    grains = grains if grains * (error_bound + 2.0**-44) < 1 / 16 else 0.0
    is_exact = piece["kind"] == EXACT
    breaks_ties = grains != 0 and not is_exact and one_sign and largest * grains < 1 / 4
    return Block(
        usable and error_bound <= _LARGEST_ERROR_BOUND,
        r_inner,
        r_outer,
        first.ulp_exponent,
        middle + whole,
        slope,
        (terms[0], terms[1] * step, terms[2] * step**2, terms[3] * step**3, terms[4] * step**4),
        error_bound,
        math.copysign(0.5 / grains, first.rest) if breaks_ties else 0.0,
        grains if is_exact else 0.0,
        (weights[3], tilt * step, bend * step**2),
        straight,
    )
