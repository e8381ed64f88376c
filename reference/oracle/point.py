"""The fast oracle at one input: the table in double-double, then a checked rounding.

`expand` gives the true value in units of its own ULP, so that it is rounded to an integer.
`round_expansion` does that, and says whether the table's error could have changed the result. Each
step on the lead keeps count of what it lost, so an exact tie is known to be one.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from ulpwatch.reference.compiled import binade, bits_of, from_bits, jit, shifted, two_sum
from ulpwatch.reference.formats import Format
from ulpwatch.reference.oracle.double_double import exp2, log2, over, plus, polynomial, times
from ulpwatch.reference.tables import pieces
from ulpwatch.reference.tables.pieces import EXACT, FITTED, NEGLIGIBLE, SPECIAL, UNFITTED, Table

TINY = 2.0**-500
"""Stands in, with its sign, for any smaller term. It decides ties and is reported as zero."""
_UNKNOWN = 2.0 ** (
    60 - pieces.NEGLIGIBLE_BITS
)  # in ULP: more than any term that TINY stands in for
_LARGEST = sys.float_info.max
_FAR = 20000  # the exponent of a remainder that is negligible, or overflowing


class CompiledFormat(NamedTuple):
    """A format as compiled code sees it."""

    precision: int
    emin: int
    emax: int
    largest: float
    overflow: float


def compiled_format(fmt: Format) -> CompiledFormat:
    return CompiledFormat(fmt.precision, fmt.emin, fmt.emax, fmt.largest, fmt.overflow)


class Expansion(NamedTuple):
    """v / ulp(v) as the sum of a lead and a remainder good to BOUND, both double-doubles."""

    kind: int  # FITTED; SPECIAL, where `lead` is the rounded value itself; or UNFITTED
    lead: float
    lead_low: float
    lead_error: float
    rest: float
    rest_low: float
    ulp_exponent: int
    condition: float  # times 2^condition_exponent, as it can exceed any float64
    condition_exponent: int


class _Term(NamedTuple):
    """(high + low) 2^exponent, give or take `error`, and x times its derivative on that scale."""

    high: float
    low: float
    error: float
    exponent: int
    growth: float


@jit
def location(x: float, addend: float) -> float:
    """x + addend rounded towards zero, so that it lies in the binade of the exact sum."""
    total, lost = two_sum(x, addend)
    if math.isinf(total) and math.isfinite(x) and math.isfinite(addend):
        return math.copysign(_LARGEST, total)
    overshot = lost < 0 if total > 0 else lost > 0
    return from_bits(bits_of(total) - 1) if overshot else total


@jit
def piece_at(table: Table, where: float) -> Any:
    side = 1 if bits_of(where) < 0 else 0
    low, high = 0, table.shape[1]
    while high - low > 1:
        middle = (low + high) >> 1
        if table[side, middle]["start"] <= abs(where):
            low = middle
        else:
            high = middle
    return table[side, low]


@jit
def _scaled(high: float, low: float, exponent: int) -> tuple[float, float]:
    """(high + low) 2^exponent, in which a nonzero part never vanishes."""
    big, small = shifted(high, exponent), shifted(low, exponent)
    if high != 0 and abs(big) < TINY:
        return math.copysign(TINY, high), 0.0
    return big, math.copysign(TINY, low) if low != 0 and abs(small) < TINY < abs(big) else small


@jit
def _normalised(high: float, low: float) -> tuple[float, float, int]:
    """The same number as a pair in [1, 2), or 0, and an exponent."""
    exponent = binade(high) if high != 0 else 0
    high, low = _scaled(high, low, -exponent)
    return high, low, exponent


@jit
def _lead(piece: Any, size: float, size_low: float, size_exponent: int) -> _Term:
    """The lead times its divisor at |x| = (size + size_low) 2^size_exponent, by Horner's rule."""
    terms = piece["lead"]
    highest = 2 if terms[2] != 0 else 1 if terms[1] != 0 else 0
    high, low, error, growth = terms[highest], 0.0, 0.0, highest * terms[highest]
    for k in range(highest - 1, -1, -1):
        term = shifted(terms[k], (k - highest) * size_exponent)
        high, low, lost = times(high, low, size, size_low)
        high, low, lost_sum = plus(high, low, term)
        error, growth = 2 * error + lost + lost_sum, growth * size + k * term
    return _Term(high, low, error, highest * size_exponent, growth)


