"""The activations of neural networks, with torch's definitions and default parameters."""

from dataclasses import replace
from fractions import Fraction

from mpmath import mp

from ulpwatch.reference.definition import Asymptote, Definition, Formula, Lead, Real, real
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.functions.base import Base
from ulpwatch.reference.functions.error_function import ndtr, step

_ONE = Fraction(1)
_SELU_SCALE = Fraction("1.0507009873554804934193349852946")
_SELU_ALPHA = Fraction("1.6732632423543772848170429916717")


def _sigmoid(x: Real) -> Real:
    return 1 / (1 + mp.exp(-x))


def _softplus(x: Real) -> Real:
    return mp.log1p(mp.exp(x)) if x < 0 else x + mp.log1p(mp.exp(-x))


def _tanh_gate(x: Real) -> Real:
    """(1 + tanh u) / 2, written as sigmoid(2u) so that the tail does not cancel."""
    return _sigmoid(mp.sqrt(8 / mp.pi) * (x + 44715 * x**3 / 10**6))


def _gated(gate: Formula) -> Definition:
    """x gate(x), where gate(x) + gate(-x) = 1."""
    return Definition(lambda x: x * gate(x), right=Asymptote.of(lambda x: -x * gate(-x), slope=1))


def _clamp(x: Real, low: Real, high: Real) -> Real:
    return mp.mpf(min(max(x, low), high))


def _mish_gap(x: Real) -> Real:
    return -2 * x / ((1 + mp.exp(x)) ** 2 + 1)


def _positive(**parameters: Fraction | None) -> None:
    for name, value in parameters.items():
        if value is not None and value <= 0:
            raise UsageError(f"{name} must be above 0.")


def gelu_sigmoid(alpha: Fraction = Fraction("1.702")) -> Definition:
    _positive(alpha=alpha)
    return _gated(lambda x: _sigmoid(real(alpha) * x))


def softplus(beta: Fraction = _ONE, threshold: Fraction | None = None) -> Definition:
    _positive(beta=beta, threshold=threshold)

    def gap(x: Real) -> Real:
        is_linear = threshold is not None and x > real(threshold / beta)
        return mp.zero if is_linear else _softplus(-real(beta) * x) / real(beta)

    return Definition(
        lambda x: x + gap(x) if x > 0 else _softplus(real(beta) * x) / real(beta),
        right=Asymptote.of(gap, slope=1),
        cuts=() if threshold is None else (threshold / beta,),
    )


def leaky_relu(negative_slope: Fraction = Fraction("0.01")) -> Definition:
    return Definition(lambda x: x if x > 0 else real(negative_slope) * x)


def _exponential(height: Fraction, width: Fraction = _ONE, slope: Fraction = _ONE) -> Definition:
    """slope x above 0, and height (exp(x / width) - 1) below."""
    return Definition(
        lambda x: real(slope) * x if x > 0 else real(height) * mp.expm1(x / real(width)),
        left=Asymptote.of(lambda x: real(height) * mp.exp(x / real(width)), -height),
    )


def elu(alpha: Fraction = _ONE) -> Definition:
    return _exponential(alpha)


def celu(alpha: Fraction = _ONE) -> Definition:
    _positive(alpha=alpha)
    return _exponential(alpha, alpha)


def hardtanh(min_val: Fraction = -_ONE, max_val: Fraction = _ONE) -> Definition:
    if min_val >= max_val:
        raise UsageError("min_val must be below max_val.")
    return Definition(lambda x: _clamp(x, real(min_val), real(max_val)), cuts=(min_val, max_val))


_HARD_CUTS = (Fraction(-3), Fraction(3))
_SELU = _exponential(_SELU_SCALE * _SELU_ALPHA, slope=_SELU_SCALE)
_TANH = Definition(
    mp.tanh,
    Asymptote.of(lambda x: 2 * _sigmoid(2 * x), -1),
    Asymptote.of(lambda x: -2 * _sigmoid(-2 * x), 1),
)
BASES = {
    "gelu": Base("x Phi(x)", _gated(ndtr)),
    "gelu_tanh": Base("x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3)))", _gated(_tanh_gate)),
    "gelu_sigmoid": Base("x sigmoid(alpha x)", gelu_sigmoid),
    "silu": Base("x sigmoid(x)", _gated(_sigmoid)),
    "sigmoid": Base("1 / (1 + exp(-x))", step(_sigmoid)),
    "logsigmoid": Base(
        "log(sigmoid(x))",
        Definition(lambda x: -_softplus(-x), Asymptote.of(lambda x: -_softplus(x), slope=1)),
    ),
    "tanh": Base("the hyperbolic tangent", _TANH),
    "softplus": Base("log(1 + exp(beta x)) / beta, or x where beta x > threshold", softplus),
    "mish": Base(
        "x tanh(softplus(x))",
        Definition(lambda x: x * mp.tanh(_softplus(x)), right=Asymptote.of(_mish_gap, slope=1)),
    ),
    "relu": Base("max(x, 0)", Definition(lambda x: max(x, mp.zero))),
    "relu2": Base("max(x, 0)^2", Definition(lambda x: max(x, mp.zero) ** 2)),
    "relu6": Base("min(max(x, 0), 6)", hardtanh(Fraction(0), Fraction(6))),
    "leaky_relu": Base("x if x > 0, else negative_slope x", leaky_relu),
    "elu": Base("x if x > 0, else alpha (exp(x) - 1)", elu),
    "celu": Base("x if x > 0, else alpha (exp(x / alpha) - 1)", celu),
    "selu": Base(
        "1.0507... elu(x), with alpha = 1.6732..., both to torch's 32 digits",
        replace(_SELU, right=Asymptote(Lead(linear=_SELU_SCALE), lambda x: mp.zero)),
    ),
    "hardsigmoid": Base(
        "relu6(x + 3) / 6", Definition(lambda x: _clamp(x + 3, 0, 6) / 6, cuts=_HARD_CUTS)
    ),
    "hardswish": Base(
        "x relu6(x + 3) / 6",
        Definition(lambda x: x * _clamp(x + 3, 0, 6) / 6, cuts=_HARD_CUTS, zero=-0.0),
    ),
    "hardtanh": Base("min(max(x, min_val), max_val)", hardtanh),
    "softsign": Base(
        "x / (1 + |x|)",
        Definition(
            lambda x: x / (1 + abs(x)),
            Asymptote.of(lambda x: 1 / (1 - x), -1),
            Asymptote.of(lambda x: -1 / (1 + x), 1),
        ),
    ),
    "tanhshrink": Base(
        "x - tanh(x)",
        Definition(
            lambda x: x - mp.tanh(x),
            Asymptote.of(lambda x: -2 * _sigmoid(2 * x), 1, 1),
            Asymptote.of(lambda x: 2 * _sigmoid(-2 * x), -1, 1),
        ),
    ),
}
