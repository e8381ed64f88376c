"""Cuts one side of the number line into pieces, each of which one polynomial or one sign describes.

The side is first cut at its marks: zero, the definition's cuts and the ends of its domain. Each
stretch between two marks is covered from both of them outwards. A piece that does not fit is
halved. Where the sign changes on the way, as at a root or a pole, that place becomes a mark too.
The float at a mark and the one below it are left to mpmath, and so is whatever never fits.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

from mpmath import mp

from ulpwatch.reference import ends, exact
from ulpwatch.reference.definition import Definition, Lead, Real, magnitude, real
from ulpwatch.reference.errors import FormulaError
from ulpwatch.reference.tables import chebyshev, fits, samples
from ulpwatch.reference.tables.pieces import (
    EXACT,
    FITTED,
    LOGARITHMIC,
    NEGLIGIBLE,
    SPECIAL,
    TERMS,
    UNFITTED,
)
from ulpwatch.reference.tables.samples import Sample, Sampler

WORKING_BITS = 288
_MOST_TRIES = 1200  # pieces, on each side. An oscillating function would never be done.
_TOP = mp.ldexp(1, 1025)  # above any sum of two floats
_SEEDS = (-512, -256, -128, -64, -32, -16, -8, -4, -2, -1, 0, 1, 2, 3, 4, 5, 6, 8, 12, 24, 64, 256)
"""The binades of distance from a mark at which pieces first end."""
_NEAREST = 100  # a mark's own piece is fitted from 2^-100 of its width
_CHECKS = 7  # points that must agree, for a piece that needs no fit


class Piece(NamedTuple):
    start: float
    kind: int
    lead: Lead = Lead()
    fields: dict[str, Any] | None = None
    seen: Sequence[Sample] = ()  # in ascending order


class SideBuilder:
    def __init__(self, definition: Definition, side: int) -> None:
        self._strict, self._definition, self._side = definition, definition.lenient, side
        self._sampler, self._tries = Sampler(definition.lenient, side), 0

    def pieces(self) -> list[Piece]:
        definition, side = self._definition, self._side
        finite = (Fraction(end) for end in definition.domain if math.isfinite(end))
        cuts = {real(side * each) for each in (*finite, *definition.cuts) if side * each > 0}
        found = [self._point(0.0)]
        for low, high in pairwise([mp.zero, *sorted(cuts), _TOP]):
            found += self._stretch(low, high)
            found += [Piece(_before(high), UNFITTED)] if high < _TOP else []
        found = self._with_tail(found)
        return [*found, self._point(math.inf)]

    def _point(self, size: float) -> Piece:
        value, *others = exact.Call(self._definition, self._side * size).special
        if others:
            return Piece(size, UNFITTED)
        if value.is_special:
            return Piece(size, SPECIAL, fields={"sign": value.remainder})
        if not value.remainder and samples.integers(Lead(value.lead), 1):
            return Piece(size, EXACT, Lead(value.lead))
        exponent = magnitude(value.total)
        scaled = mp.ldexp(value.total, -exponent)
        fields = chebyshev.fit(-mp.one, mp.one, [scaled] * TERMS, mp.one) or {}
        return Piece(size, FITTED, fields=fields | {"exponent": exponent, "stretch": 0.0})

    def _stretch(self, low: Real, high: Real) -> Iterator[Piece]:
        first, last = _after(low), _TOP if high == _TOP else mp.mpf(_before(high))
        if first >= last:
            return
        if whole := self._polynomial(mp.mpf(first), last):
            reach = samples.MODERATE if samples.has_several_terms(whole.lead) else mp.inf
            inner, outer = (min(max(mp.mpf(end), first), last) for end in (1 / reach, reach))
            yield from self._around(low, mp.mpf(first), inner) if first < inner else []
            seen = [each for each in whole.seen if inner <= each.size <= outer]
            yield from [whole._replace(start=float(inner), seen=seen)] if inner < outer else []
            yield from self._around(low, outer, last) if outer < last else []
        elif high == _TOP:
            yield from self._around(low, mp.mpf(first), last)
        else:
            middle = mp.mpf(float((first + last) / 2))
            yield from self._around(low, mp.mpf(first), middle)
            yield from self._around(high, middle, last)

    def _polynomial(self, low: Real, high: Real) -> Piece | None:
        """The whole stretch as one exact piece, if the function is a quadratic there."""
        width = min(high - low, 8 * max(low, 1))
        sizes = [mp.mpf(float(low + width * k / 23)) for k in range(1, 23)]
        if len({*sizes}) < len(sizes):
            return None
        x = [self._side * size for size in sizes[::7][:3]]
        y = [self._definition.beyond(Lead(), each, WORKING_BITS, 400) for each in x]
        slopes = [(y[k + 1] - y[k]) / (x[k + 1] - x[k]) for k in (0, 1)]
        curve = (slopes[1] - slopes[0]) / (x[2] - x[0])
        slope = slopes[0] - curve * (x[0] + x[1])
        found = (y[0] - x[0] * (slope + curve * x[0]), slope, curve)
        noise = mp.ldexp(max(map(abs, y)), -200)
        terms = [ends.rational(mp.zero if abs(term) < noise else term) for term in found]
        lead = Lead(*(term or Fraction(0) for term in terms))
        if None in terms or not (lead and samples.integers(lead, self._side)):
            return None
        seen = []
        for size in sorted({low, *sizes, *_seeded(mp.zero, low, high), high}):
            own, base = self._sampler.at(size), lead.at(self._side * size)
            if abs(real(own.base - base) + own.remainder) > mp.ldexp(abs(own.remainder), -90):
                return None
            seen.append(Sample(size, lead, base, mp.zero))
        return Piece(float(low), EXACT, lead, seen=seen)

    def _around(self, mark: Real, low: Real, high: Real) -> Iterator[Piece]:
        """Cover from `low` to `high`, one of which is the float beside the mark."""
        upwards = mark < low
        own, edge = self._own_piece(mark, low, high) or (None, low if upwards else high)
        yield from [own] if own and upwards else []
        low, high = (edge, high) if upwards else (low, edge)
        for a, b in pairwise(sorted({low, *_seeded(mark, low, high), high})):
            yield from self._cover(mark, a, b)
        yield from [own] if own and not upwards else []

    def _own_piece(self, mark: Real, low: Real, high: Real) -> tuple[Piece, Real] | None:
        """The piece that ends at a mark, and its other end, if the remainder goes as a power."""
        way, near, far = (1, low, high) if mark < low else (-1, high, low)
        for shrinking in range(4, 28, 3):
            width = min(abs(far - mark), mp.ldexp(max(mark, 1), -shrinking))
            edge = mp.mpf(float(mark + way * width))
            if way * (edge - near) <= 0:
                return None
            width, more = abs(edge - mark), _NEAREST + 2 * shrinking if mark else 0
            inner = self._sampler.at(mark + way * mp.ldexp(width, -_NEAREST), more or 1)
            twice = self._sampler.beyond(inner.lead, 2 * inner.size - mark, more)
            if not (inner.remainder and mp.isfinite(inner.remainder) and twice.remainder):
                return None
            order = mp.log(abs(twice.remainder / inner.remainder), 2)
            if not abs(order - mp.nint(order)) < 2.0**-80 or abs(order) > 16:
                return None
            distances = chebyshev.nodes(abs(inner.size - mark), width)
            seen = [inner]
            seen += [self._sampler.beyond(inner.lead, mark + way * d) for d in distances[1:]]
            if fields := fits.linear(mark, seen, int(mp.nint(order))):
                seen[0] = self._sampler.at(near) if mark else inner._replace(size=near)
                return Piece(float(min(near, edge)), FITTED, inner.lead, fields, seen[::way]), edge
        return None

    def _cover(self, mark: Real, low: Real, high: Real) -> Iterator[Piece]:
        self._tries += 1
        if self._tries > _MOST_TRIES:
            yield Piece(float(low), UNFITTED)
            return
        a, b = self._sampler.at(low), self._sampler.at(high)
        near, far = sorted((abs(low - mark), abs(high - mark)))
        is_wide = far > 2 * near
        middle = mark + mp.sign(low - mark) * mp.sqrt(near * far) if is_wide else (low + high) / 2
        middle = mp.mpf(min(float(middle), sys.float_info.max))
        if piece := self._unfitted(mark, a, b) or self._fitted(mark, a, b, is_wide):
            yield piece
        elif not low < middle < high:
            yield Piece(float(low), UNFITTED)
        elif a.sign != b.sign and not is_wide and max(a.excess, b.excess) < math.inf:
            yield from self._through_mark(a, b)
        else:
            yield from self._cover(mark, low, middle)
            yield from self._cover(mark, middle, high)

    def _through_mark(self, a: Sample, b: Sample) -> Iterator[Piece]:
        """Find where the sign changes between two samples, and cover both sides from there."""
        low, high = a.size, b.size
        self._tries += 10
        for step in range(240):
            middle = (low + high) / 2
            if step == 60 and (root := self._root(low, high)):
                middle = root
                break
            is_before = self._sampler.beyond(Lead(), middle, max(step - 60, 0)).sign == a.sign
            low, high = (middle, high) if is_before else (low, middle)
        mark = mp.mpf(float(middle)) if abs(middle - float(middle)) < middle / 2**200 else middle
        before, after = mp.mpf(_before(mark)), mp.mpf(_after(mark))
        yield from self._around(mark, a.size, before) if a.size < before else []
        yield Piece(float(max(before, a.size)), UNFITTED)
        yield from self._around(mark, after, b.size) if after < b.size else []

    def _root(self, low: Real, high: Real) -> Real | None:
        """A simple root in a narrow interval, by the secant method."""
        points = [(x, self._sampler.beyond(Lead(), x, 160).remainder) for x in (low, high)]
        for _ in range(6):
            (x0, y0), (x1, y1) = points[-2:]
            x = x1 - y1 * (x1 - x0) / (y1 - y0) if y1 != y0 else mp.nan
            if not low <= x <= high:
                break
            if abs(x - x1) < mp.ldexp(x, -230):
                return x
            points.append((x, self._sampler.beyond(Lead(), x, 160).remainder))
        return None

    def _unfitted(self, mark: Real, a: Sample, b: Sample) -> Piece | None:
        """A piece that needs no fit, as its remainder is absent or only its sign matters."""
        if a.kind == FITTED or a.state != b.state:
            return None
        start, ratio = a.size - mark, (b.size - mark) / (a.size - mark)
        inner = (mark + start * ratio ** (mp.mpf(k) / _CHECKS) for k in range(1, _CHECKS))
        seen = [a, *(self._sampler.beyond(a.lead, size) for size in inner), b]
        if any(each.state != a.state for each in seen):
            return None
        if mp.isnan(a.remainder) and self._raises(seen):
            return Piece(float(a.size), UNFITTED)
        sign = float(a.remainder if a.kind == SPECIAL else mp.sign(a.remainder))
        return Piece(float(a.size), a.kind, a.lead, {"sign": sign or self._definition.zero}, seen)

    def _raises(self, seen: Sequence[Sample]) -> bool:
        try:
            for each in seen:
                self._strict.beyond(Lead(), self._side * each.size, 32)
        except FormulaError:
            return True
        return False

    def _fitted(self, mark: Real, a: Sample, b: Sample, is_wide: bool) -> Piece | None:
        if a.sign != b.sign or SPECIAL in (a.kind, b.kind):
            return None
        lead = a.lead if a.state[1:] == b.state[1:] else Lead()
        if max(a.excess, b.excess) > samples.MARGIN:
            return None
        if not lead and any(each.lead and each.depth > 24 for each in (a, b)):
            return None  # without its lead, the side on which such a value lies would be lost
        near, far = sorted((a, b), key=lambda each: abs(each.size - mark))
        way, (first, last) = mp.sign(a.size - mark), (abs(each.size - mark) for each in (near, far))
        sizes = [magnitude(each.remainder if lead else each.total) for each in (a, b)]
        by_logarithm = is_wide or abs(sizes[0] - sizes[1]) > 4
        if by_logarithm:
            first, last = mp.log(first, 2), mp.log(last, 2)
        inner = chebyshev.nodes(first, last)[1:-1]
        inner = [mark + way * (2**node if by_logarithm else node) for node in inner]
        seen = [self._sampler.beyond(lead, size) for size in (near.size, *inner, far.size)]
        # A distance from the mark has too few digits to place a point in a very narrow piece.
        anchor = near.size if last - first < first / 2**12 else mark
        fields = fits.logarithmic(mark, seen) if by_logarithm else fits.linear(anchor, seen, 0)
        kind = LOGARITHMIC if by_logarithm else FITTED
        return Piece(float(a.size), kind, lead, fields, seen[:: int(way)]) if fields else None

    def _with_tail(self, found: list[Piece]) -> list[Piece]:
        """Give a tail that has underflowed its condition number, by which errors are scaled.

        Any other stretch in which the value underflows is left to mpmath.
        """
        lost = [each.kind == NEGLIGIBLE and not each.lead for each in found]
        start = len(found) - [*lost[::-1], False].index(False)
        kept = [
            each._replace(kind=UNFITTED) if is_lost else each
            for each, is_lost in zip(found[:start], lost, strict=False)
        ]
        if start == len(found):
            return kept
        tail = found[start]
        fields = (tail.fields or {}) | fits.tail_condition(
            self._definition, self._side * tail.start
        )
        return [*kept, tail._replace(fields=fields)]


def _seeded(mark: Real, low: Real, high: Real) -> Iterator[Real]:
    way = mp.sign(low - mark)
    sizes = (mp.mpf(float(mark + way * mp.ldexp(1, binade))) for binade in _SEEDS)
    return (size for size in sizes if low < size < high)


def _after(mark: Real) -> float:
    """The least float above a mark."""
    near = float(mark)
    return near if near > mark else math.nextafter(near, math.inf)


def _before(mark: Real) -> float:
    near = float(mark)
    return near if near < mark else math.nextafter(near, 0)