@jit
def _remainder(piece: Any, size: float, size_low: float, size_exponent: int) -> _Term:
    """The fitted remainder of a piece."""
    anchor, d, d_low, d_exponent, gain = piece["anchor"], size, size_low, size_exponent, 1.0
    if anchor[0] != 0:
        for k in range(3):
            d, d_low, _ = plus(d, d_low, -shifted(anchor[k], -size_exponent))
        gain = size / d  # from a relative change of x to one of d
        d, d_low, d_exponent = _normalised(abs(d), d_low if d > 0 else -d_low)
        d_exponent += size_exponent
    if piece["kind"] == FITTED:
        u, u_low = shifted(d, d_exponent), shifted(d_low, d_exponent)
    else:
        u, u_low = log2(d, d_low, d_exponent)
    t, t_low, _ = plus(u, u_low, -piece["centre"])
    t, t_low, _ = times(t, t_low, piece["stretch"], 0.0)
    high, low, slope = polynomial(piece["high"], piece["low"], t, t_low)
    if piece["kind"] != FITTED:
        high, low, exponent = exp2(high, low)
        high, low = high * piece["sign"], low * piece["sign"]
        return _Term(high, low, 0.0, exponent, high * slope * piece["stretch"] * gain)
    power = piece["power"]
    growth = (power + u * piece["stretch"] * slope / high) * gain
    for _ in range(power):
        high, low, _ = times(high, low, d, d_low)
    for _ in range(-power):
        high, low, _ = over(high, low - high / d * d_low, d)
    return _Term(high, low, 0.0, piece["exponent"] + power * d_exponent, high * growth)


@jit
def _beyond(value: Expansion, whole: float, part: float) -> tuple[float, bool]:
    """v / ulp(v) - (whole + part), and whether its sign, or that it is 0, is certain."""
    near, lost = two_sum(value.lead, -whole)
    near, lost_part = two_sum(near, -part)
    near, lost_low = two_sum(near, value.lead_low)
    gap = (near + value.rest) + (lost + lost_part + lost_low + value.rest_low)
    bound = pieces.BOUND * abs(value.rest) + 2 * value.lead_error
    bound += 2.0**-50 * (abs(lost) + abs(lost_part) + abs(lost_low))
    if near != 0 and value.rest != 0:
        bound += _UNKNOWN
    return gap, abs(gap) > bound or bound == 0


@jit
def _special(fmt: CompiledFormat, value: float) -> Expansion:
    value = math.copysign(fmt.overflow, value) if math.isinf(value) else value
    return Expansion(SPECIAL, value, 0.0, 0.0, 0.0, 0.0, fmt.emin - fmt.precision + 1, 1.0, 0)


@jit
def _unit(factor: float) -> float:
    """The factor's sign, or the factor itself where it is a zero, an infinity or a NaN."""
    return math.copysign(1.0, factor) if 0 < abs(factor) < math.inf else factor


