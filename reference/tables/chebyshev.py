"""Fits one polynomial, by interpolation at Chebyshev points that include both ends."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from mpmath import mp
from numpy.typing import NDArray

from ulpwatch.reference.definition import Real, precision
from ulpwatch.reference.tables.pieces import TERMS

_FIXED = 192  # fraction bits of the integer arithmetic that turns values into coefficients


def span(low: Real, high: Real) -> tuple[float, float]:
    """Floats such that t = (u - centre) stretch is all but -1 at `low` and 1 at `high`."""
    return float((low + high) / 2), float(2 / (high - low))


def nodes(low: Real, high: Real) -> list[Real]:
    """The ascending points at which to give `fit` its values."""
    return [low, *(low + (high - low) * (1 + node) / 2 for node in _interpolation()[0][1:-1]), high]


def fit(low: Real, high: Real, values: Sequence[Real], allowed: Real) -> dict[str, Any] | None:
    """A piece's fields, if the polynomial through these values is within `allowed` of them all."""
    _, to_chebyshev, to_powers = _interpolation()
    fixed = np.array([int(mp.ldexp(value, _FIXED)) for value in values], object)
    chebyshev = to_chebyshev @ fixed >> _FIXED
    if abs(chebyshev[-1]) + abs(chebyshev[-2]) > mp.ldexp(allowed, _FIXED - 2):
        return None
    # The floats of `span` give a slightly other t than the nodes had, so substitute that.
    centre, stretch = span(low, high)
    scale = int(mp.ldexp(2 / (high - low) / stretch, _FIXED))
    shift = int(mp.ldexp((2 * mp.mpf(centre) - low - high) / (high - low), _FIXED))
    powers = np.zeros(TERMS, object)
    for term in (to_powers @ chebyshev)[::-1]:
        powers = powers * shift + np.roll(powers, 1) * scale >> _FIXED
        powers[0] += term
    upper = [float(term) for term in powers]
    lower = [float(term - int(part)) for term, part in zip(powers, upper, strict=True)]
    halves = {"high": np.ldexp(upper, -_FIXED), "low": np.ldexp(lower, -_FIXED)}
    return {"centre": centre, "stretch": stretch, **halves}


@cache
def _interpolation() -> tuple[list[Real], NDArray[Any], NDArray[Any]]:
    """The nodes, and integer matrices from values to Chebyshev terms and on to powers of t."""
    last = TERMS - 1
    weights = [0.5, *[1] * (last - 1), 0.5]
    with precision(_FIXED + 32):
        cosines = [mp.cospi(mp.mpf(j) / last) for j in range(2 * last)]
        to_chebyshev = [
            [
                int(mp.ldexp(cosines[k * (last - j) % (2 * last)] * 2 * a * b / last, _FIXED))
                for j, b in enumerate(weights)
            ]
            for k, a in enumerate(weights)
        ]
    to_powers = np.zeros((TERMS, TERMS), object)
    for k in range(TERMS):
        to_powers[: k + 1, k] = list(map(int, np.polynomial.chebyshev.cheb2poly([0] * k + [1])))
    return cosines[last::-1], np.array(to_chebyshev, object), to_powers
