"""A function's roots, turns and range, read from the values that its table was fitted to."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from mpmath import mp

from ulpwatch.reference import ends, exact
from ulpwatch.reference.definition import Definition, Lead, Real, fraction, real
from ulpwatch.reference.ends import SplitValue
from ulpwatch.reference.tables.builder import Piece
from ulpwatch.reference.tables.pieces import UNFITTED

_NARROW = 2.0**-40  # relative width of a gap at a mark


class Shape(NamedTuple):
    is_complete: bool  # the table covers all but a few inputs
    cuts: list[float]  # ascending
    directions: list[float]  # below each cut and above the last: 1, -1, 0, or NaN if unknown
    roots: list[float]  # other than 0
    turns: list[float]
    limits: tuple[float, float]  # at the ends of the domain
    range: tuple[Fraction | float, Fraction | float]


class _Seen(NamedTuple):
    x: Real
    value: SplitValue
    is_in_gap: bool = False  # nothing is known from the point before up to this one


def survey(definition: Definition, rows: dict[int, list[Piece]]) -> Shape:
    seen = [*_side(rows[-1], -1)[::-1], *_side(rows[1], 1)]
    steps = [_direction(a, b) for a, b in pairwise(seen)]
    cuts, directions, turns = [-math.inf], [0.0, steps[0]], []
    for k, (before, after) in enumerate(pairwise(steps), 1):
        if str(before) != str(after):
            a, b, c = (each.x for each in seen[k - 1 : k + 2])
            if before * after < 0 and a * c > 0 and min(b - a, c - b) > abs(b) * _NARROW:
                turns.append(b := _turn(definition, a, c, before))
            cuts.append(max(float(b), cuts[-1]))
            directions.append(after)
    roots = [
        _crossing(lambda x: definition.beyond(Lead(), x, 64), a.x, b.x)
        for a, b in pairwise(seen)
        if a.value.total * b.value.total < 0 < a.x * b.x and not (a.is_in_gap and b.is_in_gap)
    ]
    marks = (*definition.domain, -0.0, 0.0, *map(float, definition.cuts))
    values = [each.value for each in seen]
    values += [value for x in marks for value in exact.Call(definition, x).special]
    peaks = () if definition.is_derivative else map(real, definition.cuts)
    values += [_value(definition, x) for x in (*turns, *peaks)]
    low, high = (float(exact.Call(definition, x).special[0]) for x in definition.domain)
    is_complete = not any(each.is_in_gap for each in seen)
    numbers = [_number(value) for value in values if not mp.isnan(value.remainder)]
    is_bounded = is_complete and numbers and not _has_no_limit(definition, seen, low, high)
    return Shape(
        is_complete,
        [*cuts, math.inf],
        [*directions, 0.0],
        list(map(float, roots)),
        list(map(float, turns)),
        (low, high),
        (min(numbers), max(numbers)) if is_bounded else (-math.inf, math.inf),
    )


def _has_no_limit(definition: Definition, seen: Sequence[_Seen], low: float, high: float) -> bool:
    """Whether it has values far out and no limit, or a pole that no definition told us of."""
    outer = zip((seen[0], seen[-1]), (low, high), strict=True)
    if any(math.isnan(limit) and not mp.isnan(each.value.remainder) for each, limit in outer):
        return True
    return not definition.is_vetted and any(
        0 < b.x - a.x < abs(a.x) * _NARROW and abs(a.value.total) > 2**24 and abs(a.x) < 2**16
        for a, b in pairwise(seen)
    )


def _side(row: Sequence[Piece], side: int) -> list[_Seen]:
    found = []
    for piece, following in pairwise(row):
        found += [
            _Seen(side * each.size, SplitValue(each.base, each.remainder)) for each in piece.seen
        ]
        end = min(following.start, 2.0**1023)
        if (
            piece.kind == UNFITTED
            and piece.start
            and end > piece.start * (1 + _NARROW) + 2.0**-1070
        ):
            unknown = SplitValue(Fraction(0), mp.nan)
            found += [_Seen(side * mp.mpf(x), unknown, True) for x in (piece.start, end)]
    found.sort(key=lambda each: abs(each.x))
    return [b for a, b in pairwise([None, *found]) if b and (not a or a.x != b.x or b.is_in_gap)]


def _direction(a: _Seen, b: _Seen) -> float:
    if a.is_in_gap or b.is_in_gap:
        return math.nan
    change = real(b.value.lead - a.value.lead) + (b.value.remainder - a.value.remainder)
    if not change and 0 < abs(b.value.remainder) <= mp.ldexp(1, ends.HIDDEN):
        return float(-mp.sign(b.value.remainder * b.x))  # still closing in on its lead
    noise = mp.ldexp(max(abs(a.value.remainder), abs(b.value.remainder)), -90)
    return float(mp.sign(change)) if abs(change) > noise or mp.isinf(change) else 0.0


def _value(definition: Definition, x: Real) -> SplitValue:
    lead, remainder = ends.split(definition, x, 128)
    return SplitValue(lead.at(x), remainder)


def _number(value: SplitValue) -> Fraction | float:
    if value.is_special or mp.isinf(value.remainder):
        return float(value.remainder)
    return value.lead + fraction(value.remainder)


def _turn(definition: Definition, low: Real, high: Real, before: float) -> Real:
    def rise(x: Real) -> Real:
        step = mp.ldexp(abs(x), -72)
        a, b = (definition.beyond(Lead(), x + each, 176) for each in (-step, step))
        return (b - a) or -before

    return _crossing(rise, low, high)


def _crossing(formula: Callable[[Real], Real], low: Real, high: Real) -> Real:
    """Where the sign changes, closely enough to round that to a float."""
    first = mp.sign(formula(low))
    while high - low > mp.ldexp(abs(low), -68):
        middle = (low + high) / 2
        low, high = (middle, high) if mp.sign(formula(middle)) == first else (low, middle)
    return high
