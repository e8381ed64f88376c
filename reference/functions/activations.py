"""The activations of neural networks."""

from math import inf

from mpmath import mp

from ulpwatch.reference.definition import Asymptote, Definition, Line, Real, gated, step
from ulpwatch.reference.functions.error_function import ndtr


def _sigmoid(x: Real) -> Real:
    return 1 / (1 + mp.exp(-x))


def _softplus(x: Real) -> Real:
    return mp.log1p(mp.exp(x))


def _tanh_gate(x: Real) -> Real:
    """(1 + tanh u) / 2, written as sigmoid(2u) so that the tail does not cancel."""
    return _sigmoid(mp.sqrt(8 / mp.pi) * (x + 44715 * x**3 / 10**6))


def _gelu_tanh_grad(x: Real) -> Real:
    inner_slope = mp.sqrt(8 / mp.pi) * (1 + 3 * 44715 * x**2 / 10**6)
    return _tanh_gate(x) * (1 + x * inner_slope * _tanh_gate(-x))


GELU = gated("gelu", "x Phi(x)", ndtr, -0.75, lambda x: ndtr(x) + x * mp.npdf(x))
GELU_TANH = gated(
    "gelu_tanh", "x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3)))", _tanh_gate, -0.75, _gelu_tanh_grad
)
GELU_SIGMOID = gated(
    "gelu_sigmoid", "x sigmoid(1.702 x)", lambda x: _sigmoid(1702 * x / 1000), turn=-0.75
)
SILU = gated("silu", "x sigmoid(x)", _sigmoid, turn=-1.28)
SIGMOID = step("sigmoid", "1 / (1 + exp(-x))", _sigmoid)
TANH = Definition(
    "tanh",
    "the hyperbolic tangent",
    mp.tanh,
    limits=(-1.0, 1.0),
    centre=Line(slope=1),
    left=Asymptote(Line(-1), lambda x: 2 * _sigmoid(2 * x)),
    right=Asymptote(Line(1), lambda x: -2 * _sigmoid(-2 * x)),
)
SOFTPLUS = Definition(
    "softplus",
    "log(1 + exp(x))",
    _softplus,
    limits=(0.0, inf),
    right=Asymptote(Line(slope=1), lambda x: _softplus(-x)),
)
