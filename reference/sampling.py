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

from ulpwatch.reference import cache, regions, tables
from ulpwatch.reference.definition import Definition, Lead, Real, precision
from ulpwatch.reference.formats import FORMATS, Floats, Format, Ordinals, widen

VERSION = 2
PER_REGION = 4096
_BENDING = range(-3, 5)  # the binades in which every built-in function bends
_PER_BENDING_BINADE = 32768
_PER_OCTAVE = 64  # inputs at each doubling of the distance from a landmark
_MOST_MARKS = 16  # roots, and turns
_FEW = 2**12  # values of x, where mpmath judges each point of several inputs
_SCALES = {
    1: ("o", "o", "t", "h", "m", "a", "o", "m", "a"),
    2: ("oo", "oo", "th", "ht", "mm", "aa", "ho", "oh", "to", "ot", "hh", "tt"),
}
"""For each operand beside x: ordinary, middling, any, tiny or huge."""


def singles(marks: Floats, fmt: Format, out: Format, low: int, high: int, dense: bool) -> Ordinals:
    """One row of ascending ordinals between `low` and `high`. `out` is the output's format."""
    bending = _PER_BENDING_BINADE if dense else 2 * PER_REGION
    parts = [_spread(first, last, count) for first, last, count in _strata(fmt, low, high, bending)]
    parts.append(_edges(fmt))
    suspects = np.append(_round_values(fmt, dense), _midpoints(fmt, out))
    parts.append((suspects[:, None] + np.arange(-1, 2)).ravel())
    for landmark in map(int, fmt.ordinals(fmt.round(marks))):
        for octave in range(fmt.precision):
            for first in (landmark + 2**octave, landmark - 2 ** (octave + 1) + 1):
                if low <= first and first + 2**octave - 1 <= high:
                    parts.append(_spread(first, first + 2**octave - 1, _PER_OCTAVE))
        parts.append(np.array([landmark]))
    ordinals = np.sort(np.concatenate([*parts, np.array([low, high])]))
    fresh = np.append(True, ordinals[1:] != ordinals[:-1])
    return ordinals[None, fresh & (ordinals >= low) & (ordinals <= high)]


def pairs(marks: Floats, fmt: Format, low: int, high: int) -> Ordinals:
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
    values = np.concatenate([special, -special, [math.nan], marks])
    corners = np.append(fmt.ordinals(fmt.round(values)), [low, high])
    rows.append(np.array(np.meshgrid(corners, corners)).reshape(2, -1))
    alone = np.append(_edges(fmt), _round_values(fmt, False))
    rows.append(np.array([alone, np.full_like(alone, -1)]))
    # The largest value plus about half of its ULP: where the result itself begins to overflow.
    half_ulp = fmt.ordinals(np.array([math.ldexp(1, fmt.emax - fmt.precision)]))[0]
    rows.append(np.array([[fmt.ordinals(special[5:6])[0]] * 3, half_ulp + np.arange(-1, 2)]))

    return _distinct(rows, low, high)