@jit
def expand(
    table: Table, fmt: CompiledFormat, x: float, addend: float, first: float, second: float
) -> Expansion:
    """The true value at x + addend times two factors, in units of its own ULP."""
    unfitted = Expansion(UNFITTED, 0.0, 0.0, 0.0, 0.0, 0.0, 0, math.nan, 0)
    where, units = location(x, addend), _unit(first) * _unit(second)
    if math.isnan(where):
        return _special(fmt, where)
    piece = piece_at(table, where)
    kind = piece["kind"]
    if kind == SPECIAL:
        return _special(fmt, piece["sign"] * units)
    if kind == UNFITTED:
        return unfitted

    # |x + addend| = (size + size_low) 2^size_exponent, with size in [1, 2).
    sign = math.copysign(1.0, where)
    total, total_low = two_sum(sign * x, sign * addend)
    halved = math.isinf(total)
    if halved:
        total, total_low = (
            (0.0, 0.0) if math.isinf(where) else two_sum(sign * x / 2, sign * addend / 2)
        )
    size, size_low, size_exponent = _normalised(total, total_low)
    size_exponent += halved

    lead = rest = _Term(0.0, 0.0, 0.0, -_FAR, 0.0)
    if piece["divisor"] != 0:
        lead = _lead(piece, size, size_low, size_exponent)
    if kind < EXACT:
        rest = _remainder(piece, size, size_low, size_exponent)
    elif kind != EXACT:
        rest = _Term(piece["sign"], 0.0, 0.0, -_FAR if kind == NEGLIGIBLE else _FAR, 0.0)
    common = lead.exponent if lead.high != 0 else rest.exponent
    divisor = max(piece["divisor"], 1.0)
    rough = lead.high / divisor + shifted(rest.high, rest.exponent - common)
    if rough == 0:  # a root of an exact piece
        return unfitted
    condition = abs((lead.growth / divisor + shifted(rest.growth, rest.exponent - common)) / rough)
    condition_exponent = 0
    if kind == NEGLIGIBLE and lead.high == 0:
        t = (piece["start"] / abs(where) - piece["centre"]) * piece["stretch"]
        condition = polynomial(piece["high"], piece["low"], t, 0.0)[0]
        for _ in range(piece["power"]):
            condition *= size
        condition_exponent = piece["exponent"] + piece["power"] * size_exponent
    if abs(units) != 1:
        zero = _special(fmt, math.copysign(1.0, rough) * units)
        return Expansion(
            SPECIAL, zero.lead, 0.0, 0.0, 0.0, 0.0, zero.ulp_exponent, condition, condition_exponent
        )

    scale = 0
    if first != 1 or second != 1:
        a, _, a_exponent = _normalised(first, 0.0)
        b, _, b_exponent = _normalised(second, 0.0)
        factor, factor_low, _ = times(a, 0.0, b, 0.0)
        high, low, lost = times(lead.high, lead.low, factor, factor_low)
        lead = _Term(high, low, 4 * lead.error + lost, lead.exponent, 0.0)
        high, low, _ = times(rest.high, rest.low, factor, factor_low)
        rest = _Term(high, low, 0.0, rest.exponent, 0.0)
        rough, scale = rough * factor, a_exponent + b_exponent

    if divisor != 1:  # last, so that a product which the divisor goes into stays exact
        high, low, lost = over(lead.high, lead.low, divisor)
        lead = _Term(high, low, lead.error / divisor + lost, lead.exponent, 0.0)

    # The binade from a rough sum, erring upwards; at a power of two the exact sum corrects it.
    exponent = max(binade(rough * (1 + 2.0**-45)) + common + scale, fmt.emin)
    while True:
        if exponent > fmt.emax + 1:
            return _special(fmt, math.copysign(math.inf, rough))
        quantum = exponent - fmt.precision + 1
        a, b = _scaled(lead.high, lead.low, lead.exponent + scale - quantum)
        c, d = _scaled(rest.high, rest.low, rest.exponent + scale - quantum)
        if abs(a) == TINY:  # the stand-ins of a lead and a remainder must not cancel
            c = d = 0.0
        error = shifted(lead.error, lead.exponent + scale - quantum)
        value = Expansion(FITTED, a, b, error, c, d, quantum, condition, condition_exponent)
        floor = math.copysign(shifted(1.0, fmt.precision - 1), rough)
        if exponent == fmt.emin or abs(a + c) > abs(floor) * (1 + 2.0**-44):
            return value
        gap, certain = _beyond(value, floor, 0.0)
        if not certain:
            return Expansion(UNFITTED, 0.0, 0.0, 0.0, 0.0, 0.0, 0, condition, condition_exponent)
        if gap == 0 or (gap > 0) == (floor > 0):
            return value
        exponent -= 1


@jit
def round_expansion(value: Expansion, fmt: CompiledFormat) -> tuple[float, float, bool]:
    """The rounded value r, (v - r) / ulp(v), and whether the table's bound decides them."""
    if value.kind != FITTED:
        return value.lead, 0.0, value.kind == SPECIAL
    rough = value.lead + value.rest
    whole = np.rint(rough)
    whole += np.rint(_beyond(value, whole, 0.0)[0])
    offset, certain = _beyond(value, whole, 0.0)[0], True
    if abs(offset) > 0.499:
        half = math.copysign(0.5, offset)
        gap, certain = _beyond(value, whole, half)
        is_odd = np.rint(whole / 2) != whole / 2
        if is_odd if gap == 0 else (gap > 0) == (half > 0):
            whole, offset = whole + 2 * half, gap - half
    rounded = shifted(abs(whole), value.ulp_exponent)
    if rounded > fmt.largest:
        rounded, offset = fmt.overflow, 0.0
    return math.copysign(rounded, rough), offset if abs(offset) > 4 * TINY else 0.0, certain
