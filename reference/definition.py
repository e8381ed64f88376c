"""What it takes to define a function: an mpmath formula, and the little that cannot be read off it.

A value is carried as a lead plus a remainder. erf(30) and gelu(2^-1000) differ from a float by far
less than any working precision, and the side on which they lie decides the rounding and the binade.
`ends` finds the leads. A derivative is one more definition, made from the first by differences.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from mpmath import mp

from ulpwatch.reference import cache

Real = Any  # an mpmath number; mpmath has no type annotations
Formula = Callable[[Real], Real]

DEEPEST = 3400
"""Beyond 2^±DEEPEST only a value's sign matters, even when two float64 factors multiply it."""
_FAR = 8000  # beyond 2^±8000, a fraction keeps a number's sign alone
_GUARD = 64  # bits that a formula may lose, as it does beside a root
_MPMATH = threading.RLock()


@contextmanager
def precision(bits: int) -> Iterator[None]:
    """Work at this precision or a little more, as mpmath keeps tables for each one that it meets.

    It keeps the precision in a global, so threads take turns.
    """
    with _MPMATH, mp.workprec(-(-bits // 32) * 32):
        yield


def real(value: Fraction) -> Real:
    """A fraction at the working precision."""
    return mp.fdiv(value.numerator, value.denominator)


def fraction(value: Real) -> Fraction:
    sign, significand, exponent, bits = value._mpf_
    if significand and abs(exponent + bits) > _FAR:
        significand, exponent = 1, _FAR if exponent > 0 else -_FAR
    signed = -int(significand) if sign else int(significand)
    return Fraction(signed << exponent) if exponent >= 0 else Fraction(signed, 1 << -exponent)


def magnitude(value: Real) -> int:
    """About log2 |value|, and 0 for a zero or a value that is not finite."""
    return int(mp.mag(value)) if value and mp.isfinite(value) else 0


class Lead(NamedTuple):
    """An exact polynomial that a function follows, or comes very near."""

    constant: Fraction = Fraction(0)
    linear: Fraction = Fraction(0)
    quadratic: Fraction = Fraction(0)

    def __bool__(self) -> bool:
        return any(self)

    def at(self, x: Real) -> Fraction:
        if not (self.linear or self.quadratic):
            return self.constant
        exact = fraction(x)
        return self.constant + exact * (self.linear + exact * self.quadratic)


class Asymptote(NamedTuple):
    """The lead on one side of 0, and the function minus that lead, free of cancellation."""

    lead: Lead
    gap: Formula

    @classmethod
    def of(cls, gap: Formula, constant: Fraction | int = 0, slope: int = 0) -> "Asymptote":
        return cls(Lead(Fraction(constant), Fraction(slope)), gap)


@dataclass(frozen=True, eq=False)
class Definition:
    """A function of one real number, by a formula that cancels only near 0 and near its roots.

    Where it nears a line exponentially fast, it needs an `Asymptote`.
    """

    value: Formula
    left: Asymptote | None = None
    right: Asymptote | None = None
    domain: tuple[float, float] = (-math.inf, math.inf)
    cuts: tuple[Fraction, ...] = ()  # where it may have a kink or a jump, besides 0
    zero: float = 0.0  # its value where it is exactly zero, away from x = 0
    at_minus_zero: float | None = None  # where IEEE 754 departs from the limit
    slope: Formula | None = None  # the derivative, where differences would be slow
    name: str = ""
    is_derivative: bool = False
    is_vetted: ClassVar[bool] = True  # false for a formula of which nothing is known

    @cached_property
    def key(self) -> str:
        """A key for the disk cache. It does not change when another function does."""
        return cache.value_digest(tuple(getattr(self, each.name) for each in fields(self)))

    def given(self, x: float, *others: float) -> "Definition":
        """The function of x alone at this point, for a formula that has further inputs."""
        return self

    @property
    def lenient(self) -> "Definition":
        """The same function, but NaN where its formula raises an error, for a survey."""
        return self

    def plainly(self, x: Real) -> Real | None:
        """The value at 0 or at an infinity, where the formula's own answer there is to stand."""
        return None

    @property
    def spread(self) -> int:
        """The bits by which a formula's further inputs may delay its limits."""
        return 0

    def asymptote(self, x: Real) -> Asymptote | None:
        return self.left if x < 0 else self.right

    def beyond(self, lead: Lead, x: Real, bits: int, depth: int = DEEPEST) -> Real:
        """The value minus the lead, to `bits` bits. It may be given as 0 if below 2^-depth."""
        low, high = self.domain
        if not low < x < high:
            return mp.nan
        with precision(bits + _GUARD + self._lost_bits(x)):
            if (asymptote := self.asymptote(x)) and asymptote.lead == lead:
                return asymptote.gap(x)
            if not lead:
                return self.value(x)
            # A derivative's noise grows as its step shrinks with x.
            return _difference(self.value(x), real(lead.at(x)), max(-magnitude(x), 0))

    def _lost_bits(self, x: Real) -> int:
        """A lead cancels up to five powers of a tiny x. An exponential magnifies the error of up to
        three powers of a huge one. And x itself must survive beside an end of the domain."""
        size, (low, high) = magnitude(x), self.domain
        ends = (
            magnitude(mp.fsub(x, end, prec=32)) for end in self.domain if 0 < abs(end) < math.inf
        )
        return max(3 * size, -5 * size * (low < 0 < high), 0) - min([0, *ends])

    @cached_property
    def derivative(self) -> "Definition":
        avoided = (*(Fraction(end) for end in self.domain if math.isfinite(end)), *self.cuts)

        left, right = (
            side and Asymptote(Lead(side.lead.linear), slope_of(side.gap, avoided))
            for side in (self.left, self.right)
        )
        slope = self.slope or slope_of(self.value, avoided)

        def value(x: Real) -> Real:
            side = left if x < 0 else right
            return real(side.lead.at(x)) + side.gap(x) if side else slope(x)

        return replace(
            self,
            value=value,
            left=left,
            right=right,
            zero=0.0,
            at_minus_zero=None,
            slope=None,
            name=f"{self.name}'",
            is_derivative=True,
        )


def _difference(a: Real, b: Real, lost_bits: int = 0) -> Real:
    """a - b, or 0 where that is only the noise of the working precision."""
    gap = a - b
    is_noise = mp.isfinite(gap) and abs(gap) < mp.ldexp(abs(a), 16 + lost_bits - mp.prec)
    return mp.zero if is_noise else gap


def slope_of(formula: Formula, avoided: tuple[Fraction, ...] = (), widest: int = 2**20) -> Formula:
    """The derivative, by a central difference whose step shrinks as the precision grows.

    The step is a small share of 2^widest, and of the distance to 0 and to each avoided point.
    """

    marks = [Fraction(0), *avoided]

    def slope(x: Real) -> Real:
        distances = (
            abs(mp.fmul(x, each.denominator, exact=True) - each.numerator) / each.denominator
            for each in marks
        )
        reach = min(magnitude(min(filter(None, distances), default=mp.one)), widest)
        half = mp.prec // 2 + 8
        with precision(3 * half + 16 + max(magnitude(x) - reach, 0)):
            step = mp.ldexp(1, reach - half)
            above, below = formula(x + step), formula(x - step)
            change = _difference(above, below)
            if abs(change) > mp.ldexp(abs(above) + abs(below), -half // 2):
                # So large a change is a root or a jump. The slopes beside it tell which.
                beside = _difference(formula(x + 2 * step), above)
                beside += _difference(below, formula(x - 2 * step))
                change = beside if abs(beside) < mp.ldexp(abs(change), -half // 4) else change
            return change / (2 * step)

    return slope
