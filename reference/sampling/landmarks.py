"""The inputs around which a sweep is densest."""

import math

import numpy as np
from mpmath import mp

from ulpwatch.reference import cache, tables
from ulpwatch.reference.definition import Definition, Lead, Real, precision
from ulpwatch.reference.formats import FORMATS, Floats, Format

_MOST_MARKS = 16  # roots, and turns


def of(definition: Definition | None, fmt: Format, out: Format) -> Floats:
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
