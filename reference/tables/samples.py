"""A function's values on one side of zero, as the table builder asks for them."""

import math
from fractions import Fraction
from typing import NamedTuple

from mpmath import mp

from ulpwatch.reference import ends
from ulpwatch.reference.definition import DEEPEST, Definition, Lead, Real, magnitude, real
from ulpwatch.reference.tables import pieces

BITS = 104  # of a value
MARGIN = 400  # bits by which a fit may run on into the range where only a sign matters
MODERATE = 2.0**40
"""A lead has several terms only for |x| within this factor of 1, so that two floats hold it."""
_DEPTH = DEEPEST + MARGIN + 64


class Sample(NamedTuple):
    size: Real  # |x|
    lead: Lead  # in x
    base: Fraction  # the lead's value
    remainder: Real

    @property
    def total(self) -> Real:
        return real(self.base) + self.remainder

    @property
    def sign(self) -> str:
        """That of the value, as text, so that NaNs are equal."""
        return str(mp.sign(self.total))

    @property
    def depth(self) -> float:
        """How many bits the remainder is below the lead's least term, or else away from 1."""
        if not self.remainder:
            return math.inf
        if not self.lead:
            return abs(magnitude(self.remainder))
        terms = (real(term) * self.size**k for k, term in enumerate(self.lead) if term)
        return min(map(magnitude, terms)) - magnitude(self.remainder)

    @property
    def excess(self) -> float:
        """How many bits the remainder is past the size at which only its sign matters."""
        return self.depth - (pieces.NEGLIGIBLE_BITS if self.lead else DEEPEST)

    @property
    def kind(self) -> int:
        if not (mp.isfinite(self.remainder) and (self.lead or self.remainder)):
            return pieces.SPECIAL
        if self.excess <= 0:
            return pieces.FITTED
        if not self.remainder:
            return pieces.EXACT
        return pieces.NEGLIGIBLE if self.lead or abs(self.remainder) < 1 else pieces.OVERFLOWING

    @property
    def state(self) -> tuple[int, Lead, str]:
        """Samples in one state can share a piece that needs no fit."""
        return self.kind, self.lead, str(mp.sign(self.remainder))


def has_several_terms(lead: Lead) -> bool:
    return sum(map(bool, lead)) > 1


def integers(lead: Lead, side: int) -> tuple[list[float], float] | None:
    """A lead as floats for a polynomial in |x| and an odd divisor, if floats can hold it."""
    divisor = math.lcm(*(term.denominator for term in lead))
    divisor //= divisor & -divisor
    terms = [term * divisor * side**k for k, term in enumerate(lead)]
    if divisor >= 2**53 or any(float(term) != term for term in terms):
        return None
    return list(map(float, terms)), float(divisor * bool(lead))


class Sampler:
    def __init__(self, definition: Definition, side: int) -> None:
        self.definition, self.side = definition, side
        self._known: dict[Real, Sample] = {}

    def at(self, size: Real, more_bits: int = 0) -> Sample:
        """The value, split by the nearest lead that a table can hold."""
        size = mp.mpf(size)
        if more_bits or size not in self._known:
            x = self.side * size
            lead, remainder = ends.split(self.definition, x, BITS + more_bits, _DEPTH)
            found = Sample(size, lead, lead.at(x), remainder)
            if has_several_terms(lead) and size > MODERATE:
                *_, (name, term) = (each for each in lead._asdict().items() if each[1])
                found = self.beyond(Lead(**{name: term}), size, more_bits)
            if not integers(found.lead, self.side):
                found = Sample(size, Lead(), Fraction(0), found.total)
            self._known[size] = found
        return self._known[size]

    def beyond(self, lead: Lead, size: Real, more_bits: int = 0) -> Sample:
        x = self.side * size
        remainder = self.definition.beyond(lead, x, BITS + more_bits, _DEPTH)
        return Sample(size, lead, lead.at(x), remainder or ends.hidden(self.definition, lead, x))
