"""Writes the kernels' coefficients and tables: `make coefficients`.

The formulas are written out here and not taken from `reference`, so that a mistake in one cannot
hide the same mistake in the other.
"""

import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mpmath import mp

from ulpwatch.kernels import fitting
from ulpwatch.kernels.fitting import Curve, Number

_BITS = 320  # the normal equations square an already poor condition number
_HEAD = "// Written by kernels/generate.py (`make coefficients`). Do not edit.\n#pragma once\n"


def _cubic() -> tuple[Number, Number]:
    """gelu_tanh(x) = x / (1 + exp(-w)), with w = c1 x + c3 x^3."""
    c1 = 2 * mp.sqrt(2 / mp.pi)
    return c1, c1 * mp.mpf("0.044715")


def _gelu_slope(a: Number) -> Number:
    """gelu'(-a) exp(a^2 / 2)."""
    return _scaled_erfc(a / mp.sqrt(2)) / 2 - a / mp.sqrt(2 * mp.pi)


def _gelu_tanh_slope(a: Number) -> Number:
    """gelu_tanh'(-a)."""
    c1, c3 = _cubic()
    e = mp.exp(-a * (c1 + c3 * a * a))
    return e * (1 + e - a * (c1 + 3 * c3 * a * a)) / (1 + e) ** 2


@cache
def _root(curve: Curve) -> Number:
    return mp.findroot(curve, 0.75)


def _without_root(curve: Curve) -> Curve:
    return lambda a: curve(a) / (a - _root(curve))


def _scaled_erfc(a: Number) -> Number:
    return mp.erfc(a) * mp.exp(a * a)


