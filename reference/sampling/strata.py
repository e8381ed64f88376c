"""What every sweep is made of: even samples of each binade, and values that programs trip on."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from ulpwatch.reference import regions
from ulpwatch.reference.formats import Format, Ordinals, widen

PER_REGION = 4096
_BENDING = range(-3, 5)  # the binades in which every built-in function bends


def binades(fmt: Format, low: int, high: int, dense: int) -> Iterator[tuple[int, int, int]]:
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


def spread(first: int, last: int, count: int, repeat: bool = False) -> Ordinals:
    """One ordinal from each of `count` equal strata."""
    size = last - first + 1
    if size <= count:
        return first + np.arange(count if repeat else size) % size
    steps = np.arange(count + 1)
    starts = steps * (size // count) + steps * (size % count) // count
    within = noise(first, count) % np.diff(starts).astype(np.uint64)
    ordinals: Ordinals = first + starts[:-1] + within.astype(np.int64)
    return ordinals


def noise(salt: int, count: int) -> np.ndarray[tuple[int], np.dtype[np.uint64]]:
    """Raw random bits. NumPy keeps those the same across releases, but not its distributions."""
    return np.random.PCG64([1, salt % 2**64]).random_raw(count)


def edges(fmt: Format) -> Ordinals:
    """Zeros, infinities, NaNs, and each power of two with its neighbours."""
    powers = np.ldexp(1.0, np.arange(fmt.emin - fmt.precision + 1, fmt.emax + 1))
    marks = fmt.ordinals(np.append(powers, [0.0, math.inf]))
    near = (marks[:, None] + np.arange(-2, 3)).ravel()
    positive = np.append(near, fmt.ordinals(np.array([math.nan])))
    return np.concatenate([positive, -1 - positive])


def round_values(fmt: Format, many: bool) -> Ordinals:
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


def midpoints(fmt: Format, out: Format) -> Ordinals:
    """Where a cast to a narrower format has ties, the one at which it overflows included."""
    if out.precision >= fmt.precision:
        return np.array([], np.int64)
    top = int(out.ordinals(np.array([out.largest]))[0])
    below = widen(out.at(np.append(spread(0, top, 2**15), top)))
    exponents = np.maximum(np.frexp(np.maximum(below, out.least))[1] - 1, out.emin)
    positive = fmt.ordinals(fmt.round(below + np.ldexp(1.0, exponents - out.precision)))
    return np.concatenate([positive, -1 - positive])