def products(marks: Floats, fmt: Format, low: int, high: int, others: int, dense: bool) -> Ordinals:
    """Rows of ordinals for x and its other operands, in ascending order of the point.

    Each x meets the other operands at 1, and at several scales with random signs and digits.
    """
    everything = np.arange(low, high + 1) if high - low < 2**16 else None
    scales = _SCALES[others] if everything is not None else _SCALES[others][:: 3 if dense else 1]
    if everything is not None and dense:
        first = np.tile(everything, max(2**14 // len(everything), 1))
    else:
        strata = _strata(fmt, low, high, 2 * PER_REGION)
        first = np.concatenate([[low], *(_spread(a, b, count) for a, b, count in strata)])
        first = first if dense else first[:: -(-len(first) // _FEW)]
    n, one = len(first), np.clip(fmt.ordinals(np.ones(1)), low, high)
    rows = [np.array([first, *[np.broadcast_to(one, n)] * others])]
    for number in range(len(scales)):
        # A wide format has no room for every scale at each x, so neighbours take turns.
        turn = np.arange(n) % (len(_SCALES[others]) // len(scales)) * len(scales) + number
        kinds = np.array([[*each] for each in _SCALES[others]])[turn].T
        salts = (100 + 10 * number + k for k in range(others))
        operands = [_operands(fmt, *each, low, high) for each in zip(kinds, salts, strict=True)]
        # The first two have opposite signs, so that every x meets both.
        operands[0] = operands[0] if number > 1 else _signed(operands[0], number, low, high)
        rows.append(np.array([first, *operands]))
    special = np.array([0, fmt.least, fmt.least_normal, 1, 3, fmt.largest, math.inf])
    corners = fmt.ordinals(fmt.round(np.concatenate([special, -special, [math.nan]])))
    places = np.concatenate([corners, fmt.ordinals(fmt.round(marks)), [low, high]])
    rows.append(np.array(np.meshgrid(places, *[corners] * others)).reshape(others + 1, -1))
    alone = np.append(_edges(fmt), _round_values(fmt, False)) if dense else places
    rows.append(np.array([alone, *[np.broadcast_to(one, len(alone))] * others]))
    # Each other operand in turn takes the values that programs compare with, at ordinary x.
    suspects = np.append(_edges(fmt), _round_values(fmt, True)) if dense else corners
    for turn in range(others):
        kinds = np.full(len(suspects), "o")
        points = [_operands(fmt, kinds, 500 + 10 * turn + k, low, high) for k in range(others)]
        rows.append(np.array([*points[: turn + 1], suspects, *points[turn + 1 :]]))
    return _distinct(rows, low, high)


def _operands(fmt: Format, kinds: Any, salt: int, low: int, high: int) -> Ordinals:
    """An operand of each of these kinds of `_SCALES`, with a random sign and random digits."""
    reach, least = min(fmt.emax // 2, 20), fmt.emin - fmt.precision + 1
    binades = {
        "o": (-2, 2),
        "m": (-reach, reach),
        "a": (least, fmt.emax),
        "t": (least, fmt.emin + 2),
        "h": (fmt.emax - 1, fmt.emax),
    }
    first, last = (
        np.select([kinds == k for k in binades], ends)
        for ends in zip(*binades.values(), strict=True)
    )
    places, digits, signs = (_noise(salt + 1000 * k, len(kinds)) >> np.uint64(1) for k in range(3))
    binade = first + places.astype(np.int64) % (last - first + 1)
    size = 1 + np.ldexp(digits.astype(np.int64) % 2 ** (fmt.precision - 1), 1 - fmt.precision)
    ordinals = fmt.ordinals(fmt.round(np.minimum(np.ldexp(size, binade), fmt.largest)))
    ordinals = np.where(signs % np.uint64(2), -1 - ordinals, ordinals)
    inside = low + (places % np.uint64(min(high - low + 1, 2**63))).astype(np.int64)
    return np.where((low <= ordinals) & (ordinals <= high), ordinals, inside)


def _signed(ordinals: Ordinals, negative: int, low: int, high: int) -> Ordinals:
    """These values with that sign, where the range has them."""
    turned = np.where((ordinals < 0) == negative, ordinals, -1 - ordinals)
    return np.where((low <= turned) & (turned <= high), turned, ordinals)


def _distinct(rows: list[Ordinals], low: int, high: int) -> Ordinals:
    """The points that lie in the range, each once and in ascending order."""
    every = np.concatenate(rows, axis=1)
    every = every[:, ((every >= low) & (every <= high)).all(axis=0)]
    every = every[:, np.lexsort(every[::-1])]
    unique: Ordinals = every[:, np.append(True, (every[:, 1:] != every[:, :-1]).any(axis=0))]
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


def _midpoints(fmt: Format, out: Format) -> Ordinals:
    """Where a cast to a narrower format has ties, the one at which it overflows included."""
    if out.precision >= fmt.precision:
        return np.array([], np.int64)
    top = int(out.ordinals(np.array([out.largest]))[0])
    below = widen(out.at(np.append(_spread(0, top, 2**15), top)))
    binades = np.maximum(np.frexp(np.maximum(below, out.least))[1] - 1, out.emin)
    positive = fmt.ordinals(fmt.round(below + np.ldexp(1.0, binades - out.precision)))
    return np.concatenate([positive, -1 - positive])


def landmarks(definition: Definition | None, fmt: Format, out: Format) -> Floats:
    """Roots, turns, kinks and poles, and where a result or an intermediate leaves its range."""
    marks = _own_landmarks(definition, out) if definition else []
    with precision(96):
        for wide in {fmt, FORMATS["float32"]}:
            top = mp.mpf(wide.largest)
            onsets = (top / 2, mp.sqrt(top), mp.cbrt(top), mp.log(top), mp.log(top) / 2)
            marks += [float(sign * x) for x in onsets for sign in (1, -1) if x < fmt.largest]
    return np.sort(np.array(marks))


@cache.on_disk
def _own_landmarks(definition: Definition, out: Format) -> list[float]:
    shape = tables.load(definition).shape
    marks = [*shape.roots[:_MOST_MARKS], *shape.turns[:_MOST_MARKS], *map(float, definition.cuts)]
    marks += filter(math.isfinite, definition.domain)
    levels = {0.0: (mp.mpf(out.least_normal), mp.mpf(out.least) / 2), math.inf: (out.largest,)}
    for sign, limit in zip((-1, 1), shape.limits, strict=True):
        crossings = (_reaches(definition, sign, level) for level in levels.get(abs(limit), ()))
        marks += [sign * size for size in crossings if size]
    return marks


def _reaches(definition: Definition, sign: int, level: Real) -> float | None:
    """The |x| in [1, 4096] at which a tail passes `level`, if it does."""

    def is_above(size: Real) -> bool:
        return bool(abs(definition.lenient.beyond(Lead(), sign * size, 64, 1200)) > level)

    with precision(96):
        near, far = mp.mpf(1), mp.mpf(4096)
        if (start := is_above(near)) == is_above(far):
            return None
        for _ in range(64):
            middle = (near + far) / 2
            near, far = (middle, far) if is_above(middle) == start else (near, middle)
        return float(far)
