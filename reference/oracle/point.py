"""The fast oracle at one input: the table in double-double, then a checked rounding.

`expand` gives the true value in units of its own ULP, so that it is rounded to an integer.
`round_expansion` does that, and says whether the table's error could have changed the result.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from ulpwatch.reference.compiled import binade, bits_of, fma, from_bits, jit, shifted, two_sum
from ulpwatch.reference.formats import Format
from ulpwatch.reference.oracle import table
from ulpwatch.reference.oracle.table import CONSTANT, FITTED, UNFITTED, Table

TINY = 2.0**-500
"""Stands in, with its sign, for any smaller term. It decides ties and is reported as zero."""
_UNKNOWN = 2.0 ** (60 - table.NEGLIGIBLE_BITS)  # in ULP: more than any term that TINY stands in for
_LARGEST = sys.float_info.max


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
    """v / ulp(v) as the sum of an exact lead and a remainder good to BOUND, both double-doubles."""

    kind: int  # FITTED; CONSTANT, where `lead` is the rounded value itself; or UNFITTED
    lead: float
    lead_low: float
    rest: float
    rest_low: float
    ulp_exponent: int
    condition: float  # times 2^condition_exponent, as it can exceed any float64
    condition_exponent: int


@jit
def location(x: float, addend: float) -> float:
    """x + addend rounded towards zero, so that it lies in the binade of the exact sum."""
    total, lost = two_sum(x, addend)
    if math.isinf(total) and math.isfinite(x) and math.isfinite(addend):
        return math.copysign(_LARGEST, total)
    overshot = lost < 0 if total > 0 else lost > 0
    return from_bits(bits_of(total) - 1) if overshot else total


@jit
def _piece_at(pieces: Table, where: float) -> Any:
    side = 1 if bits_of(where) < 0 else 0
    low, high = 0, pieces.shape[1]
    while high - low > 1:
        middle = (low + high) >> 1
        if pieces[side, middle]["start"] <= abs(where):
            low = middle
        else:
            high = middle
    return pieces[side, low]


@jit
def _polynomial(piece: Any, t: float, t_low: float) -> tuple[float, float, float]:
    """P(t + t_low) as a double-double, by compensated Horner, and P'(t)."""
    high, low, slope = piece["high"][table.TERMS - 1], 0.0, 0.0
    for k in range(table.TERMS - 2, -1, -1):
        slope = fma(slope, t, high)
        product = high * t
        product_lost = fma(high, t, -product)
        high, sum_lost = two_sum(product, piece["high"][k])
        low = fma(low, t, product_lost + sum_lost + piece["low"][k])
    high, low = two_sum(high, fma(slope, t_low, low))
    return high, low, slope


@jit
def _scaled(high: float, low: float, exponent: int) -> tuple[float, float]:
    """(high + low) 2^exponent, in which a nonzero part never vanishes."""
    big, small = shifted(high, exponent), shifted(low, exponent)
    if high != 0 and abs(big) < TINY:
        return math.copysign(TINY, high), 0.0
    return big, math.copysign(TINY, low) if low != 0 and abs(small) < TINY < abs(big) else small


@jit
def _beyond(value: Expansion, whole: float, part: float) -> tuple[float, bool]:
    """v / ulp(v) - (whole + part), and whether its sign is certain."""
    near, lost = two_sum(value.lead, -whole)
    near, lost_part = two_sum(near, -part)
    near, lost_low = two_sum(near, value.lead_low)
    gap = (near + value.rest) + (lost + lost_part + lost_low + value.rest_low)
    bound = table.BOUND * abs(value.rest) + 2.0**-50 * (abs(lost) + abs(lost_part) + abs(lost_low))
    return gap, abs(gap) > (bound if near == 0 else bound + _UNKNOWN)


@jit
def _constant(fmt: CompiledFormat, value: float) -> Expansion:
    exponent = fmt.emin
    if math.isinf(value):
        value = math.copysign(fmt.overflow, value)
    elif abs(value) > 0:
        exponent = max(binade(value), exponent)
    return Expansion(CONSTANT, value, 0.0, 0.0, 0.0, exponent - fmt.precision + 1, 1.0, 0)


