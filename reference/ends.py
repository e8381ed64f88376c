"""How a function behaves at zero, at infinity and at the ends of its domain and of its pieces.

A formula often gives NaN at such a point, so we look at it from ever closer by. That shows the
limit, and the lead: the exact polynomial that the function follows there, if it has one.
"""

import math
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from mpmath import mp

from ulpwatch.reference import cache
from ulpwatch.reference.definition import (
    DEEPEST,
    Definition,
    Lead,
    Real,
    fraction,
    magnitude,
    precision,
    real,
)

HIDDEN = -(10**6)  # the exponent that stands for a remainder too small to find
_STEPS = (64, 192, 576)  # a point is approached from 2^-64 away, then 2^-192, and so on
_BITS = 256


class SplitValue(NamedTuple):
    """lead + remainder. A zero, an infinity or a NaN is a float in place of the remainder."""

    lead: Fraction
    remainder: Real

    @property
    def is_special(self) -> bool:
        return isinstance(self.remainder, float)

    @property
    def total(self) -> Real:
        with precision(_BITS):
            return real(self.lead) + self.remainder

    def __float__(self) -> float:
        return self.remainder if self.is_special else float(self.total)


def rational(value: Real) -> Fraction | None:
    """The short fraction that a number of 200 good bits is, if it is one."""
    if not mp.isfinite(value) or abs(magnitude(value)) > 1000:
        return None
    unit = Fraction(2) ** magnitude(value)
    digits = fraction(value) / unit
    near = digits.limit_denominator(2**64)
    return near * unit if abs(near - digits) < 2.0**-170 else None


def split(definition: Definition, x: Real, bits: int, depth: int = DEEPEST) -> tuple[Lead, Real]:
    """The lead that the function is nearest to at x, if it is near one, and the remainder."""
    side, rough = -1 if x < 0 else 1, definition.beyond(Lead(), x, bits, depth)
    lead, remainder = Lead(), rough
    if rough and mp.isfinite(rough):
        with precision(bits):
            leads = filter(None, (_tail(definition, side), _centre(definition, side)))
            misses = {each: abs(real(each.at(x)) / rough - 1) for each in leads}
        if near := [each for each, miss in misses.items() if miss < 0.5]:
            lead = min(near, key=lambda each: max(misses[each], 2.0**-64))
            remainder = definition.beyond(lead, x, bits, depth)
    return lead, remainder or hidden(definition, lead, x)


def hidden(definition: Definition, lead: Lead, x: Real) -> Real:
    """A tiny remainder of the right sign, where a formula's tail seems to equal its lead."""
    side = -1 if x < 0 else 1
    if definition.is_vetted or lead != _tail(definition, side):
        return mp.zero
    start, sign = _last_seen(definition, side)
    return mp.ldexp(sign * (abs(x) > start), HIDDEN)


@lru_cache(maxsize=4096)
def special(definition: Definition, x: Real, sign: float) -> tuple[SplitValue, ...]:
    """The value where the formula does not give it, or else nothing. A kink has two values.

    `sign` is that of x, which mpmath does not keep for a zero.
    """
    (low, high), side = definition.domain, int(sign)
    if not low <= x <= high:
        return (SplitValue(Fraction(0), math.nan),)
    if x == 0 and side < 0 and definition.at_minus_zero is not None:
        return (SplitValue(Fraction(0), definition.at_minus_zero),)
    if (x == 0 or mp.isinf(x)) and (there := definition.plainly(x)) is not None:
        return (_value(there),)
    if x in (low, high):
        return (limit(definition, float(x), 1 if x == low else -1),)
    is_cut = x == 0 or fraction(x) in definition.cuts
    if definition.is_derivative and (is_cut or _may_be_kink(definition, x)):
        sides = [limit(definition, float(x), each) for each in (side, -side)]
        a, b = (each.total for each in sides)
        is_kink = mp.isfinite(a - b) and abs(a - b) > mp.ldexp(abs(a), -128)
        if is_kink:
            return tuple(sorted(sides, key=lambda each: abs(each.total)))
        return (sides[int(mp.isnan(a))],)
    if x != 0:
        return ()
    if (there := definition.beyond(Lead(), x, _BITS)) and not mp.isnan(there):
        return (_value(there),)
    beside = limit(definition, 0.0, side)
    beside = limit(definition, 0.0, -side) if mp.isnan(beside.total) else beside
    return (SplitValue(Fraction(0), math.copysign(0, float(beside))) if there == 0 else beside,)


