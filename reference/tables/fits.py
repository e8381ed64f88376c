"""The fields of each kind of fitted piece, from samples at its nodes. None is no fit."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from mpmath import mp

from ulpwatch.reference import exact
from ulpwatch.reference.definition import Definition, Real, fraction, magnitude
from ulpwatch.reference.tables import chebyshev
from ulpwatch.reference.tables.pieces import (
    BOUND,
    TERMS,
)
from ulpwatch.reference.tables.samples import Sample

_SPREAD = 8  # bits between a piece's least and largest value, as evaluation errs by the largest


def _is_smooth(seen: Sequence[Sample]) -> bool:
    """Whether the remainder keeps its sign, and leaves most of the lead standing."""
    return len({mp.sign(each.remainder) for each in seen}) == 1 and all(
        each.remainder and mp.isfinite(each.remainder) and abs(each.total) > abs(each.remainder) / 4
        for each in seen
    )


def linear(mark: Real, seen: Sequence[Sample], power: int) -> dict[str, Any] | None:
    if not _is_smooth(seen):
        return None
    distances = [abs(each.size - mark) for each in seen]
    values = [each.remainder / d**power for each, d in zip(seen, distances, strict=True)]
    exponent = max(map(magnitude, values))
    values = [mp.ldexp(value, -exponent) for value in values]
    least = min(map(abs, values))
    if magnitude(least) < -_SPREAD or magnitude(distances[-1] - distances[0]) < -1000:
        return None
    fields = chebyshev.fit(distances[0], distances[-1], values, least * BOUND)
    return fields and fields | {"power": power, "exponent": exponent, "anchor": _parts(mark)}


def logarithmic(mark: Real, seen: Sequence[Sample]) -> dict[str, Any] | None:
    if not _is_smooth(seen):
        return None
    first, last = (mp.log(abs(seen[k].size - mark), 2) for k in (0, -1))
    values = [mp.log(abs(each.remainder), 2) for each in seen]
    fields = chebyshev.fit(first, last, values, mp.mpf(BOUND))
    sign = float(mp.sign(seen[0].remainder))
    return fields and fields | {"sign": sign, "anchor": _parts(mark)}


def tail_condition(definition: Definition, edge: float) -> dict[str, Any]:
    """The condition number past `edge`, as |x|^power 2^exponent P(t) with t linear in edge / x.

    A formula that cancels shows nothing there. Then the power before the edge is continued.
    """

    def condition(times: Real, depth: int = 64) -> Real:
        return exact.condition(definition, mp.mpf(float(edge * times)), depth)

    def order(a: Real, b: Real) -> int:
        return min(max(round(mp.log(a / b, 2)), 0), 64) if a and b else 0

    low, power = mp.ldexp(1, -14), order(condition(32), condition(16))
    values = [condition(1 / u) * abs(u / edge) ** power for u in chebyshev.nodes(low, mp.one)]
    exponent = max(map(magnitude, values))
    scaled = [mp.ldexp(value, -exponent) for value in values]
    fields = chebyshev.fit(low, mp.one, scaled, min(scaled) / 2**24) if power else None
    if fields is None:
        near, nearer = condition(0.5, 4000), condition(0.25, 4000)
        power = order(near, nearer)
        level = near / mp.mpf(abs(edge) / 2) ** power
        exponent = magnitude(level)
        fields = chebyshev.fit(low, mp.one, [mp.ldexp(level, -exponent)] * TERMS, mp.one) or {}
    return fields | {"power": power, "exponent": exponent}


def _parts(mark: Real) -> list[float]:
    parts: list[float] = []
    for _ in range(3):
        parts.append(float(fraction(mark) - sum(map(Fraction, parts))))
    return parts
