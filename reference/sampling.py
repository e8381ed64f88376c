"""The inputs of the `standard` sweep, where there are too many to take them all.

Baselines depend on these exact inputs. They come from integer arithmetic and mpmath alone, so they
are the same on every machine; any change to them is a new VERSION, and a test holds their digests.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from mpmath import mp

from ulpwatch.reference import regions
from ulpwatch.reference.definition import Definition, Formula, Real, precision
from ulpwatch.reference.formats import FORMATS, Floats, Format, Ordinals, widen

VERSION = 2
PER_REGION = 4096
_BENDING = range(-3, 5)  # the binades in which every built-in function bends
_PER_BENDING_BINADE = 32768
_PER_OCTAVE = 64  # inputs at each doubling of the distance from a landmark


def singles(definition: Definition, fmt: Format, low: int, high: int) -> Ordinals:
    """One row of ascending ordinals between `low` and `high`."""
    bending = _PER_BENDING_BINADE if definition.tabulated else 2 * PER_REGION
    parts = [_spread(first, last, count) for first, last, count in _strata(fmt, low, high, bending)]
    parts.append(_edges(fmt))
    parts.append((_round_values(fmt, definition.tabulated)[:, None] + np.arange(-1, 2)).ravel())
    for landmark in map(int, fmt.ordinals(fmt.round(_landmarks(definition, fmt)))):
        for octave in range(fmt.precision):
            for first in (landmark + 2**octave, landmark - 2 ** (octave + 1) + 1):
                if low <= first and first + 2**octave - 1 <= high:
                    parts.append(_spread(first, first + 2**octave - 1, _PER_OCTAVE))
        parts.append(np.array([landmark]))
    ordinals = np.sort(np.concatenate([*parts, np.array([low, high])]))
    fresh = np.append(True, ordinals[1:] != ordinals[:-1])
    return ordinals[None, fresh & (ordinals >= low) & (ordinals <= high)]


def pairs(definition: Definition, fmt: Format, low: int, high: int) -> Ordinals:
    """Two rows of ordinals between `low` and `high`, in ascending order of the pair."""
    strata = _strata(fmt, low, high, 0)
    first = np.concatenate([[low], *(_spread(a, b, count, repeat=True) for a, b, count in strata)])
    n, x = len(first), widen(fmt.at(first))

    def draw(salt: int, bound: int) -> Ordinals:
        return (_noise(salt, n) % np.uint64(bound)).astype(np.int64)

    def beside(down: Ordinals, salt: int) -> Ordinals:
        """Partners for x of either sign, `down` binades below it, with unrelated digits."""
        digits = 1 + np.ldexp(draw(salt, 2 ** (fmt.precision - 1)), 1 - fmt.precision)
        size = np.ldexp(digits, np.frexp(x)[1] - 1 - down)
        return fmt.ordinals(fmt.round(size * (1 - 2 * draw(salt + 1, 2))))

    reach = 2 ** draw(1, fmt.precision)
    partners = (
        beside(draw(2, 4), 3),  # comparable; at the top of the format the sum overflows
        beside(draw(5, 2 * fmt.precision) + 4, 6),  # far apart, and the sum is often a tie
        -1 - first + draw(8, 2**fmt.precision) % (2 * reach + 1) - reach,  # nearly cancelling
        first[draw(9, n)],  # unrelated
    )
    swap = draw(10, 2) == 1
    rows = [np.where(swap, [second, first], [first, second]) for second in partners]

    special = np.array([0, fmt.least, fmt.least_normal, 1, fmt.largest / 2, fmt.largest, math.inf])
    values = np.concatenate([special, -special, [math.nan], _landmarks(definition, fmt)])
    corners = np.append(fmt.ordinals(fmt.round(values)), [low, high])
    rows.append(np.array(np.meshgrid(corners, corners)).reshape(2, -1))
    alone = np.append(_edges(fmt), _round_values(fmt, False))
    rows.append(np.array([alone, np.full_like(alone, -1)]))
    # The largest value plus about half of its ULP: where the result itself begins to overflow.
    half_ulp = fmt.ordinals(np.array([math.ldexp(1, fmt.emax - fmt.precision)]))[0]
    rows.append(np.array([[fmt.ordinals(special[5:6])[0]] * 3, half_ulp + np.arange(-1, 2)]))

    both = np.concatenate(rows, axis=1)
    both = both[:, ((both >= low) & (both <= high)).all(axis=0)]
    both = both[:, np.lexsort(both[::-1])]
    unique: Ordinals = both[:, np.append(True, (both[:, 1:] != both[:, :-1]).any(axis=0))]
    return unique


def _strata(fmt: Format, low: int, high: int, dense: int) -> Iterator[tuple[int, int, int]]:
    """The first and last ordinal, and the number of inputs, of each binade within the range.

    `dense` is the number for a bending binade. With 0, as for pairs, an input may be repeated.
    """
    digits = fmt.precision - 1
    groups = [[(2**k, 2 ** (k + 1) - 1, fmt.emin - 1) for k in range(digits)]]
    for first, last in pairwise(regions.borders(fmt)):
        fields = ((e - fmt.emin + 1, e) for e in range(first, last))
        groups.append([(f << digits, ((f + 1) << digits) - 1, e) for f, e in fields])
    mirrored = [[(-1 - b, -1 - a, e) for a, b, e in group] for group in groups]
    for group in (*groups, *mirrored):
        inside = [(max(a, low), min(b, high), e) for a, b, e in group if a <= high and b >= low]
        # Small binades first: what they cannot supply falls to the others.
        wanted = PER_REGION
        for done, (a, b, e) in enumerate(sorted(inside, key=lambda s: s[1] - s[0])):
            count = -(-wanted // (len(inside) - done))
            wanted -= min(count, b - a + 1) if dense else count
            yield a, b, dense if dense and e in _BENDING else count


def _spread(first: int, last: int, count: int, repeat: bool = False) -> Ordinals:
    """One ordinal from each of `count` equal strata."""
    size = last - first + 1
    if size <= count:
        return first + np.arange(count if repeat else size) % size
    steps = np.arange(count + 1)
    starts = steps * (size // count) + steps * (size % count) // count
    within = _noise(first, count) % np.diff(starts).astype(np.uint64)
    ordinals: Ordinals = first + starts[:-1] + within.astype(np.int64)
    return ordinals


def _noise(salt: int, count: int) -> np.ndarray[tuple[int], np.dtype[np.uint64]]:
    """Raw random bits. NumPy keeps those the same across releases, but not its distributions."""
    return np.random.PCG64([1, salt % 2**64]).random_raw(count)


def _edges(fmt: Format) -> Ordinals:
    """Zeros, infinities, NaNs, and each power of two with its neighbours."""
    powers = np.ldexp(1.0, np.arange(fmt.emin - fmt.precision + 1, fmt.emax + 1))
    marks = fmt.ordinals(np.append(powers, [0.0, math.inf]))
    near = (marks[:, None] + np.arange(-2, 3)).ravel()
    positive = np.append(near, fmt.ordinals(np.array([math.nan])))
    return np.concatenate([positive, -1 - positive])


def _round_values(fmt: Format, many: bool) -> Ordinals:
    """What programs compare with: values of the 16-bit formats, and short decimals.

    With `many`, all of the former and decimals of three digits. Else those of ordinary size only,
    from bfloat16 and of two digits.
    """
    codes = np.arange(2**15, dtype=np.uint16)
    # bfloat16 is the top of a float32. Importing its own type would take longer than all of this.
    narrow: list[Any] = [
        (codes.astype(np.uint32) << 16).view(np.float32),
        *[codes.view(np.float16)] * many,
    ]
    digits = range(100, 1000, 1 if many else 10)
    decimals = [float(f"{each}e{power}") for each in digits for power in range(-10, 5)]
    values = np.concatenate([decimals, *map(widen, narrow)])
    low, high = (0, fmt.largest) if many else (2**-12, 2**8)
    positive = fmt.ordinals(fmt.round(values[(low <= values) & (values <= high)]))
    return np.concatenate([positive, -1 - positive])


def _landmarks(definition: Definition, fmt: Format) -> Floats:
    """Roots, turns, poles, and where the result underflows or a usual intermediate overflows."""
    with precision(96):
        marks = [*definition.roots, *definition.turns, *filter(math.isfinite, definition.domain)]
        for wide in {fmt, FORMATS["float32"]}:
            top = mp.mpf(wide.largest)
            onsets = (top / 2, mp.sqrt(top), mp.cbrt(top), mp.log(top), mp.log(top) / 2)
            marks += [sign * onset for onset in onsets for sign in (1, -1) if onset < fmt.largest]
        for sign, limit in zip((-1, 1), definition.limits, strict=True):
            if limit == 0 and definition.tabulated:
                levels = (mp.mpf(fmt.least_normal), mp.mpf(fmt.least) / 2)
                marks += [sign * _falls_to(definition.value, sign, level) for level in levels]
    return np.sort(np.array([float(mark) for mark in marks]))


def _falls_to(value: Formula, sign: int, level: Real) -> Real:
    """The |x| in [1, 4096] beyond which a decaying tail stays below `level`."""
    near, far = mp.mpf(1), mp.mpf(4096)
    for _ in range(64):
        middle = (near + far) / 2
        near, far = (middle, far) if abs(value(sign * middle)) > level else (near, middle)
    return far