def _may_be_kink(definition: Definition, x: Real) -> bool:
    """Whether a user's derivative jumps at this float."""
    if definition.is_vetted or float(x) != x:
        return False
    beside = (mp.fadd(x, mp.ldexp(side * min(abs(x), 1), -100), exact=True) for side in (1, -1))
    a, b = (definition.beyond(Lead(), each, 64, 200) for each in beside)
    return bool(mp.isnan(a) != mp.isnan(b) or abs(a - b) > mp.ldexp(abs(a), -40))


def _value(number: Real) -> SplitValue:
    if not mp.isfinite(number):
        return SplitValue(Fraction(0), float(number))
    exact = rational(number)
    return SplitValue(Fraction(0), number) if exact is None else SplitValue(exact, mp.zero)


def _points(end: float, side: int, more: int = 0) -> list[Real]:
    """Points that near `end` from above if `side` is 1, and from below if it is -1."""
    if math.isinf(end):
        return [mp.ldexp(-side, k + more) for k in _STEPS]
    reach = min(magnitude(end), 0) - more
    return [mp.fadd(end, mp.ldexp(side, reach - k), exact=True) for k in _STEPS]


@lru_cache(maxsize=4096)
@cache.on_disk
def limit(definition: Definition, end: float, side: int) -> SplitValue:
    """The limit at `end` from one side, or NaN if there is none. A zero has the values' sign."""
    points = _points(end, side, definition.spread)
    a, b, c = (definition.lenient.beyond(Lead(), x, _BITS) for x in points)
    with precision(_BITS):
        if c == 0:
            sign = hidden(definition, Lead(), points[-1]) if math.isinf(end) else 0
            return SplitValue(
                Fraction(0), math.copysign(0, mp.sign(sign)) if sign else definition.zero
            )
        if mp.isinf(c) or abs(magnitude(c)) > DEEPEST:
            ratio = 2 if abs(c) > 1 else 0
        elif abs(c - b) <= mp.ldexp(abs(c), -60):
            return _value(c)
        else:
            ratios = (c / b, b / a) if a and b else (mp.nan, mp.nan)
            ratio = min(ratios) if min(ratios) > 1 else max(map(abs, ratios))
            ratio = mp.nan if ratio > 1 > min(ratios) else ratio
        size = math.inf if ratio > 1.1 else 0.0 if ratio < 0.9 else math.nan
        return SplitValue(Fraction(0), -size if c < 0 else size)


@lru_cache(maxsize=4096)
@cache.on_disk
def _centre(definition: Definition, side: int) -> Lead:
    return _next_term(definition, Lead(), _points(0.0, side)[1:])


@lru_cache(maxsize=4096)
@cache.on_disk
def _tail(definition: Definition, side: int) -> Lead:
    if asymptote := definition.asymptote(side):
        return asymptote.lead
    lead, points = Lead(), _points(side * math.inf, -side)[1:]
    while (longer := _next_term(definition, lead, points)) != lead:
        lead = longer
    return lead


def _next_term(definition: Definition, lead: Lead, points: list[Real]) -> Lead:
    """The lead with one more term, if the remainder follows one at both of these far points."""
    near, far = (definition.lenient.beyond(lead, x, _BITS, 400) for x in points)
    with precision(_BITS):
        for power, name in enumerate(Lead._fields):
            factor = far / points[1] ** power
            if lead[power] or not abs(near / points[0] ** power - factor) < abs(factor) / 2**60:
                continue
            if (exact := rational(factor)) is not None:
                return lead._replace(**{name: exact})
    return lead


@lru_cache(maxsize=4096)
@cache.on_disk
def _last_seen(definition: Definition, side: int) -> tuple[Real, int]:
    """An |x| at which a tail's remainder is tiny but still shows, and its sign there.

    Towards a corner, as in ReLU, the remainder never gets so small, and the sign is 0.
    """
    lead, near, far = _tail(definition, side), mp.ldexp(1, -64), mp.ldexp(1, 64)
    for _ in range(32):
        with precision(64):
            x = mp.sqrt(near * far)
        seen = definition.lenient.beyond(lead, side * x, 32, 600)
        near, far = (x, far) if seen and mp.isfinite(seen) else (near, x)
        if near == x and magnitude(seen) < -300:
            return x, int(mp.sign(seen))
    return far, 0
