"""True values for arrays, hundreds of times faster than mpmath.

`tables` fits polynomials to a function's mpmath definition. `point` evaluates them at one input
with a known error bound, and `block` over a run of consecutive inputs. Where that bound leaves the
rounding open, mpmath decides. So the fast way changes the time, and never a result.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp
from numpy.typing import NDArray

from ulpwatch.reference import exact, tables
from ulpwatch.reference.compiled import jit, two_sum
from ulpwatch.reference.formats import Floats, Format
from ulpwatch.reference.forms import Function, Inputs
from ulpwatch.reference.oracle import point
from ulpwatch.reference.tables.pieces import PIECE, UNFITTED, Table

_NO_TABLE = np.zeros((2, 1), PIECE)
_NO_TABLE["kind"] = UNFITTED


class Truth(NamedTuple):
    """The true value v = rounded + offset 2^ulp_exponent, for each input."""

    location: Floats  # rounded towards zero, so that it lies in the exact location's region
    rounded: Floats
    offset: Floats
    condition: Floats  # |x f'(x) / f(x)| = condition 2^condition_exponent
    condition_exponent: NDArray[np.int64]
    ulp_exponent: NDArray[np.int64]
    by_table: NDArray[np.bool_]  # false where mpmath had to decide


def evaluate(function: Function, fmt: Format, inputs: Inputs, y: Floats | None = None) -> Truth:
    """The truth for inputs in `fmt`. At a kink, it is the right value that is nearest to y."""
    form, out, count = function.form, function.output(fmt), inputs.shape[1]
    kinds = ("f8", "f8", "f8", "f8", "i8", "i8", "?")
    columns: list[Any] = [np.empty(count, kind) for kind in kinds]
    truth = Truth(*columns)
    table = tables.load(function.definition).table if form.own == 1 else _NO_TABLE
    x, addend = map(np.ascontiguousarray, form.addends(inputs))
    factors = np.ascontiguousarray(form.multipliers(inputs))
    _from_table(table, point.compiled_format(out), x, addend, factors, truth)
    left = np.flatnonzero(~truth.by_table)
    points = inputs[:, left]
    if form.is_sum:  # many pairs have one sum, such as a power of two whose root is exact
        _as_total_and_rest(points[0], points[form.own])
    for i, at in zip(left.tolist(), points.T.copy(), strict=True):
        options, condition = _by_mpmath(function, out, at.tobytes(), math.isnan(truth.condition[i]))
        value = exact.chosen(options, out, None if y is None else float(y[i]))
        truth.rounded[i], truth.offset[i] = value.rounded, value.offset
        truth.ulp_exponent[i] = value.ulp_exponent
        if condition:
            truth.condition[i], truth.condition_exponent[i] = condition
    return truth


def _as_total_and_rest(x: Floats, addend: Floats) -> None:
    """Change each pair to its rounded sum and what that lost, unless the sum overflows."""
    with np.errstate(all="ignore"):
        total, lost = two_sum.py_func(x, addend)  # type: ignore[attr-defined]
    is_finite = np.isfinite(lost) & (total != 0)
    x[is_finite], addend[is_finite] = total[is_finite], lost[is_finite]


@lru_cache(maxsize=2**17)  # the probes and the diagnosis come back to the sweep's inputs
def _by_mpmath(
    function: Function, out: Format, point: bytes, with_condition: bool
) -> tuple[tuple[exact.Exact, ...], tuple[float, int] | None]:
    call = function.call(np.frombuffer(point))
    options = exact.evaluate(call, out)
    if not with_condition:
        return options, None
    found = mp.one if call.special else exact.condition(call.definition, call.argument, -out.emin)
    size, exponent = mp.frexp(found)
    return options, (float(size), max(min(exponent, 9999), -9999))


@jit
def _from_table(
    table: Table,
    fmt: point.CompiledFormat,
    x: Floats,
    addend: Floats,
    factors: Inputs,
    truth: Truth,
) -> None:
    for i in range(len(x)):
        first = factors[0, i] if len(factors) > 0 else 1.0
        second = factors[1, i] if len(factors) > 1 else 1.0
        value = point.expand(table, fmt, x[i], addend[i], first, second)
        truth.rounded[i], truth.offset[i], truth.by_table[i] = point.round_expansion(value, fmt)
        truth.location[i] = point.location(x[i], addend[i])
        truth.ulp_exponent[i] = value.ulp_exponent
        truth.condition[i], truth.condition_exponent[i] = value.condition, value.condition_exponent
