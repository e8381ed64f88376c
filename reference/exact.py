"""The authority on true values: one value at a time, from mpmath.

No fixed precision can round every value, because one may lie as near to a midpoint as it likes. So
the value, moved by its error bound either way, must round to the same float and lie in the same
binade. If it does not, its lead is taken out and the precision raised. A value that is still on a
midpoint or a binade's edge at several times the digits of its inputs is exactly there, as the
square root of 4 is.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from mpmath import mp

from ulpwatch.reference import ends
from ulpwatch.reference.definition import (
    Definition,
    Lead,
    Real,
    fraction,
    magnitude,
    precision,
    real,
)
from ulpwatch.reference.ends import SplitValue
from ulpwatch.reference.formats import Floats, Format, Ordinals

ERROR_CAP = 1e300
_SPARE = 64  # bits beyond the format's, at the first try
_DECIDING = 256  # bits at the last try, with three more for each that the argument spans


class Exact(NamedTuple):
    """The true value v = lead + remainder, placed in a format."""

    lead: Fraction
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


class Call(NamedTuple):
    """definition(x + addend) times the factors. Adding -0 changes no x, not even a zero's sign."""

    definition: Definition
    x: float
    addend: float = -0.0
    factors: Sequence[float] = ()

    @property
    def argument(self) -> Real:
        with precision(64):
            return mp.fadd(self.x, self.addend, exact=True)

    @property
    def special(self) -> tuple[SplitValue, ...]:
        return ends.special(self.definition, self.argument, math.copysign(1, self.x + self.addend))


def evaluate(call: Call, fmt: Format, with_lead: bool = False) -> tuple[Exact, ...]:
    """The true value, or at a kink the two between which any is right.

    `with_lead` sets the lead apart even where the rounding does not need that.
    """
    if values := call.special:
        return tuple(_placed(fmt, _times(value, call.factors), _DECIDING)[0] for value in values)
    definition, x = call.definition, call.argument
    first = fmt.precision + _SPARE
    span = max(magnitude(x), 0) - min(x._mpf_[2], 0)
    scale = sum(math.frexp(factor)[1] for factor in call.factors)
    tries = ((first, False), (first, True), (_DECIDING + 3 * span, True))
    for bits, apart in tries[with_lead:]:
        depth = bits + max(fmt.precision - fmt.emin + scale, 0)
        lead, remainder = (
            ends.split(definition, x, bits, depth)
            if apart
            else (Lead(), definition.beyond(Lead(), x, bits, depth))
        )
        value = SplitValue(lead.at(x), remainder)
        if not (value.lead or (remainder and mp.isfinite(remainder))):
            if not apart:
                continue
            value = SplitValue(value.lead, float(remainder) or definition.zero)
        found, is_decided = _placed(fmt, _times(value, call.factors), bits)
        if is_decided:
            break
    return (found,)


def choices(y: Floats, first: Floats, second: Floats) -> Ordinals:
    """What to judge each y by at a kink: the first value (0), the second (1), or y itself (2)."""
    with np.errstate(all="ignore"):
        right = (np.fmin(first, second) <= y) & (y <= np.fmax(first, second))
        right |= np.isnan(y) & (np.isnan(first) | np.isnan(second))
        return np.where(right, 2, (y > second) == (second > first)) * (right | ~np.isnan(y))


def chosen(options: Sequence[Exact], fmt: Format, y: float | None) -> Exact:
    """The value to judge y by. At a kink, and with no y, it is the smaller slope."""
    if y is None or len(options) == 1:
        return options[0]
    choice = int(choices(*(np.array(each) for each in (y, *(o.rounded for o in options)))))
    itself = (
        SplitValue(Fraction(y), mp.zero) if y and math.isfinite(y) else SplitValue(Fraction(0), y)
    )
    return options[choice] if choice < 2 else _placed(fmt, itself, _DECIDING)[0]


