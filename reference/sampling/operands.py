"""The standard sweeps of several inputs: sums, and products."""

import math
from typing import Any

import numpy as np

from ulpwatch.reference.formats import Floats, Format, Ordinals, widen
from ulpwatch.reference.sampling.strata import (
    PER_REGION,
    binades,
    edges,
    noise,
    round_values,
    spread,
)

_FEW = 2**12  # values of x, where mpmath judges each point of several inputs
_SCALES = {
    1: ("o", "o", "t", "h", "m", "a", "o", "m", "a"),
    2: ("oo", "oo", "th", "ht", "mm", "aa", "ho", "oh", "to", "ot", "hh", "tt"),
}
"""For each operand beside x: ordinary, middling, any, tiny or huge."""


def pairs(marks: Floats, fmt: Format, low: int, high: int) -> Ordinals:
    """Two rows of ordinals between `low` and `high`, in ascending order of the pair."""
    strata = binades(fmt, low, high, 0)
    first = np.concatenate([[low], *(spread(a, b, count, repeat=True) for a, b, count in strata)])
    n, x = len(first), widen(fmt.at(first))

    def draw(salt: int, bound: int) -> Ordinals:
        return (noise(salt, n) % np.uint64(bound)).astype(np.int64)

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
    alone = np.append(edges(fmt), round_values(fmt, False))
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
        strata = binades(fmt, low, high, 2 * PER_REGION)
        first = np.concatenate([[low], *(spread(a, b, count) for a, b, count in strata)])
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
    alone = np.append(edges(fmt), round_values(fmt, False)) if dense else places
    rows.append(np.array([alone, *[np.broadcast_to(one, len(alone))] * others]))
    # Each other operand in turn takes the values that programs compare with, at ordinary x.
    suspects = np.append(edges(fmt), round_values(fmt, True)) if dense else corners
    for place in range(others):
        kinds = np.full(len(suspects), "o")
        points = [_operands(fmt, kinds, 500 + 10 * place + k, low, high) for k in range(others)]
        rows.append(np.array([*points[: place + 1], suspects, *points[place + 1 :]]))
    return _distinct(rows, low, high)


def _operands(fmt: Format, kinds: Any, salt: int, low: int, high: int) -> Ordinals:
    """An operand of each of these kinds of `_SCALES`, with a random sign and random digits."""
    reach, least = min(fmt.emax // 2, 20), fmt.emin - fmt.precision + 1
    ranges = {
        "o": (-2, 2),
        "m": (-reach, reach),
        "a": (least, fmt.emax),
        "t": (least, fmt.emin + 2),
        "h": (fmt.emax - 1, fmt.emax),
    }
    first, last = (
        np.select([kinds == k for k in ranges], ends) for ends in zip(*ranges.values(), strict=True)
    )
    places, digits, signs = (noise(salt + 1000 * k, len(kinds)) >> np.uint64(1) for k in range(3))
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
