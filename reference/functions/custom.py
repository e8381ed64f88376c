"""A user's own function: `FILE.py:NAME`, one mpmath formula and nothing else.

Nothing is known of its form, so no table is fitted to it. Every value comes from mpmath, at a
precision that survives cancellation, and is confirmed at a higher one.
"""

import inspect
import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from operator import neg, pos
from pathlib import Path
from typing import Any

from mpmath import mp

from ulpwatch.reference import exact, functions, userfiles
from ulpwatch.reference.definition import Definition, Formula, Line, Real, precision
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import PLAIN, Function

_MOST_BITS = 2**14
_MOST_MARKS = 16  # roots, and turns
_GUARD = 48  # bits beyond the last place
_TINY_EXPONENT = -(10**6)  # the exponent that stands for a gap too small to find
_GRID = [k / 32 for k in range(1, 512)] + [2.0**k for k in (*range(-40, -5, 2), *range(4, 13))]


def lookup(name: str, directory: str = "") -> Function:
    """A built-in function by its name, or a user's by `FILE.py:NAME`, which runs that file."""
    file, colon, symbol = str(name).strip().rpartition(":")
    if not colon:
        return functions.lookup(name)
    path = Path(directory, os.path.expanduser(file)).absolute()  # noqa: PTH111 (never raises)
    return load(f"{file}:{symbol}", path, userfiles.sha256(path))


@cache
def load(name: str, path: Path, digest: str | None) -> Function:
    """The function that the user calls `name`, from the file whose content has this SHA-256."""
    if digest is None:
        raise UsageError(f"There is no file {path}.")
    if digest != userfiles.sha256(path):
        raise UsageError(f"{path} changed during the audit. Run it again.")
    symbol = name.rpartition(":")[2]
    try:
        with precision(_MOST_BITS):  # for the constants that the file works out
            names = vars(userfiles.execute(path))
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} raised {type(error).__name__}: {error}") from error
    if not callable(formula := names.get(symbol)):
        defined = ", ".join(key for key, value in names.items() if inspect.isfunction(value))
        raise UsageError(f"{path} has no function {symbol!r}. It has: {defined or 'none'}.")
    checked = _checked(name, formula)
    low, high = horizon = _horizon(checked, -1), _horizon(checked, 1)

    def raw(x: Real) -> Real:
        return checked(mp.mpf(low) if x < low else mp.mpf(high) if x > high else x)

    limits = _limit(raw, -mp.inf), _limit(raw, mp.inf)
    function = PLAIN.of(Custom(name, "", raw, limits, horizon=horizon))
    return replace(function, file=path, sha256=digest)


def _bits_for(x: Real, place: int) -> int:
    """The precision that gives a value to 2^place, though x, 1 or powers of a tiny x cancel."""
    size = int(mp.mag(x)) if x else 0
    return _GUARD + max(size, -3 * size) - place


