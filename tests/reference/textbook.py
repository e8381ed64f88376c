"""Each base function and its derivative in plain mpmath, sharing nothing with the oracle.

The derivatives are worked out by hand. No formula cancels by more than a tiny x's powers.
"""

from mpmath import mp


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def erfc(x):
    return mp.erfc(x) if x < 2**40 else mp.exp(-x * x) / (x * mp.sqrt(mp.pi))


def erfcx(x):
    if x > 2**20:
        return (1 - 1 / (2 * x * x) + 3 / (4 * x**4)) / (x * mp.sqrt(mp.pi))
    with mp.extraprec(48):
        return mp.exp(x * x) * erfc(x)


def erfcx_slope(x):
    if x > 2**20:
        return (-1 / x**2 + 3 / (2 * x**4) - 15 / (4 * x**6)) / mp.sqrt(mp.pi)
    with mp.extraprec(64):
        return 2 * x * erfcx(x) - 2 / mp.sqrt(mp.pi)


def cdf(x):
    return erfc(-x / mp.sqrt(2)) / 2


def erfcinv(x):
    """Newton's method from SciPy's float64, which only has to be near."""
    from scipy import special

    y = mp.mpf(float(special.erfcinv(float(x))))
    for _ in range(2):
        y += (mp.erfc(y) - x) * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
    return y if x != 1 else mp.zero


def erfinv(x):
    return mp.sqrt(mp.pi) / 2 * x * (1 + mp.pi * x * x / 12) if abs(x) < 2**-24 else erfcinv(1 - x)


def inverse_slope(y):
    return mp.sqrt(mp.pi) / 2 * mp.exp(y * y)


def gated(inner, inner_slope):
    """x sigmoid(inner(x))."""

    def slope(x):
        u = inner(x)
        return sigmoid(u) * (1 + x * inner_slope(x) * sigmoid(-u))

    return lambda x: x * sigmoid(inner(x)), slope


def exponential(scale, alpha):
    return (
        lambda x: mp.mpf(scale) * (x if x > 0 else mp.mpf(alpha) * mp.expm1(x)),
        lambda x: mp.mpf(scale) * (1 if x > 0 else mp.mpf(alpha) * mp.exp(x)),
    )


def clamp(x, low, high):
    return mp.mpf(min(max(x, low), high))


def shrunk(x):
    with mp.extraprec(2 * max(-mp.mag(x), 0)):
        return x - mp.tanh(x)


def mills(x):
    return mp.npdf(x) / cdf(x) if x > -1 else mp.sqrt(2 / mp.pi) / erfcx(-x / mp.sqrt(2))


FORMULAS = {
    "gelu": (lambda x: x * cdf(x), lambda x: cdf(x) + x * mp.npdf(x)),
    "gelu_tanh": gated(
        lambda x: mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3),
        lambda x: mp.sqrt(8 / mp.pi) * (1 + mp.mpf("0.134145") * x**2),
    ),
    "gelu_sigmoid": gated(lambda x: mp.mpf("1.702") * x, lambda x: mp.mpf("1.702")),
    "silu": gated(lambda x: x, lambda x: 1),
    "sigmoid": (sigmoid, lambda x: sigmoid(x) * sigmoid(-x)),
    "logsigmoid": (lambda x: -softplus(-x), lambda x: sigmoid(-x)),
    "tanh": (mp.tanh, lambda x: mp.sech(x) ** 2),
    "softplus": (softplus, sigmoid),
    "mish": (
        lambda x: x * mp.tanh(softplus(x)),
        lambda x: mp.tanh(softplus(x)) + x * sigmoid(x) * mp.sech(softplus(x)) ** 2,
    ),
    "relu": (lambda x: max(x, mp.zero), lambda x: mp.mpf(int(x > 0))),
    "relu2": (lambda x: max(x, mp.zero) ** 2, lambda x: 2 * max(x, mp.zero)),
    "relu6": (lambda x: clamp(x, 0, 6), lambda x: mp.mpf(int(0 < x < 6))),
    "leaky_relu": (lambda x: x if x > 0 else x / 100, lambda x: mp.one / (1 if x > 0 else 100)),
    "elu": exponential(1, 1),
    "celu": exponential(1, 1),
    "selu": exponential("1.0507009873554804934193349852946", "1.6732632423543772848170429916717"),
    "hardsigmoid": (lambda x: clamp(x + 3, 0, 6) / 6, lambda x: mp.mpf(int(abs(x) < 3)) / 6),
    "hardswish": (
        lambda x: x * clamp(x + 3, 0, 6) / 6,
        lambda x: (2 * x + 3) / 6 if abs(x) < 3 else mp.mpf(int(x > 0)),
    ),
    "hardtanh": (lambda x: clamp(x, -1, 1), lambda x: mp.mpf(int(abs(x) < 1))),
    "softsign": (lambda x: x / (1 + abs(x)), lambda x: 1 / (1 + abs(x)) ** 2),
    "tanhshrink": (shrunk, lambda x: mp.tanh(x) ** 2),
    "erf": (mp.erf, lambda x: 2 * mp.exp(-x * x) / mp.sqrt(mp.pi)),
    "erfc": (erfc, lambda x: -2 * mp.exp(-x * x) / mp.sqrt(mp.pi)),
    "erfcx": (erfcx, erfcx_slope),
    "erfinv": (erfinv, lambda x: inverse_slope(erfinv(x))),
    "erfcinv": (erfcinv, lambda x: -inverse_slope(erfcinv(x))),
    "ndtr": (cdf, mp.npdf),
    "log_ndtr": (lambda x: mp.log1p(-cdf(-x)) if x > 0 else mp.log(cdf(x)), mills),
    "ndtri": (
        lambda x: -mp.sqrt(2) * erfcinv(2 * x),
        lambda x: mp.sqrt(8) * inverse_slope(erfcinv(2 * x)),
    ),
    "exp": (mp.exp, mp.exp),
    "exp2": (lambda x: mp.power(2, x), lambda x: mp.ln2 * mp.power(2, x)),
    "expm1": (mp.expm1, mp.exp),
    "log": (mp.log, lambda x: 1 / x),
    "log2": (lambda x: mp.log(x, 2), lambda x: 1 / (x * mp.ln2)),
    "log1p": (mp.log1p, lambda x: 1 / (1 + x)),
    "logit": (lambda x: mp.log(x / (1 - x)), lambda x: 1 / (x * (1 - x))),
    "sqrt": (mp.sqrt, lambda x: 1 / (2 * mp.sqrt(x))),
    "rsqrt": (lambda x: 1 / mp.sqrt(x), lambda x: -1 / (2 * x * mp.sqrt(x))),
    "reciprocal": (lambda x: 1 / x, lambda x: -1 / x**2),
    "sinh": (mp.sinh, mp.cosh),
    "cosh": (mp.cosh, mp.sinh),
    "atanh": (mp.atanh, lambda x: 1 / (1 - x * x)),
    "identity": (lambda x: x, lambda x: mp.one),
}
DOMAINS = {
    **dict.fromkeys(("erfinv", "atanh"), (-1, 1)),
    **dict.fromkeys(("ndtri", "logit"), (0, 1)),
    **dict.fromkeys(("log", "log2", "sqrt", "rsqrt"), (0, mp.inf)),
    "erfcinv": (0, 2),
    "log1p": (-1, mp.inf),
}
KINKS = {"relu6": (6,), "hardsigmoid": (-3, 3), "hardswish": (-3, 3), "hardtanh": (-1, 1)}
