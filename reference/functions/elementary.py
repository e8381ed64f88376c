"""What kernels build activations from."""

from fractions import Fraction
from math import inf

from mpmath import mp

from ulpwatch.reference.definition import Asymptote, Definition, Real, real
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.functions.base import Base

_POSITIVE = (0.0, inf)


def _logit(x: Real) -> Real:
    return mp.log(x / (1 - x))


def logit(eps: Fraction | None = None) -> Definition:
    if eps is None:
        return Definition(_logit, domain=(0.0, 1.0), slope=lambda x: 1 / (x * (1 - x)))
    if not 0 < eps < 0.5:
        raise UsageError("eps must be between 0 and 0.5.")
    return Definition(lambda x: _logit(min(max(x, real(eps)), real(1 - eps))), cuts=(eps, 1 - eps))


BASES = {
    "exp": Base("e^x", Definition(mp.exp)),
    "exp2": Base("2^x", Definition(lambda x: mp.exp(x * mp.ln2))),
    "expm1": Base("e^x - 1", Definition(mp.expm1, Asymptote.of(mp.exp, -1))),
    "log": Base(
        "the natural logarithm", Definition(mp.log, domain=_POSITIVE, slope=lambda x: 1 / x)
    ),
    "log2": Base("the logarithm to base 2", Definition(lambda x: mp.log(x, 2), domain=_POSITIVE)),
    "log1p": Base(
        "log(1 + x)", Definition(mp.log1p, domain=(-1.0, inf), slope=lambda x: 1 / (1 + x))
    ),
    "logit": Base("log(x / (1 - x)), with x clamped to [eps, 1 - eps]", logit),
    "sqrt": Base("the square root", Definition(mp.sqrt, domain=_POSITIVE, at_minus_zero=-0.0)),
    "rsqrt": Base(
        "1 / sqrt(x)", Definition(lambda x: 1 / mp.sqrt(x), domain=_POSITIVE, at_minus_zero=-inf)
    ),
    "reciprocal": Base("1 / x", Definition(lambda x: 1 / x if x else mp.nan)),
    "sinh": Base("the hyperbolic sine", Definition(mp.sinh)),
    "cosh": Base("the hyperbolic cosine", Definition(mp.cosh)),
    "atanh": Base("the inverse of tanh", Definition(mp.atanh, domain=(-1.0, 1.0))),
    "identity": Base("x, for casts", Definition(lambda x: x)),
}
