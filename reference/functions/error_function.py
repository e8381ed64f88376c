"""The error function and its family."""

from functools import lru_cache

from mpmath import mp

from ulpwatch.reference.definition import Asymptote, Definition, Formula, Real
from ulpwatch.reference.functions.base import Base


def _erfcx(x: Real) -> Real:
    """Far out, by the asymptotic series: mpmath's erfc overflows on a huge argument."""
    if x < 0 or x * x < mp.prec:
        return mp.exp(x * x) * _erfc(x)
    total, term, count = mp.zero, mp.one, 0
    while abs(term) > mp.eps:
        total, term, count = total + term, -term * (2 * count + 1) / (2 * x * x), count + 1
    return total / (x * mp.sqrt(mp.pi))


def _erfc(x: Real) -> Real:
    return mp.exp(-x * x) * _erfcx(x) if x > 0 and x * x >= mp.prec else mp.erfc(x)


def _erfinv(x: Real) -> Real:
    return mp.sign(x) * _inverse(abs(x), mp.fsub(1, abs(x), exact=True), mp.prec) if x else x


def _erfcinv(x: Real) -> Real:
    return _erfinv(mp.fsub(1, x, exact=True)) if x > 0.25 else _inverse(1 - x, x, mp.prec)


@lru_cache(maxsize=2**14)
def _inverse(x: Real, complement: Real, bits: int) -> Real:
    """erfinv(x) by Halley's method. Near 1 it solves erfc(y) = 1 - x, which keeps every bit."""
    with mp.workprec(bits + 20):
        if bits > 160:  # convergence is cubic, so the steps before the last need few bits
            y = _inverse(x, complement, bits // 3 + 32)
        elif x < 0.75:
            y = x * mp.sqrt(mp.pi) / 2
        else:
            square = -mp.log(complement * mp.sqrt(mp.pi))
            y = mp.sqrt(square - mp.log(square) / 2)
        while True:
            miss = mp.erf(y) - x if x < 0.75 else complement - _erfc(y)
            newton = miss * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
            change = newton / (1 + y * newton)
            y -= change
            if abs(change) < mp.ldexp(y, -bits // 3 - 10):
                return y


def ndtr(x: Real) -> Real:
    return _erfc(-x / mp.sqrt(2)) / 2


def _log_ndtr(x: Real) -> Real:
    return mp.log1p(-ndtr(-x)) if x > 0 else mp.log(ndtr(x))


def step(value: Formula) -> Definition:
    """A function from 0 to 1, where value(x) + value(-x) = 1."""
    return Definition(value, right=Asymptote.of(lambda x: -value(-x), 1))


_ERF = Definition(
    mp.erf, Asymptote.of(lambda x: _erfc(-x), -1), Asymptote.of(lambda x: -_erfc(x), 1)
)
BASES = {
    "erf": Base("the error function", _ERF),
    "erfc": Base("1 - erf(x)", Definition(_erfc, Asymptote.of(lambda x: -_erfc(-x), 2))),
    "erfcx": Base("exp(x^2) erfc(x)", Definition(_erfcx)),
    "erfinv": Base("the inverse of erf", Definition(_erfinv, domain=(-1.0, 1.0))),
    "erfcinv": Base("the inverse of erfc", Definition(_erfcinv, domain=(0.0, 2.0))),
    "ndtr": Base("Phi(x), the normal distribution function", step(ndtr)),
    "log_ndtr": Base("log(Phi(x))", Definition(_log_ndtr)),
    "ndtri": Base(
        "the inverse of Phi",
        Definition(lambda x: -mp.sqrt(2) * _erfcinv(mp.ldexp(x, 1)), domain=(0.0, 1.0)),
    ),
}