def _times(value: SplitValue, factors: Sequence[float]) -> SplitValue:
    """The exact product, with IEEE 754's rules for zeros, infinities and NaNs."""
    if not factors:
        return value
    if value.is_special or not all(0 < abs(factor) < math.inf for factor in factors):
        signs = (math.copysign(1, f) if 0 < abs(f) < math.inf else f for f in factors)
        own = value.remainder if value.is_special else float(mp.sign(value.total))
        return SplitValue(Fraction(0), math.prod(signs, start=own))
    remainder = value.remainder
    for factor in factors:
        remainder = mp.fmul(remainder, factor, exact=True)
    return SplitValue(math.prod(map(Fraction, factors), start=value.lead), remainder)


def _placed(fmt: Format, value: SplitValue, bits: int) -> tuple[Exact, bool]:
    """The value in the format, and whether so many bits of its remainder decide that.

    If they do not, it is taken to lie exactly on the midpoint or the edge that is in question.
    """
    lead, remainder = value
    if value.is_special:
        rounded = math.copysign(fmt.overflow, remainder) if math.isinf(remainder) else remainder
        return Exact(lead, mp.mpf(remainder), rounded, fmt.ulp_exponent(lead), 0.0), True
    rest = fraction(remainder)
    total, error_bound = lead + rest, abs(rest) / 2 ** (bits - 8)
    exponent = fmt.ulp_exponent(total)
    halves = total / Fraction(2) ** (exponent - 1)
    nearest = round(halves)
    is_edge = abs(nearest) in (2**fmt.precision, 2 ** (fmt.precision + 1))
    is_near = abs(halves - nearest) < error_bound / Fraction(2) ** (exponent - 1)
    is_decided = not (is_near and (nearest % 2 or is_edge)) or abs(total) > 2 * Fraction(
        fmt.largest
    )
    if not is_decided:
        lead = total = nearest * Fraction(2) ** (exponent - 1)
        remainder, exponent = mp.zero, fmt.ulp_exponent(total)
    rounded = fmt.round_exact(total)
    gap = total - Fraction(rounded) if math.isfinite(rounded) else Fraction(0)
    offset = float(gap / Fraction(2) ** exponent)
    return Exact(lead, remainder, rounded, exponent, offset), is_decided


def condition(definition: Definition, x: Real, depth: int = 4000) -> Real:
    """|x f'(x) / f(x)|, or 1 where that is undefined or the value is below 2^-depth."""
    if not (x and mp.isfinite(x)):
        return mp.one
    # The steepest tail moves by x^3 times the step, and a root may be as near as x's last bit.
    step = 64 + 3 * max(magnitude(x), 0) + min(x._mpf_[3], 160)
    beside = mp.fsub(x, mp.ldexp(x, -step), exact=True)
    here, there = (definition.beyond(Lead(), each, step + 48, depth) for each in (x, beside))
    with precision(64):
        found = abs(mp.ldexp((here - there) / here, step)) if here else mp.one
    return found if mp.isfinite(found) else mp.one


def difference(definition: Definition, before: float, after: float) -> float:
    """The sign of f(after) - f(before), or 0 where that is not defined."""
    low, high = (_value_at(definition, x) for x in (before, after))
    if low is None or high is None:
        return 0.0
    with precision(128):
        change = real(high.lead - low.lead) + (high.remainder - low.remainder)
        # Where no precision tells them apart, the function is still closing in on its lead.
        if not change and magnitude(high.remainder) <= ends.HIDDEN + 1:
            change = -high.remainder * math.copysign(1, after)
    return 0.0 if mp.isnan(change) else float(mp.sign(change))


def _value_at(definition: Definition, x: float) -> SplitValue | None:
    call = Call(definition, x)
    if values := call.special:
        return values[0] if len(values) == 1 else None
    lead, remainder = ends.split(definition, call.argument, 160)
    return SplitValue(lead.at(call.argument), remainder)