@jit
def expand(pieces: Table, fmt: CompiledFormat, x: float, addend: float) -> Expansion:
    """The true value at x + addend, in units of its own ULP."""
    unfitted = Expansion(UNFITTED, 0.0, 0.0, 0.0, 0.0, 0, math.nan, 0)
    where = location(x, addend)
    if math.isnan(where):
        return _constant(fmt, where)
    piece = _piece_at(pieces, where)
    if piece["kind"] == CONSTANT:
        return _constant(fmt, piece["offset"])
    if piece["kind"] == UNFITTED:
        return unfitted

    # |x + addend| = (size + size_low) 2^size_exponent, with size in [1, 2).
    sign = math.copysign(1.0, where)
    total, total_low = two_sum(sign * x, sign * addend)
    halved = math.isinf(total)
    if halved:
        total, total_low = two_sum(sign * x / 2, sign * addend / 2)
    size_exponent = binade(total) if total != 0 else 0
    size, size_low = _scaled(total, total_low, -size_exponent)
    size_exponent += halved

    lead, lead_low, lead_exponent = piece["offset"], 0.0, 0
    if piece["slope"] != 0:
        slope = sign * piece["slope"]
        lead, lead_low, lead_exponent = slope * size, slope * size_low, size_exponent

    if piece["kind"] == table.NEGLIGIBLE:
        if lead == 0:
            level = _polynomial(piece, 2 * piece["start"] / abs(where) - 1, 0.0)[0]
            for _ in range(piece["power"]):
                level *= size
            scale = piece["exponent"] + piece["power"] * size_exponent
            lowest = fmt.emin - fmt.precision + 1
            return Expansion(FITTED, 0.0, 0.0, piece["sign"] * TINY, 0.0, lowest, level, scale)
        rest, rest_low, rest_exponent, growth = piece["sign"], 0.0, -3000, 0.0
    else:
        t, t_low = two_sum(total * piece["stretch"], -piece["middle"])
        t, t_low = two_sum(t, t_low + total_low * piece["stretch"])
        rest, rest_low, derivative = _polynomial(piece, t, t_low)
        growth = piece["power"] + total * piece["stretch"] * derivative / rest  # x rest' / rest
        rest_exponent = piece["exponent"] + piece["power"] * size_exponent
        for _ in range(piece["power"]):
            product = rest * size
            rest_low = fma(rest, size, -product) + (rest * size_low + rest_low * size)
            rest = product

    # The binade from a rough sum, erring upwards; at a power of two the exact sum corrects it.
    common = lead_exponent if lead != 0 else rest_exponent
    rough_rest = shifted(rest, rest_exponent - common)
    rough = lead + rough_rest
    condition = abs(((lead if piece["slope"] != 0 else 0.0) + rough_rest * growth) / rough)
    exponent = max(binade(rough * (1 + 2.0**-45)) + common, fmt.emin)
    while True:
        if exponent > fmt.emax + 1:
            return _constant(fmt, math.copysign(math.inf, rough))
        quantum = exponent - fmt.precision + 1
        a, b = _scaled(lead, lead_low, lead_exponent - quantum)
        c, d = _scaled(rest, rest_low, rest_exponent - quantum)
        value = Expansion(FITTED, a, b, c, d, quantum, condition, 0)
        floor = math.copysign(shifted(1.0, fmt.precision - 1), rough)
        if exponent == fmt.emin or abs(a + c) > abs(floor) * (1 + 2.0**-44):
            return value
        gap, certain = _beyond(value, floor, 0.0)
        if not certain:
            return unfitted
        if (gap > 0) == (floor > 0):
            return value
        exponent -= 1


@jit
def round_expansion(value: Expansion, fmt: CompiledFormat) -> tuple[float, float, bool]:
    """The rounded value r, (v - r) / ulp(v), and whether the table's bound decides them."""
    if value.kind != FITTED:
        return value.lead, 0.0, value.kind == CONSTANT
    rough = value.lead + value.rest
    whole = np.rint(rough)
    whole += np.rint(_beyond(value, whole, 0.0)[0])
    offset, certain = _beyond(value, whole, 0.0)[0], True
    if abs(offset) > 0.499:
        half = math.copysign(0.5, offset)
        gap, certain = _beyond(value, whole, half)
        if (gap > 0) == (half > 0):
            whole, offset = whole + 2 * half, gap - half
    rounded = shifted(abs(whole), value.ulp_exponent)
    if rounded > fmt.largest:
        rounded, offset = fmt.overflow, 0.0
    return math.copysign(rounded, rough), offset if abs(offset) > 4 * TINY else 0.0, certain
