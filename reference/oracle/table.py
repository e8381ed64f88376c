"""The fast oracle's table: a function's remainder as polynomials, fitted to its mpmath definition.

A table has a row for each sign of x, and each row is a list of pieces in ascending order of |x|.
Pieces narrow until they fit, so they crowd towards roots and poles without being told of them.
"""

import io
import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from mpmath import mp
from numpy.typing import NDArray

from ulpwatch.reference import cache as disk
from ulpwatch.reference import exact
from ulpwatch.reference.definition import Definition, Formula, Real, precision
from ulpwatch.reference.formats import FORMATS

_FLOAT64 = FORMATS["float64"]
TERMS = 22
BOUND = 2.0**-74
"""Relative error of a fitted remainder. The fit stops when its last two Chebyshev terms are below
a quarter of this; the terms left out, and double-double evaluation, add far less."""

FITTED, CONSTANT, NEGLIGIBLE, UNFITTED = range(4)
PIECE = np.dtype(
    [
        ("start", "f8"),  # least |x| of the piece; NaN pads the shorter row
        ("kind", "i8"),
        ("offset", "f8"),  # the leading line; for CONSTANT, the value
        ("slope", "f8"),
        ("stretch", "f8"),  # t = |x| stretch - middle runs over [-1, 1]
        ("middle", "f8"),
        ("power", "i8"),  # remainder = |x|^power 2^exponent P(t)
        ("exponent", "i8"),
        ("sign", "f8"),  # of a NEGLIGIBLE remainder; its P gives the condition number instead
        ("high", "f8", TERMS),  # coefficients of P, as double-doubles
        ("low", "f8", TERMS),
    ]
)
Table = NDArray[np.void]

NEGLIGIBLE_BITS = 400
"""A remainder this far below its line is kept as a sign. It is less than the ratio of any two
float32 values, so only float64 sums ever need more."""
_UNDERFLOW = -1200  # with no line, a remainder below 2^this is nothing in any format
_FIRST = 2.0**-4  # one piece, with the remainder's leading power of x taken out, ends here
_LAST = 2.0**12  # a remainder that still matters here is left to mpmath
_NARROWEST = 2.0**-49  # relative width at which a piece around a root or pole is left to mpmath
_RECIPE = ("value", "limits", "centre", "left", "right", "domain")  # all that a table is made from
_FIXED = 192  # fraction bits of the integer arithmetic that turns values into coefficients


@cache
def load(definition: Definition) -> Table:
    """The table, from the disk cache. Its key does not change when another function does."""

    def make() -> bytes:
        buffer = io.BytesIO()
        np.save(buffer, build(definition))
        return buffer.getvalue()

    recipe = tuple(getattr(definition, name) for name in _RECIPE)
    key = disk.digest(disk.module_digest(__name__), disk.value_digest(recipe))
    table: Table = np.load(io.BytesIO(disk.cached_bytes(f"table-{definition.name}-{key}", make)))
    return table


def build(definition: Definition) -> Table:
    with precision(_FIXED):
        rows = [list(_pieces(definition, sign)) for sign in (1, -1)]
    table = np.zeros((2, max(map(len, rows))), PIECE)
    table["start"] = math.nan
    for side, row in enumerate(rows):
        for index, piece in enumerate(row):
            for name, value in piece.items():
                table[name][side, index] = value
    return table


