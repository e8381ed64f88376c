"""A user's mpmath formula as a definition.

Nothing is known of the formula, and it may cancel. So each value is worked out at a precision that
survives that, and confirmed at a higher one.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

from mpmath import mp

from ulpwatch.reference.definition import (
    DEEPEST,
    Definition,
    Formula,
    Lead,
    Real,
    magnitude,
    precision,
    real,
    slope_of,
)
from ulpwatch.reference.errors import FormulaError, UsageError

MOST_BITS = 2**15
_GUARD = 48  # bits beyond the last place
_LONG = 320  # bits. A longer x lies very near some point, which a difference must not step over.
_BELOW_LEAD = 900  # bits: how far a remainder is followed, at the most


@dataclass(frozen=True, eq=False)
class UserDefinition(Definition):
    """Its `value` takes x and then the formula's other inputs, which `others` holds."""

    others: tuple[float, ...] = ()
    digest: str = ""  # of all that the formula depends on
    is_lenient: bool = False
    is_vetted = False

    @cached_property
    def key(self) -> str:
        return "" if self.others else f"{self.digest} {self.is_lenient}"

    @cached_property
    def derivative(self) -> "UserDefinition":
        formula: Callable[..., Real] = self.value

        def slope(x: Real, *others: Real) -> Real:
            return slope_of(lambda at: formula(at, *others), widest=0)(x)

        return replace(self, value=slope, digest=f"{self.digest}'", is_derivative=True)

    @cached_property
    def lenient(self) -> Definition:
        return self if self.is_lenient else replace(self, is_lenient=True)

    def given(self, x: float, *others: float) -> Definition:
        """Where another input is a zero, a zero result takes the sign of the values beside it."""
        zero = 0.0
        if 0 in others:
            near, *beside = (each or math.copysign(2.0**-64, each) for each in (x, *others))
            at = mp.mpf(min(max(near, -(2.0**64)), 2.0**64))
            zero = -0.0 if self.given(x, *beside).lenient.beyond(Lead(), at, 32, 64) < 0 else 0.0
        return _given(self, *(each.hex() for each in (zero, *others))) if others else self

    @cached_property
    def _formula(self) -> Formula:
        """The formula of x alone, held where a tail passes 2^±2^64, as mpmath stalls there."""
        whole: Callable[..., Real] = self.value
        others = list(map(mp.mpf, self.others))

        def formula(x: Real) -> Real:
            return whole(x, *others)

        low, high = (-math.inf, math.inf) if others else (_horizon(formula, s) for s in (-1, 1))
        return lambda x: formula(mp.mpf(low) if x < low else mp.mpf(high) if x > high else x)

    def plainly(self, x: Real) -> Real | None:
        """A NaN there gives way to the limit, unless another input is a zero or is not finite."""
        whole: Callable[..., Real] = self.value
        is_regular = all(0 < abs(each) < math.inf or not (x or each) for each in self.others)
        if is_regular and not x:
            return None
        with precision(512 + self.spread), suppress(FormulaError):
            found = whole(x, *map(mp.mpf, self.others))
            return None if found == 0 or (is_regular and mp.isnan(found)) else found
        return None

    @property
    def spread(self) -> int:
        return 2 * sum(abs(math.frexp(each)[1]) for each in self.others)

    def beyond(self, lead: Lead, x: Real, bits: int, depth: int = DEEPEST) -> Real:
        try:
            return self._confirmed(lead, x, bits, depth)
        except FormulaError:
            if self.is_lenient:
                return mp.nan
            raise

    def _confirmed(self, lead: Lead, x: Real, bits: int, depth: int) -> Real:
        sizes = [magnitude(x), *(math.frexp(each)[1] for each in self.others)]
        cancelled = _GUARD + 3 * sum(map(abs, sizes))  # powers of an input may cancel
        if (digits := x._mpf_[3]) > _LONG:
            cancelled += 2 * digits
        base = lead.at(x)
        floor = min(4 * sizes[0], 0) - depth
        if base:
            top = magnitude(real(base))
            floor = top - 3 * abs(sizes[0]) - max(min(depth, _BELOW_LEAD), 2 * bits)
            cancelled += max(top, 0)
        working, before = bits + cancelled, None
        while working <= MOST_BITS:
            with precision(working):
                found = self._formula(x) - real(base)
                if not mp.isfinite(found):
                    if str(found) == str(before):
                        return found
                    before, working = found, 2 * working
                    continue
                is_seen = found and magnitude(found) > floor
                needed = cancelled + max(bits - magnitude(found) if is_seen else -floor, bits)
                agrees = before is not None and abs(found - before) <= mp.ldexp(abs(found), -bits)
                if working >= needed and before is not None and (agrees or not is_seen):
                    return found if agrees else mp.zero
            before, working = found, max(working + 64, min(needed, 3 * working))
            working += working // 2 * (working > needed + 128)
        raise FormulaError(
            f"{self.name} does not settle at x = {mp.nstr(x, 9)}, even with {MOST_BITS} bits."
        )


@lru_cache(maxsize=4096)
def _given(definition: UserDefinition, *spelt: str) -> Definition:
    zero, *others = map(float.fromhex, spelt)
    return replace(definition, others=tuple(others), zero=zero, cuts=())


def checked(name: str, formula: Callable[..., Any]) -> Callable[..., Real]:
    """The formula as a real function, which is NaN outside its domain."""
    return partial(_checked, name, formula)


def _checked(name: str, formula: Callable[..., Any], *inputs: Real) -> Real:
    try:
        y = formula(*inputs)
    except (ZeroDivisionError, ValueError):
        return mp.nan
    except Exception as error:
        if not all(map(mp.isfinite, inputs)):
            return mp.nan
        cause = f"{type(error).__name__} at x = {mp.nstr(inputs[0], 9)}: {error}"
        advice = " Keep it from that input, or narrow the range."
        hint = advice if isinstance(error, ArithmeticError) else ""
        raise FormulaError(f"{name} raised {cause}.{hint}") from error
    # A short float is a constant of the formula. A long one was worked out in 53 bits.
    short = isinstance(y, float) and (
        not math.isfinite(y) or y.hex().partition("p")[0].endswith("00000000")
    )
    if not (short or isinstance(y, int) or hasattr(y, "_mpf_") or hasattr(y, "_mpc_")):
        raise UsageError(f"{name} returned a {type(y).__name__}. It must compute with mpmath.")
    return mp.nan if mp.im(y) else mp.mpf(mp.re(y))


def _horizon(formula: Formula, sign: int) -> float:
    with precision(512), suppress(FormulaError):
        for x in (math.ldexp(sign, k) for k in range(2, 100)):
            if (y := formula(mp.mpf(x))) and mp.isfinite(y) and abs(mp.mag(y)) > 2**64:
                return x
    return sign * math.inf