def _erfinv_ratio(w: Number) -> Number:
    """erfinv(x) / x, where w = -log2(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-w * mp.ln2))
    y = mp.sqrt(w * mp.ln2)  # above the root, and log erfc is concave: Newton's method descends
    for _ in range(9):
        tail = mp.erfc(y)
        y += mp.log(tail / (1 - x)) * tail * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
    return y / x


class Fit(NamedTuple):
    """A rational function of t; its degrees above and below, in each working precision."""

    name: str
    meaning: str
    curve: Curve
    single: tuple[float, float, int, int]  # low, high, degrees
    double: tuple[float, float, int, int]


_SLOPE = "gelu'(-t) exp(t^2 / 2) / (t - gelu_root)"
_TANH_SLOPE = "gelu_tanh'(-t) / (t - gelu_tanh_root)"
FITS = (
    Fit("exp2_fit", "(2^t - 1) / t", lambda t: mp.expm1(t * mp.ln2) / t,
        (-0.5, 0.5, 5, 0), (-0.5, 0.5, 8, 0)),
    Fit("log2_fit", "log2(1 + t) / t", lambda t: mp.log1p(t) / mp.ln2 / t,
        (-0.293, 0.4143, 7, 0), (-0.293, 0.4143, 13, 0)),
    Fit("erf_fit", "erf(x) / x, with t = x^2", lambda t: mp.erf(mp.sqrt(t)) / mp.sqrt(t),
        (0, 9, 5, 4), (0, 16, 9, 8)),
    Fit("erfc_fit", "erfc(t) exp(t^2)", _scaled_erfc,
        (0, 10.25, 4, 5), (0, 10.25, 6, 7)),
    Fit("erfinv_fit", "erfinv(x) / x, with t = log2(1 - x^2) + 5", lambda t: _erfinv_ratio(5 - t),
        (-5, 5, 11, 0), (-7, 5, 19, 0)),
    Fit("gelu_fit", "Phi(-t) exp(t^2 / 2)", lambda t: _scaled_erfc(t / mp.sqrt(2)) / 2,
        (0, 14.75, 4, 5), (0, 14.75, 6, 7)),
    Fit("gelu_grad_fit", _SLOPE, _without_root(_gelu_slope),
        (0, 14.75, 3, 4), (0, 14.75, 6, 6)),
)  # fmt: skip


class TablePlan(NamedTuple):
    """Polynomials over [0, end], eight to each binade of 1 + t."""

    name: str
    meaning: str
    curve: Curve
    end: float
    terms: int


TABLES = (
    TablePlan("exp2_table", "2^t", lambda t: mp.mpf(2) ** t, 1, 10),
    TablePlan("log2_table", "1 + log2(1 + t)", lambda t: 1 + mp.log(1 + t, 2), 1, 13),
    TablePlan("erf_table", "erf(t) / t", lambda t: mp.erf(t) / t, 6, 14),
    TablePlan("erfc_table", "erfc(t) exp(t^2)", _scaled_erfc, 28.5, 14),
    TablePlan("erfinv_table", "erfinv(x) / x, with t = -log2(1 - x^2)", _erfinv_ratio, 53, 13),
    TablePlan("gelu_grad_table", _SLOPE, _without_root(_gelu_slope), 40, 13),
    TablePlan("gelu_tanh_grad_table", _TANH_SLOPE, _without_root(_gelu_tanh_slope), 1, 14),
)
_PAIRED_TERMS = 3  # a table's leading coefficients have a low word too


def _constants() -> dict[str, tuple[str, Number]]:
    (c1, c3), root, log2e = _cubic(), _root(_gelu_tanh_slope), 1 / mp.ln2
    at_root = mp.exp(-root * (c1 + c3 * root**2))
    return {
        "log2_e": ("log2(e)", log2e),
        "half_log2_e": ("log2(e) / 2", log2e / 2),
        "sqrt_half": ("1 / sqrt(2)", mp.sqrt(0.5)),
        "density_at_0": ("1 / sqrt(2 pi)", 1 / mp.sqrt(2 * mp.pi)),
        "gelu_root": ("gelu'(-t) = 0", _root(_gelu_slope)),
        "gelu_tanh_root": ("gelu_tanh'(-t) = 0", root),
        "gate_1": ("c1 log2(e), where the tanh form is x / (1 + exp(-c1 x - c3 x^3))", c1 * log2e),
        "gate_3": ("c3 log2(e)", c3 * log2e),
        "gate_slope_1": ("c1", c1),
        "gate_slope_3": ("3 c3", 3 * c3),
        "secant_0": ("log2(E / E0) / (t - r), with E0 = E at the root r: constant term",
                     -(c1 + c3 * root**2) * log2e),
        "secant_1": ("its term in t", -c3 * root * log2e),
        "secant_2": ("its term in t^2", -c3 * log2e),
        "chord_0": ("-(g(t) - g(r)) / (t - r) / E0, with g = c1 t + 3 c3 t^3: constant term",
                    2 * c1 / at_root),
        "chord_1": ("its term in the secant above", 3 / log2e / at_root),
        "gate_at_root_inverse": ("1 / E0", 1 / at_root),
    }  # fmt: skip


def _rounded(value: Number, bits: int) -> float:
    with mp.workprec(bits):
        return float(+value)


def _literals(values: list[float], indent: str, suffix: str = "") -> str:
    spelt = [value.hex().replace("0000000p", "p") + suffix for value in values]
    lines = (", ".join(spelt[at : at + 4]) for at in range(0, len(spelt), 4))
    return f",\n{indent}".join(lines)


def _bound(errors: list[Number]) -> str:
    exponent = mp.ceil(10 * mp.log(max(errors), 2)) / 10
    return f"Relative error of the fit below 2^{mp.nstr(exponent, 3)}"


def _fit(fit: Fit) -> Iterator[str]:
    plans = ("Single", 24, "f", fit.single), ("Double", 53, "", fit.double)
    for kind, bits, suffix, plan in plans:
        low, high, top, bottom = plan
        points, checks = (fitting.nodes(mp.mpf(low), high, count) for count in (96, 400))
        found = fitting.rational(points, list(map(fit.curve, points)), top, bottom)
        above, below = ([_rounded(c, bits) for c in part] for part in found)
        errors = fitting.relative_errors(above, below, checks, list(map(fit.curve, checks)))
        body = f"horner(t,\n    {_literals(above, '    ', suffix)})"
        if bottom:
            body = f"quotient({body}, horner(t,\n    {_literals(below, '    ', suffix)}))"
        yield (
            f"// {fit.meaning}, for {low} <= t <= {high}.\n// {_bound(errors)}.\n"
            f"ULPWATCH_INLINE {kind} {fit.name}({kind} t) {{\n  return {body};\n}}\n"
        )


def _table(table: TablePlan) -> str:
    rows, errors, start = [], [], mp.zero
    while start <= table.end:
        radius = mp.ldexp(1, mp.frexp(1 + start)[1] - 5)
        exact = fitting.interpolant(table.curve, start + radius, radius, table.terms)
        high = [float(c) for c in exact]
        low = [float(c - h) for c, h in zip(exact[:_PAIRED_TERMS], high, strict=False)]
        kept = [mp.mpf(h) + (low[k] if k < _PAIRED_TERMS else 0) for k, h in enumerate(high)]
        checks = [radius * k / 2.001 for k in range(-2, 3)]
        values = [table.curve(start + radius + t) for t in checks]
        errors += fitting.relative_errors(kept, [1], checks, values)
        rows.append(f"  {{{_literals([*high, *low], '   ')}}},\n")
        start += 2 * radius
    return (
        f"// {table.meaning}, for 0 <= t <= {table.end}.\n// {_bound(errors)}.\n"
        f"static __device__ const double {table.name}[{len(rows)}][{table.terms} + {_PAIRED_TERMS}]"
        f" = {{\n{''.join(rows)}}};\n"
    )


def _constant(name: str, meaning: str, value: Number) -> str:
    double, single = float(value), _rounded(value, 24)
    words = [double, float(value - double), single, _rounded(value - single, 24)]
    return (
        f"// {meaning}\nULPWATCH_INLINE Constant {name}() {{\n"
        f"  return {{{_literals(words[:2], '')}, {_literals(words[2:], '', 'f')}}};\n}}\n"
    )


def headers() -> dict[str, str]:
    """Each generated header's text, by file name."""
    with mp.workprec(_BITS):
        constants = [_constant(name, *rest) for name, rest in _constants().items()]
        parts = {
            "coefficients.cuh": [*constants, *(text for fit in FITS for text in _fit(fit))],
            "tables.cuh": list(map(_table, TABLES)),
        }
    opening = f'{_HEAD}#include "arithmetic.cuh"\n\nnamespace ulpwatch::detail {{\n'
    closing = "}  // namespace ulpwatch::detail\n"
    return {name: "\n".join([opening, *blocks, closing]) for name, blocks in parts.items()}


if __name__ == "__main__":
    for name, text in headers().items():
        Path(sys.argv[1], name).write_text(text)
