"""The functions that can be audited. To add one, add its definition to `FUNCTIONS`."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from math import inf, nan

from mpmath import mp

from ulpwatch.reference.definition import Asymptote, Function, Line, Real
from ulpwatch.reference.errors import unknown

Formula = Callable[[Real], Real]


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


def _ndtr(x: Real) -> Real:
    return _erfc(-x / mp.sqrt(2)) / 2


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


def _gated(name: str, formula: str, gate: Formula, turn: float) -> Function:
    """x gate(x), where gate(x) + gate(-x) = 1."""
    return Function(
        name,
        formula,
        lambda x: x * gate(x),
        limits=(-0.0, inf),
        centre=Line(slope=0.5),
        right=Asymptote(Line(slope=1), lambda x: -x * gate(-x)),
        rough_turns=(turn,),
    )


def _step(name: str, formula: str, value: Formula) -> Function:
    """A function from 0 to 1, where value(x) + value(-x) = 1."""
    right = Asymptote(Line(1), lambda x: -value(-x))
    return Function(name, formula, value, limits=(0.0, 1.0), centre=Line(0.5), right=right)


def _gradient(of: Function, value: Formula) -> Function:
    return replace(
        _step(f"{of.name}_grad", f"the derivative of {of.name}", value),
        limits=(-0.0, 1.0),
        rough_roots=of.rough_turns,
        rough_turns=(-1.41, 1.41),
        derivative_of=of,
    )


def _fused(of: Function) -> Function:
    return replace(
        of, name=f"add_{of.name}", formula=f"{of.name}(x + x2), summed exactly", inputs=2
    )


_GELU = _gated("gelu", "x Phi(x)", _ndtr, turn=-0.75)
_GELU_TANH = _gated(
    "gelu_tanh", "x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3)))", _tanh_gate, turn=-0.75
)

FUNCTIONS = {
    function.name: function
    for function in (
        Function(
            "erf",
            "the error function",
            mp.erf,
            limits=(-1.0, 1.0),
            left=Asymptote(Line(-1), lambda x: _erfc(-x)),
            right=Asymptote(Line(1), lambda x: -_erfc(x)),
        ),
        Function(
            "erfc",
            "1 - erf(x)",
            _erfc,
            limits=(2.0, 0.0),
            centre=Line(1),
            left=Asymptote(Line(2), lambda x: -_erfc(-x)),
        ),
        Function("erfinv", "the inverse of erf", _erfinv, limits=(-inf, inf), domain=(-1.0, 1.0)),
        _GELU,
        _GELU_TANH,
        _gradient(_GELU, lambda x: _ndtr(x) + x * mp.npdf(x)),
        _gradient(_GELU_TANH, _gelu_tanh_grad),
        _fused(_GELU),
        _fused(_GELU_TANH),
        _gated("gelu_sigmoid", "x sigmoid(1.702 x)", lambda x: _sigmoid(1702 * x / 1000), -0.75),
        _gated("silu", "x sigmoid(x)", _sigmoid, turn=-1.28),
        _step("sigmoid", "1 / (1 + exp(-x))", _sigmoid),
        Function(
            "tanh",
            "the hyperbolic tangent",
            mp.tanh,
            limits=(-1.0, 1.0),
            centre=Line(slope=1),
            left=Asymptote(Line(-1), lambda x: 2 * _sigmoid(2 * x)),
            right=Asymptote(Line(1), lambda x: -2 * _sigmoid(-2 * x)),
        ),
        Function(
            "softplus",
            "log(1 + exp(x))",
            _softplus,
            limits=(0.0, inf),
            right=Asymptote(Line(slope=1), lambda x: _softplus(-x)),
        ),
        _step("ndtr", "Phi(x), the normal distribution function", _ndtr),
    )
}
DEFAULT = ("gelu", "erf", "erfinv")


def lookup(name: str) -> Function:
    spelt = str(name).strip().lower().replace("-", "_")
    if spelt not in FUNCTIONS:
        raise unknown("function", str(name), FUNCTIONS)
    return FUNCTIONS[spelt]
