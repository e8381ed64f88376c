"""The authority on true values: one value at a time, from mpmath.

No fixed precision can round every value, because one may lie as near to a midpoint as it likes. So
the precision doubles until the value, moved by its error bound either way, rounds to the same float
and lies in the same binade.
"""

import math
from fractions import Fraction
from functools import singledispatch
from typing import NamedTuple

from mpmath import mp

from ulpwatch.reference.definition import Definition, Real, precision
from ulpwatch.reference.formats import Format

ERROR_CAP = 1e300
_PRECISIONS = (96, 192, 384, 768, 1536, 3072, 6144)
_FAR = 5000  # beyond 2^±5000 only a remainder's sign matters, even beside a sum of two float64s


class Exact(NamedTuple):
    """The true value v = lead + remainder, placed in a format."""

    lead: Real
    remainder: Real
    rounded: float
    ulp_exponent: int
    offset: float  # (v - rounded) / ulp(v)

    def error(self, y: float) -> float | None:
        """(y - v) / ulp(v), where y and the rounded value are finite."""
        if not (math.isfinite(y) and math.isfinite(self.rounded)):
            return None
        steps = (Fraction(y) - Fraction(self.rounded)) / Fraction(2) ** self.ulp_exponent
        cap = Fraction(ERROR_CAP)
        return float(min(max(steps - Fraction(self.offset), -cap), cap))


def fraction(value: Real) -> Fraction:
    sign, significand, exponent, bits = value._mpf_
    if significand and abs(exponent + bits) > _FAR:
        significand, exponent = 1, _FAR if exponent > 0 else -_FAR
    return (-1 if sign else 1) * int(significand) * Fraction(2) ** int(exponent)


@singledispatch
def evaluate(definition: Definition, fmt: Format, x: float, addend: float = -0.0) -> Exact:
    """The value at the exact sum x + addend. The default changes no x, not even a zero's sign."""
    with precision(53):
        total = mp.fadd(x, addend, exact=True)
        known = constant_at(definition, total, math.copysign(1, x + addend))
        if known is not None:
            return constant(fmt, known)
        line = definition.line(total)
        lead = mp.fadd(line.offset, mp.fmul(line.slope, total, exact=True), exact=True)
    base = fraction(lead)
    coarse = fraction(definition.remainder(total, _PRECISIONS[0] // 2 + 16))
    for bits in _PRECISIONS:
        remainder = definition.remainder(total, bits)
        fine = fraction(remainder)
        # The change from the last precision bounds that one's error, and so this one's amply.
        error_bound = abs(fine - coarse) + abs(fine) / 2 ** (bits - 8)
        below, above = (_place(fmt, base + fine + shift) for shift in (-error_bound, error_bound))
        if below == above and error_bound <= Fraction(2) ** (below[1] - 30):
            break
        coarse = fine
    return placed(fmt, lead, remainder)


def placed(fmt: Format, lead: Real, remainder: Real) -> Exact:
    value = fraction(lead) + fraction(remainder)
    rounded, exponent = fmt.round_exact(value), fmt.ulp_exponent(value)
    gap = value - Fraction(rounded) if math.isfinite(rounded) else Fraction(0)
    return Exact(lead, remainder, rounded, exponent, float(gap / Fraction(2) ** exponent))


def constant_at(definition: Definition, x: Real, sign: float) -> float | None:
    """The value where it is a float by definition: at and beyond the domain's ends, and at 0."""
    low, high = definition.domain
    if not low < x < high:
        return definition.limits[0] if x == low else definition.limits[1] if x == high else math.nan
    if x != 0 or definition.remainder(mp.zero, 64) != 0:
        return None
    with precision(64):  # mpmath has no -0: a zero takes the sign of the values beside it
        beside = definition.value(mp.ldexp(sign, -40))
    return float(definition.centre.offset) or math.copysign(0, beside)


@singledispatch
def condition(definition: Definition, fmt: Format, x: float, addend: float = -0.0) -> Real:
    """|x f'(x) / f(x)| at a finite point of the domain, closely enough for this format."""
    with precision(53):
        total = mp.fadd(x, addend, exact=True)
    bits = 256 + 4 * abs(mp.mag(total))  # the steepest tail moves by x^3 times the nudge
    with precision(2 * bits):
        line, nudge = definition.line(total), mp.ldexp(1, -bits)
        here, beside = (definition.remainder(total * (1 + k * nudge), 2 * bits) for k in (0, 1))
        value = line.offset + line.slope * total + here
        return abs((line.slope * total + (beside - here) / nudge) / value) if value else mp.one


def _place(fmt: Format, value: Fraction) -> tuple[str, int]:
    return fmt.round_exact(value).hex(), fmt.ulp_exponent(value)


def constant(fmt: Format, value: float) -> Exact:
    finite = math.isfinite(value)
    rounded = math.copysign(fmt.overflow, value) if math.isinf(value) else value
    exponent = fmt.ulp_exponent(Fraction(value) if finite else Fraction(0))
    return Exact(mp.mpf(value), mp.zero, rounded, exponent, 0.0)