def _working(bits: int) -> AbstractContextManager[None]:
    """Round the precision up to a multiple of 64, as mpmath keeps tables for each precision."""
    return precision(-(-bits // 64) * 64)


def _checked(name: str, formula: Callable[[Real], Any]) -> Formula:
    """The formula as a real function, which is NaN outside its domain."""

    def value(x: Real) -> Real:
        try:
            y = formula(x)
        except (ZeroDivisionError, ValueError):
            return mp.nan
        except Exception as error:
            if mp.isinf(x):
                return mp.nan
            cause = f"{type(error).__name__} at x = {mp.nstr(x, 9)}: {error}"
            advice = " Keep it from that input, or narrow the range."
            hint = advice if isinstance(error, ArithmeticError) else ""
            raise UsageError(f"{name} raised {cause}.{hint}") from error
        # A short float is a constant of the formula. A long one was worked out in 53 bits.
        short = isinstance(y, float) and (
            not math.isfinite(y) or y.hex().partition("p")[0].endswith("00000000")
        )
        if not (short or isinstance(y, int) or hasattr(y, "_mpf_") or hasattr(y, "_mpc_")):
            raise UsageError(f"{name} returned a {type(y).__name__}. It must compute with mpmath.")
        return mp.nan if mp.im(y) else mp.mpf(mp.re(y))

    return value


def _horizon(formula: Formula, sign: int) -> float:
    """The x at which a tail passes 2^±2^32. We hold it there, as mpmath fails or stalls beyond."""
    with precision(512), suppress(UsageError):
        for x in (math.ldexp(sign, k) for k in range(2, 100)):
            if (y := formula(mp.mpf(x))) and mp.isfinite(y) and abs(mp.mag(y)) > 2**32:
                return x
    return sign * math.inf


def _limit(formula: Formula, end: Real, side: int = 1) -> Real:
    """The limit at an infinity, or at 0 from one side. mpmath itself often gives NaN there."""
    points = [mp.ldexp(mp.sign(end), k) if end else mp.ldexp(side, -k) for k in (40, 65, 90)]
    with precision(1024):
        try:
            there, (a, b, c) = formula(end), map(formula, points)
        except UsageError:  # the audit will meet it too, unless its range keeps away
            return mp.nan
        if mp.isnan(there) and (c == 0 or abs(c) < abs(b) / 2**10 < abs(a) / 2**20):
            there = mp.zero
        elif mp.isnan(there) and abs(c - b) <= abs(c) / 2**60:
            there = c
        elif mp.isnan(there) and a * c > 0 and abs(c) > abs(b) * 1.2 > abs(a) * 1.44:
            there = mp.inf * c
    return there or (-0.0 if c < 0 else 0.0)


@dataclass(frozen=True, eq=False)
class Custom(Definition):
    horizon: tuple[float, float] = (-math.inf, math.inf)
    tabulated = False

    def at(self, x: Real, digits: int, lowest: int) -> Real:
        """The value to `digits` bits, or to 2^lowest, and 30 bits more."""
        bits, before = _bits_for(min(abs(x), 1), -digits), None
        while bits <= _MOST_BITS:
            with _working(bits):
                y = self.value(x)
                if not mp.isfinite(y):
                    if before is not None and str(before) == str(y):
                        return y
                    before, bits = y, 2 * bits
                    continue
                place = max(mp.mag(y) - digits, lowest) if y else lowest
                if before is not None and abs(y - before) <= mp.ldexp(1, place - 30):
                    return y
            before, bits = y, max(bits + 64 if before is None else 2 * bits, _bits_for(x, place))
        raise UsageError(
            f"{self.name} does not settle at x = {mp.nstr(x, 9)}, even with {_MOST_BITS} bits."
        )

    @cached_property
    def asymptotes(self) -> dict[int, tuple[Line, int]]:
        """By sign of x: the line that the function nears, and 1 if from above or -1 if below."""
        found: dict[int, tuple[Line, int]] = {}
        for sign in (-1, 1):
            with suppress(UsageError):
                found |= {sign: side} if (side := self._asymptote_side(sign)) else {}
        return found

    def _asymptote_side(self, sign: int) -> tuple[Line, int] | None:
        with precision(1024):
            near, far = mp.ldexp(sign, -4), mp.ldexp(sign, 40)
            a, b = self.value(far), self.value(2 * far)
            line, gap = Line(a) if a == b else Line(slope=a / far), mp.zero
            if not mp.isfinite(a) or b != line.offset + line.slope * 2 * far:
                return None
            # Towards the last visible gap. At a corner, as in ReLU, it never gets so small.
            for _ in range(40):
                x = sign * mp.sqrt(near * far)
                seen = self.value(x) - line.offset - line.slope * x
                near, far, gap = (x, far, seen) if seen else (near, x, gap)
                if gap and mp.mag(gap) < -400:
                    return line, int(mp.sign(gap))
        return None

    def hidden_remainder(self, x: Real, y: Real) -> Real:
        """A tiny remainder of the right sign, where y is so near an asymptote as to equal it."""
        line, side = self.asymptotes.get(int(mp.sign(x)), (Line(), 0))
        on_line = y == mp.fadd(line.offset, mp.fmul(line.slope, x, exact=True), exact=True)
        return mp.ldexp(side * (on_line and abs(x) > 1), _TINY_EXPONENT)

    @cached_property
    def _survey(self) -> list[tuple[Real, Real]]:
        grid = map(mp.mpf, sorted([0.0, *_GRID, *(-x for x in _GRID)]))
        points = []
        for x in grid:
            with suppress(UsageError):
                points.append((x, self.at(x, 64, -200)))
        return [(x, y) for x, y in points if not mp.isnan(y)]

    def _peak(self, low: Real, high: Real, measure: Formula) -> Real:
        """The x at which `measure` of the value is greatest, by ternary search."""
        with precision(256):
            for _ in range(130):
                a, b = (2 * low + high) / 3, (low + 2 * high) / 3
                rising = measure(self.value(a)) < measure(self.value(b))
                low, high = (a, high) if rising else (low, b)
            return (low + high) / 2

    @cached_property
    def roots(self) -> tuple[Real, ...]:
        crossings = [(a, b) for (a, p), (b, q) in pairwise(self._survey) if p * q < 0]
        return tuple(self._peak(a, b, lambda y: -abs(y)) for a, b in crossings[:_MOST_MARKS])

    @cached_property
    def turns(self) -> tuple[Real, ...]:
        triples = zip(self._survey, self._survey[1:], self._survey[2:], strict=False)
        bends = [(a, c, q > p) for (a, p), (_, q), (c, r) in triples if (q - p) * (q - r) > 0]
        nearest = sorted(bends, key=lambda bend: abs(bend[0]))[:_MOST_MARKS]
        return tuple(self._peak(a, c, pos if is_top else neg) for a, c, is_top in nearest)

    @cached_property
    def landmarks(self) -> tuple[Real, ...]:
        """Values that span its range, or both infinities where the survey cannot bound that."""
        with precision(256):
            inner = [*(y for _, y in self._survey), *map(self.value, self.turns)]
        whole = len(self._survey) == 2 * len(_GRID) + 1 and len(self.turns) < _MOST_MARKS
        if not whole or any(map(math.isnan, self.limits)):
            return (-mp.inf, mp.inf)
        return (*inner, *map(mp.mpf, self.limits))


def _fixed(fmt: Format, y: Real) -> exact.Exact:
    return exact.placed(fmt, y, mp.zero) if y and mp.isfinite(y) else exact.constant(fmt, float(y))


@exact.evaluate.register
def _evaluate(definition: Custom, fmt: Format, x: float, addend: float = -0.0) -> exact.Exact:
    low, high = definition.horizon
    with precision(53):
        return _exactly(definition, fmt, min(max(x, low), high).hex())


@exact.condition.register
def _condition(definition: Custom, fmt: Format, x: float, addend: float = -0.0) -> Real:
    """|x f'(x) / f(x)| by a finite difference, or 1 where that is undefined."""
    here, (low, high) = exact.evaluate(definition, fmt, x).lead, definition.horizon
    if not (x and low < x < high and here and mp.isfinite(here)):
        return mp.one
    # The step is far below the last place. A tail that has underflowed may be steep as well.
    size, steep = mp.mag(x), abs(here) < fmt.least
    step = fmt.precision + 24 + 3 * max(size, 0) * steep
    place = max(mp.mag(here), fmt.emin - fmt.precision) - step
    with _working(max(_bits_for(x, place), step + _GUARD)):
        here = definition.value(mp.mpf(x)) if steep else here
        change = here - definition.value(x - mp.ldexp(x, -step))
        found = abs(mp.ldexp(change / here, step)) if here else mp.one
    return found if mp.isfinite(found) else mp.one


@lru_cache(maxsize=2**17)  # a batch is ordered first, and then judged
def _exactly(definition: Custom, fmt: Format, spelt: str) -> exact.Exact:
    x, lowest = float.fromhex(spelt), fmt.emin - fmt.precision
    if math.isnan(x):
        return exact.constant(fmt, x)
    sign = int(math.copysign(1, x))
    if math.isinf(x):
        _, side = definition.asymptotes.get(sign, (None, 0))
        limit = definition.limits[x > 0]
        return _fixed(fmt, -0.0 if limit == 0 and side < 0 else limit)
    if x == 0 and not abs(definition.at(mp.zero, 64, lowest)) > 0:
        return _fixed(fmt, _limit(definition.value, mp.zero, sign))
    point, digits = mp.mpf(x), fmt.precision
    while True:
        y = definition.at(point, digits, lowest - (digits - fmt.precision))
        if not mp.isfinite(y):
            return _fixed(fmt, y)
        found = exact.placed(fmt, y, definition.hidden_remainder(point, y))
        # Too near a midpoint or a binade's edge to tell its side: look much closer, once.
        steps = abs(exact.fraction(y)) / Fraction(2) ** (found.ulp_exponent + fmt.precision - 1)
        near_edge = min(abs(steps - 1), abs(steps - 2)) < Fraction(1, 2 ** (fmt.precision + 24))
        if digits > fmt.precision or not (near_edge or abs(found.offset) > 0.5 - 2**-24):
            return found
        digits = 1100 + 3 * fmt.precision
