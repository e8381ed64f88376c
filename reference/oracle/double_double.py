"""Arithmetic on pairs of floats, good to about 2^-100. It calls no library's functions."""

from typing import Any

import numpy as np
from mpmath import mp

from ulpwatch.reference.compiled import fma, jit, two_sum
from ulpwatch.reference.definition import Real, precision
from ulpwatch.reference.formats import Floats

_STEPS = 64  # of each table. They leave an argument below 2^-7, for which 14 terms are enough.
_TERMS = 14


def _pairs(values: list[Real]) -> Floats:
    return np.array([[float(v) for v in values], [float(v - float(v)) for v in values]])


with precision(128):
    _POWERS = _pairs([mp.exp(mp.ln2 * k / _STEPS) for k in range(_STEPS)])
    _EXPONENTIAL = _pairs([mp.ln2**k / mp.factorial(k) for k in range(_TERMS)])
    _INVERSES = 1 / (1 + (np.arange(_STEPS) + 0.5) / _STEPS)
    _LOGARITHMS = _pairs([-mp.log(inverse) / mp.ln2 for inverse in _INVERSES.tolist()])
    _LOGARITHM = _pairs([mp.zero, *((-1) ** (k + 1) / mp.ln2 / k for k in range(1, _TERMS))])


@jit
def polynomial(highs: Any, lows: Any, t: float, t_low: float) -> tuple[float, float, float]:
    """P(t + t_low) as a double-double, by compensated Horner, and P'(t)."""
    high, low, slope = highs[len(highs) - 1], 0.0, 0.0
    for k in range(len(highs) - 2, -1, -1):
        slope = fma(slope, t, high)
        product = high * t
        product_lost = fma(high, t, -product)
        high, sum_lost = two_sum(product, highs[k])
        low = fma(low, t, product_lost + sum_lost + lows[k])
    high, low = two_sum(high, fma(slope, t_low, low))
    return high, low, slope


@jit
def times(a: float, a_low: float, b: float, b_low: float) -> tuple[float, float, float]:
    """The product, and a bound on what it lost, which is 0 where it is exact."""
    high, first, second = a * b, a * b_low, a_low * b
    cross, lost_cross = two_sum(first, second)
    low, lost_low = two_sum(fma(a, b, -high), cross)
    lost = abs(fma(a, b_low, -first)) + abs(fma(a_low, b, -second)) + abs(a_low * b_low)
    high, low = two_sum(high, low)
    return high, low, lost + abs(lost_cross) + abs(lost_low)


@jit
def plus(a: float, a_low: float, b: float) -> tuple[float, float, float]:
    """The sum, and what it lost."""
    high, low = two_sum(a, b)
    low, lost = two_sum(low, a_low)
    high, low = two_sum(high, low)
    return high, low, abs(lost)


@jit
def over(a: float, a_low: float, b: float) -> tuple[float, float, float]:
    """The quotient, and a bound on what it lost."""
    high = a / b
    left, lost = two_sum(fma(-high, b, a), a_low)
    low = left / b
    lost = (abs(lost) + abs(fma(-low, b, left))) / abs(b)
    high, low = two_sum(high, low)
    return high, low, lost


@jit
def exp2(a: float, a_low: float) -> tuple[float, float, int]:
    """2^(a + a_low), as a pair near [1, 2) and an exponent."""
    steps = int(np.rint(a * _STEPS))
    left, left_low = two_sum(a - steps / _STEPS, a_low)
    high, low, _ = polynomial(_EXPONENTIAL[0], _EXPONENTIAL[1], left, left_low)
    high, low, _ = times(high, low, _POWERS[0, steps % _STEPS], _POWERS[1, steps % _STEPS])
    return high, low, steps // _STEPS


@jit
def log2(a: float, a_low: float, exponent: int) -> tuple[float, float]:
    """log2 of (a + a_low) 2^exponent, for a in [1, 2]."""
    step = min(int((a - 1) * _STEPS), _STEPS - 1)
    high, low, _ = times(a, a_low, _INVERSES[step], 0.0)
    left, left_low = two_sum(high - 1, low)
    high, low, _ = polynomial(_LOGARITHM[0], _LOGARITHM[1], left, left_low)
    high, low, _ = plus(high, low + _LOGARITHMS[1, step], _LOGARITHMS[0, step])
    high, low, _ = plus(high, low, float(exponent))
    return high, low
