"""The fast oracle at one input: the table in double-double, then a checked rounding."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from ulpwatch.reference.compiled import binade, bits_of, fma, from_bits, jit, shifted, two_sum
from ulpwatch.reference.formats import Format
from ulpwatch.reference.table import (
    BOUND,
    CONSTANT,
    FITTED,
    NEGLIGIBLE,
    NEGLIGIBLE_BITS,
    TERMS,
    UNFITTED,
    Table,
)

HAIR = 2.0**-500
"""Stands in, with its sign, for any smaller term. It decides ties and is reported as zero."""
_UNKNOWN = 2.0 ** (60 - NEGLIGIBLE_BITS)  # in ULP: more than any term that HAIR stands in for
_LARGEST = sys.float_info.max


class Shape(NamedTuple):
    """A format as compiled code sees it."""

    precision: int
    emin: int
    emax: int
    largest: float
    overflow: float


def shape_of(fmt: Format) -> Shape:
    return Shape(fmt.precision, fmt.emin, fmt.emax, fmt.largest, fmt.overflow)


class Value(NamedTuple):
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
def location(x: float, x2: float) -> float:
    """x + x2 rounded towards zero, so that it lies in the binade of the exact sum."""
    total, lost = two_sum(x, x2)
    if math.isinf(total) and math.isfinite(x) and math.isfinite(x2):
        return math.copysign(_LARGEST, total)
    overshot = lost < 0 if total > 0 else lost > 0
    return from_bits(bits_of(total) - 1) if overshot else total


@jit
def _piece_at(table: Table, where: float) -> Any:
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
def _polynomial(piece: Any, t: float, t_low: float) -> tuple[float, float, float]:
    """P(t + t_low) as a double-double, by compensated Horner, and P'(t)."""
    high, low, slope = piece["high"][TERMS - 1], 0.0, 0.0
    for k in range(TERMS - 2, -1, -1):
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
    if high != 0 and abs(big) < HAIR:
        return math.copysign(HAIR, high), 0.0
    return big, math.copysign(HAIR, low) if low != 0 and abs(small) < HAIR < abs(big) else small


@jit
def _beyond(value: Value, whole: float, part: float) -> tuple[float, bool]:
    """v / ulp(v) - (whole + part), and whether its sign is certain."""
    near, lost = two_sum(value.lead, -whole)
    near, lost_part = two_sum(near, -part)
    near, lost_low = two_sum(near, value.lead_low)
    gap = (near + value.rest) + (lost + lost_part + lost_low + value.rest_low)
    doubt = BOUND * abs(value.rest) + 2.0**-50 * (abs(lost) + abs(lost_part) + abs(lost_low))
    return gap, abs(gap) > (doubt if near == 0 else doubt + _UNKNOWN)


@jit
def _constant(shape: Shape, value: float) -> Value:
    exponent = shape.emin
    if math.isinf(value):
        value = math.copysign(shape.overflow, value)
    elif abs(value) > 0:
        exponent = max(binade(value), exponent)
    return Value(CONSTANT, value, 0.0, 0.0, 0.0, exponent - shape.precision + 1, 1.0, 0)


@jit
def expand(table: Table, shape: Shape, x: float, x2: float) -> Value:
    """The true value at x + x2, in units of its own ULP."""
    unfitted = Value(UNFITTED, 0.0, 0.0, 0.0, 0.0, 0, math.nan, 0)
    where = location(x, x2)
    if math.isnan(where):
        return _constant(shape, where)
    piece = _piece_at(table, where)
    if piece["kind"] == CONSTANT:
        return _constant(shape, piece["offset"])
    if piece["kind"] == UNFITTED:
        return unfitted

    # |x + x2| = (size + size_low) 2^size_exponent, with size in [1, 2).
    sign = math.copysign(1.0, where)
    total, total_low = two_sum(sign * x, sign * x2)
    halved = math.isinf(total)
    if halved:
        total, total_low = two_sum(sign * x / 2, sign * x2 / 2)
    size_exponent = binade(total) if total != 0 else 0
    size, size_low = _scaled(total, total_low, -size_exponent)
    size_exponent += halved

    lead, lead_low, lead_exponent = piece["offset"], 0.0, 0
    if piece["slope"] != 0:
        slope = sign * piece["slope"]
        lead, lead_low, lead_exponent = slope * size, slope * size_low, size_exponent

    if piece["kind"] == NEGLIGIBLE:
        if lead == 0:
            level = _polynomial(piece, 2 * piece["start"] / abs(where) - 1, 0.0)[0]
            for _ in range(piece["power"]):
                level *= size
            scale = piece["exponent"] + piece["power"] * size_exponent
            lowest = shape.emin - shape.precision + 1
            return Value(FITTED, 0.0, 0.0, piece["sign"] * HAIR, 0.0, lowest, level, scale)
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
    exponent = max(binade(rough * (1 + 2.0**-45)) + common, shape.emin)
    while True:
        if exponent > shape.emax + 1:
            return _constant(shape, math.copysign(math.inf, rough))
        quantum = exponent - shape.precision + 1
        a, b = _scaled(lead, lead_low, lead_exponent - quantum)
        c, d = _scaled(rest, rest_low, rest_exponent - quantum)
        value = Value(FITTED, a, b, c, d, quantum, condition, 0)
        floor = math.copysign(shifted(1.0, shape.precision - 1), rough)
        if exponent == shape.emin or abs(a + c) > abs(floor) * (1 + 2.0**-44):
            return value
        gap, certain = _beyond(value, floor, 0.0)
        if not certain:
            return unfitted
        if (gap > 0) == (floor > 0):
            return value
        exponent -= 1


@jit
def settle(value: Value, shape: Shape) -> tuple[float, float, bool]:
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
    if rounded > shape.largest:
        rounded, offset = shape.overflow, 0.0
    return math.copysign(rounded, rough), offset if abs(offset) > 4 * HAIR else 0.0, certain