def _pieces(definition: Definition, sign: int) -> Iterator[dict[str, Any]]:
    def remainder(size: Real) -> Real:
        return definition.remainder(sign * mp.mpf(size), 170)

    def piece(start: float, kind: int, **fields: Any) -> dict[str, Any]:
        return {"start": start, "kind": kind, **definition.line(sign * start)._asdict(), **fields}

    at_zero = exact.constant_at(definition, mp.zero, sign)
    if at_zero is not None:
        yield piece(0.0, CONSTANT, offset=at_zero)
    power = _order(remainder(2.0**-40), remainder(2.0**-41))
    fields, spare = _fit(lambda size: remainder(size) / size**power, 0.0, _FIRST)
    start = 0.0 if at_zero is None else math.ulp(0.0)
    yield piece(start, FITTED if spare >= 0 else UNFITTED, power=power, **fields)

    end = sign * definition.domain[sign > 0]
    start = width = _FIRST
    while start < end:
        line, here = definition.line(sign * start), remainder(start)
        lead = abs(line.offset + line.slope * sign * start)
        if here and abs(here) < (mp.ldexp(lead, -NEGLIGIBLE_BITS) or mp.ldexp(1, _UNDERFLOW)):
            tail = {} if lead else _tail_condition(definition, sign * start)
            yield piece(start, NEGLIGIBLE, sign=float(mp.sign(here)), **tail)
            break
        if start >= _LAST or (here and mp.mag(here) > -_UNDERFLOW):
            yield piece(start, UNFITTED)
            break
        fields, spare = _fit(remainder, start, width) if start + width < end else ({}, -1)
        if spare < 0 and width > start * _NARROWEST:
            width /= 2
            continue
        yield piece(start, FITTED if spare >= 0 else UNFITTED, **fields)
        start += width
        # Doubling costs about a bit a term. Aligned pieces never straddle a binade or CENTRE.
        if spare >= TERMS - 2 and start % (2 * width) == 0:
            width *= 2

    yield piece(end, CONSTANT, offset=definition.limits[sign > 0])
    if math.isfinite(end):
        yield piece(math.nextafter(end, math.inf), CONSTANT, offset=math.nan)


def _order(at_double: Real, at_single: Real) -> int:
    """The power k with which a function behaves as x^k, from its values at 2x and at x."""
    return round(mp.log(abs(at_double / at_single), 2)) if at_single else 0


def _tail_condition(definition: Definition, edge: float) -> dict[str, Any]:
    """The condition number past `edge`, as |x|^power 2^exponent P(2 edge / x - 1).

    The value has underflowed there, but a subject's error still has to be scaled.
    """
    far = (exact.condition(definition, _FLOAT64, edge * times) for times in (2.0**31, 2.0**30))
    power = _order(*far)

    def level(ratio: Real) -> Real:
        x = float(edge / ratio)
        return exact.condition(definition, _FLOAT64, x) / mp.mpf(abs(x)) ** power

    return {"power": power, **_fit(level, 0.0, 1.0)[0]}


def _fit(formula: Formula, start: float, width: float) -> tuple[dict[str, Any], int]:
    """Interpolate at Chebyshev nodes. Gives the piece's fields and the bits to spare."""
    nodes, to_chebyshev, to_powers = _interpolation()
    values = [formula(start + width * (1 + node) / 2) for node in nodes]
    if not all(value and mp.isfinite(value) for value in values):
        return {}, -1
    exponent = max(map(mp.mag, values))
    fixed = np.array([int(mp.ldexp(value, _FIXED - exponent)) for value in values], object)
    chebyshev = to_chebyshev @ fixed >> _FIXED
    powers = to_powers @ chebyshev
    ends = (sum(powers), sum(powers[::2]) - sum(powers[1::2]))
    least, most = min(*fixed, *ends), max(*fixed, *ends)
    floor = max(least, -most)  # the least magnitude; negative where the sign changes
    if floor < 2 ** (_FIXED - 8):  # evaluation error is relative to the largest value
        return {}, -1
    dropped = abs(chebyshev[-1]) + abs(chebyshev[-2]) + 1
    high = [float(term) for term in powers]
    return {
        "stretch": 2 / width,
        "middle": 2 * start / width + 1,
        "exponent": exponent,
        "high": np.ldexp(high, -_FIXED),
        "low": np.ldexp([float(a - int(b)) for a, b in zip(powers, high, strict=True)], -_FIXED),
    }, math.floor(math.log2(floor * BOUND / 4 / dropped))


@cache
def _interpolation() -> tuple[list[Real], NDArray[Any], NDArray[Any]]:
    """The nodes, and integer matrices from values to Chebyshev terms and on to powers of t."""
    angles = [mp.pi * (2 * j + 1) / (2 * TERMS) for j in range(TERMS)]
    to_chebyshev = [
        [int(mp.ldexp(mp.cos(k * angle) * (2 if k else 1) / TERMS, _FIXED)) for angle in angles]
        for k in range(TERMS)
    ]
    to_powers = np.zeros((TERMS, TERMS), object)
    for k in range(TERMS):
        to_powers[: k + 1, k] = list(map(int, np.polynomial.chebyshev.cheb2poly([0] * k + [1])))
    return [mp.cos(angle) for angle in angles], np.array(to_chebyshev, object), to_powers
