"""The error function and its family."""

from functools import lru_cache
from math import inf, nan

from mpmath import mp

from ulpwatch.reference.definition import Asymptote, Definition, Line, Real, step


def _erfc(x: Real) -> Real:
    # mpmath overflows on a huge argument. There the asymptotic series' first term is good to
    # 2^-200, and the value is so far below every format that only its sign matters.
    if x > 2**100:
        return mp.exp(-x * x) / (x * mp.sqrt(mp.pi))
    return mp.erfc(x)


def _erfinv(x: Real) -> Real:
    return mp.sign(x) * _positive_erfinv(abs(x), mp.prec) if x else x


@lru_cache(maxsize=2**14)
def _positive_erfinv(x: Real, bits: int) -> Real:
    """Halley's method. Solving erfc(y) = 1 - x keeps every bit near 1, where mp.erfinv is slow."""
    if x >= 1:
        return mp.mpf(inf if x == 1 else nan)
    with mp.workprec(bits + 20):
        if x < 0.75:
            y = x * mp.sqrt(mp.pi) / 2
        else:
            square = -mp.log((1 - x) * mp.sqrt(mp.pi))
            y = mp.sqrt(square - mp.log(square) / 2)
        while True:
            miss = mp.erf(y) - x if x < 0.75 else (1 - x) - mp.erfc(y)
            newton = miss * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
            step = newton / (1 + y * newton)
            y -= step
            if abs(step) < mp.ldexp(y, -bits // 3 - 10):  # convergence is cubic
                return y


def ndtr(x: Real) -> Real:
    return _erfc(-x / mp.sqrt(2)) / 2


ERF = Definition(
    "erf",
    "the error function",
    mp.erf,
    limits=(-1.0, 1.0),
    left=Asymptote(Line(-1), lambda x: _erfc(-x)),
    right=Asymptote(Line(1), lambda x: -_erfc(x)),
)
ERFC = Definition(
    "erfc", "1 - erf(x)", _erfc, (2.0, 0.0), Line(1), left=Asymptote(Line(2), lambda x: -_erfc(-x))
)
ERFINV = Definition("erfinv", "the inverse of erf", _erfinv, limits=(-inf, inf), domain=(-1.0, 1.0))
NDTR = step("ndtr", "Phi(x), the normal distribution function", ndtr)
