"""Regions, and the finer bins that the judge counts in. Neither depends on function or subject."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from ulpwatch.reference.formats import Floats, Format, Ordinals

CORE = range(-12, 8)
"""Binades with a region each. Beyond them a region has 16, and beyond float32's reach 128."""
_BORDERS = (*range(-1036, -140, 128), *range(-140, -12, 16), *CORE, *range(8, 136, 16))
_BORDERS += (*range(136, 1024, 128),)
_BINS_PER_CORE_BINADE = 16


@dataclass(frozen=True)
class Layout:
    """Bins in ascending order of x: the negative ones, their mirror images, and one for NaN."""

    edges: Floats  # least magnitude of each bin of one sign, from 0 to inf
    low: Floats  # each bin's ends; the one nearer to zero belongs to it
    high: Floats
    region: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.region)

    def ordinals(self, fmt: Format) -> tuple[Ordinals, Ordinals]:
        """The first and last ordinal of each bin but NaN's. In an empty bin, first > last."""
        near = fmt.round(np.minimum(self.edges, fmt.largest))
        first = fmt.ordinals(near) + (near < self.edges)
        last = np.append(first[1:] - 1, first[-1] - (not fmt.has_infinity))
        return np.append(-1 - last[::-1], first), np.append(-1 - first[::-1], last)


def borders(fmt: Format) -> list[int]:
    """The binades at which the regions of normal numbers start, and the one past the last."""
    return [fmt.emin, *(e for e in _BORDERS if fmt.emin < e <= fmt.emax), fmt.emax + 1]


@cache
def layout(fmt: Format) -> Layout:
    subnormal = [math.ldexp(fmt.least, e) for e in range(fmt.precision - 1)]
    bins = [(0.0, "{sign}0"), *((edge, "{sign}subnormal") for edge in subnormal)]
    # A sum of two inputs can lie one binade above the format's last.
    starts = [e for e in _BORDERS if fmt.emin < e <= fmt.emax + 1]
    end = next((e for e in _BORDERS if e > fmt.emax + 1), 1025)
    for first, last in pairwise([fmt.emin, *starts, end]):
        name = f"{{sign}}[2^{first}, 2^{last})"
        parts = _BINS_PER_CORE_BINADE if first in CORE else 1
        for e in range(first, min(last, fmt.emax + 2, 1024), 8 if last - first > 16 else 1):
            bins += [(math.ldexp(1 + part / parts, e), name) for part in range(parts)]
    bins.append((math.inf, "{sign}inf"))

    edges = np.array([edge for edge, _ in bins])
    top = math.ldexp(1, fmt.emax + 2) if fmt.emax < 1022 else fmt.largest
    outer = np.array([0.0, *edges[2:-1], top, math.inf])
    names = [name.format(sign="-") for _, name in reversed(bins)]
    names += [name.format(sign="+") for _, name in bins]
    low, high = np.r_[-outer[::-1], edges, math.nan], np.r_[-edges[::-1], outer, math.nan]
    return Layout(edges, low, high, (*names, "nan"))
