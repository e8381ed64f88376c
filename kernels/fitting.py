"""Curve fitting for the kernels' generator, in mpmath alone, so that it is reproducible."""

from collections.abc import Callable, Sequence
from typing import Any

from mpmath import mp

Number = Any
Curve = Callable[[Number], Number]


def nodes(low: Number, high: Number, count: int) -> list[Number]:
    """Chebyshev points. None is an end, so a curve may be 0/0 there."""
    angles = (mp.pi * (2 * k + 1) / (2 * count) for k in range(count))
    return [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]


def horner(coefficients: Sequence[Number], t: Number) -> Number:
    return mp.polyval(list(reversed(coefficients)), t)


def rational(
    points: list[Number], values: list[Number], top: int, bottom: int
) -> tuple[list[Number], list[Number]]:
    """N / D of these degrees with D(0) = 1, near the least maximum relative error.

    Each round solves the linear problem N - f D = 0 by least squares, divided by the last round's
    f D so that it tends to the relative error, and then weights the points by their errors, which
    levels the error curve (Lawson's iteration).
    """
    weights, below = [mp.one] * len(points), [mp.one]
    for round_ in range(16):
        rows = []
        for t, f, weight in zip(points, values, weights, strict=True):
            scale = mp.sqrt(weight) / (f * horner(below, t))
            powers = [scale * t**k for k in range(max(top, bottom) + 1)]
            rows.append([*powers[: top + 1], *(-f * p for p in powers[1 : bottom + 1]), f * scale])
        *columns, target = zip(*rows, strict=True)
        normal = mp.matrix([[mp.fdot(a, b) for b in columns] for a in columns])
        solution = list(mp.lu_solve(normal, mp.matrix([mp.fdot(a, target) for a in columns])))
        above, below = solution[: top + 1], [mp.one, *solution[top + 1 :]]
        if round_ >= 3:
            errors = relative_errors(above, below, points, values)
            worst = max(errors)
            weights = [w * (e / worst + 0.01) for w, e in zip(weights, errors, strict=True)]
    return above, below


def relative_errors(
    above: Sequence[Number], below: Sequence[Number], points: list[Number], values: list[Number]
) -> list[Number]:
    pairs = zip(points, values, strict=True)
    return [abs(horner(above, t) / horner(below, t) / f - 1) for t, f in pairs]


def interpolant(curve: Curve, middle: Number, radius: Number, terms: int) -> list[Number]:
    """The polynomial in x - middle through the Chebyshev points within `radius` of it."""
    points = nodes(-radius, radius, terms)
    differences = [curve(middle + t) for t in points]
    for order in range(1, terms):  # Newton's divided differences
        for k in range(terms - 1, order - 1, -1):
            step = points[k] - points[k - order]
            differences[k] = (differences[k] - differences[k - 1]) / step
    result: list[Number] = []
    for point, difference in zip(reversed(points), reversed(differences), strict=True):
        result = [a - point * b for a, b in zip([difference, *result], [*result, 0], strict=True)]
    return result
