"""The inputs of the `standard` sweep, where there are too many to take them all.

Baselines depend on these exact inputs. They come from integer arithmetic and mpmath alone, so they
are the same on every machine; any change to them is a new VERSION, and a test holds their digests.
"""

import numpy as np

from ulpwatch.reference.formats import Floats, Format, Ordinals
from ulpwatch.reference.sampling.strata import (
    PER_REGION,
    binades,
    edges,
    midpoints,
    round_values,
    spread,
)

VERSION = 2
_PER_BENDING_BINADE = 32768
_PER_OCTAVE = 64  # inputs at each doubling of the distance from a landmark


def singles(marks: Floats, fmt: Format, out: Format, low: int, high: int, dense: bool) -> Ordinals:
    """One row of ascending ordinals between `low` and `high`. `out` is the output's format."""
    bending = _PER_BENDING_BINADE if dense else 2 * PER_REGION
    parts = [spread(first, last, count) for first, last, count in binades(fmt, low, high, bending)]
    parts.append(edges(fmt))
    suspects = np.append(round_values(fmt, dense), midpoints(fmt, out))
    parts.append((suspects[:, None] + np.arange(-1, 2)).ravel())
    for landmark in map(int, fmt.ordinals(fmt.round(marks))):
        for octave in range(fmt.precision):
            for first in (landmark + 2**octave, landmark - 2 ** (octave + 1) + 1):
                if low <= first and first + 2**octave - 1 <= high:
                    parts.append(spread(first, first + 2**octave - 1, _PER_OCTAVE))
        parts.append(np.array([landmark]))
    ordinals = np.sort(np.concatenate([*parts, np.array([low, high])]))
    fresh = np.append(True, ordinals[1:] != ordinals[:-1])
    return ordinals[None, fresh & (ordinals >= low) & (ordinals <= high)]
