"""What it takes to define a function, and the facts that follow from a definition."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from mpmath import mp

Real = Any  # an mpmath number; mpmath has no type annotations
Formula = Callable[[Real], Real]

CENTRE = 0.5
"""Below this magnitude a function follows its `centre` line, and from it on its asymptotes."""

_MPMATH = threading.RLock()


@contextmanager
def precision(bits: int) -> Iterator[None]:
    """Work at this precision. mpmath keeps it in a global, so threads take turns."""
    with _MPMATH, mp.workprec(bits):
        yield


class Line(NamedTuple):
    """An exact leading term: a constant, or x times a power of two."""

    offset: float = 0.0
    slope: float = 0.0


class Asymptote(NamedTuple):
    """A line that the function nears, and the function minus that line, free of cancellation."""

    line: Line
    gap: Formula


@dataclass(frozen=True, eq=False)
class Definition:
    """A function of one real number: an mpmath formula, and the little that cannot be read off it.

    The value is carried as a line plus a remainder, because erf(30) and gelu(2^-1000) differ from
    a float by far less than any working precision, and the side on which they lie decides the
    rounding and the binade.
    """

    name: str
    formula: str
    value: Formula
    limits: tuple[float, float]  # at the two ends of the domain
    centre: Line = field(default_factory=Line)
    left: Asymptote | None = None
    right: Asymptote | None = None
    domain: tuple[float, float] = (-math.inf, math.inf)
    rough_roots: tuple[float, ...] = ()  # other than 0; two digits are enough
    rough_turns: tuple[float, ...] = ()  # minima and maxima, in ascending order
    derivative: "Definition | None" = None
    tabulated: ClassVar[bool] = True  # whether the fast oracle serves it

    def line(self, x: Real) -> Line:
        asymptote = self._asymptote(x)
        return asymptote.line if asymptote else self.centre if abs(x) < CENTRE else Line()

    def remainder(self, x: Real, bits: int) -> Real:
        """The value minus `line(x)`, to about `bits` bits.

        Subtracting the centre line cancels up to three powers of a tiny x, and an exponential
        magnifies the error of up to three powers of a huge one: hence the extra precision.
        """
        with precision(bits + 3 * abs(mp.mag(x) if x else 0)):
            if asymptote := self._asymptote(x):
                return asymptote.gap(x)
            line = self.line(x)
            return self.value(x) - line.offset - line.slope * x

    def _asymptote(self, x: Real) -> Asymptote | None:
        return None if abs(x) < CENTRE else self.left if x < 0 else self.right

    @cached_property
    def roots(self) -> tuple[Real, ...]:
        return _solve(self.value, self.rough_roots)

    @cached_property
    def turns(self) -> tuple[Real, ...]:
        return _solve(lambda x: mp.diff(self.value, x), self.rough_turns)

    @cached_property
    def landmarks(self) -> tuple[Real, ...]:
        """The values at the domain's ends and the turns: between them the function is monotonic."""
        with precision(160):
            inner = (self.value(turn) for turn in self.turns)
            return (mp.mpf(self.limits[0]), *inner, mp.mpf(self.limits[1]))


def step(name: str, formula: str, value: Formula) -> Definition:
    """A function from 0 to 1, where value(x) + value(-x) = 1."""
    right = Asymptote(Line(1), lambda x: -value(-x))
    return Definition(name, formula, value, limits=(0.0, 1.0), centre=Line(0.5), right=right)


def gated(
    name: str, formula: str, gate: Formula, turn: float, slope: Formula | None = None
) -> Definition:
    """x gate(x), for a gate like a `step`. `turn` is near its minimum; `slope` its derivative."""
    derivative = slope and replace(
        step(f"{name}_grad", f"the derivative of {name}", slope),
        limits=(-0.0, 1.0),
        rough_roots=(turn,),
        rough_turns=(-1.41, 1.41),
    )
    return Definition(
        name,
        formula,
        lambda x: x * gate(x),
        limits=(-0.0, math.inf),
        centre=Line(slope=0.5),
        right=Asymptote(Line(slope=1), lambda x: -x * gate(-x)),
        rough_turns=(turn,),
        derivative=derivative,
    )


def _solve(formula: Formula, guesses: tuple[float, ...]) -> tuple[Real, ...]:
    with precision(160):
        return tuple(mp.findroot(formula, (guess, guess * 1.01)) for guess in guesses)
