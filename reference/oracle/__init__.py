"""True values for arrays, hundreds of times faster than mpmath.

`table` fits polynomials to a function's mpmath definition. `point` evaluates them at one input
with a known error bound, and `block` over a run of consecutive inputs. Where that bound leaves the
rounding open, mpmath decides. So the fast way changes the time, and never a result.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp
from numpy.typing import NDArray

from ulpwatch.reference import exact
from ulpwatch.reference.compiled import jit
from ulpwatch.reference.formats import Floats, Format
from ulpwatch.reference.forms import Function, Inputs
from ulpwatch.reference.oracle import point, table


class Truth(NamedTuple):
    """The true value v = rounded + offset 2^ulp_exponent, for each input."""

    location: Floats  # rounded towards zero, so that it lies in the exact location's region
    rounded: Floats
    offset: Floats
    condition: Floats  # |x f'(x) / f(x)| = condition 2^condition_exponent
    condition_exponent: NDArray[np.int64]
    ulp_exponent: NDArray[np.int64]
    by_table: NDArray[np.bool_]  # false where mpmath had to decide


def evaluate(function: Function, fmt: Format, inputs: Inputs) -> Truth:
    definition, (x, addend) = function.definition, function.form.addends(inputs)
    kinds = ("f8", "f8", "f8", "f8", "i8", "i8", "?")
    columns: list[Any] = [np.empty(len(x), kind) for kind in kinds]
    truth = Truth(*columns)
    if definition.tabulated:
        _from_table(table.load(definition), point.compiled_format(fmt), x, addend, truth)
    else:
        truth.location[:], truth.by_table[:], truth.condition[:] = x, False, math.nan
    for i in np.flatnonzero(~truth.by_table):
        value = function.exact(fmt, inputs[:, i])
        truth.rounded[i], truth.offset[i] = value.rounded, value.offset
        truth.ulp_exponent[i] = value.ulp_exponent
        if math.isnan(truth.condition[i]):
            condition = exact.condition(definition, fmt, float(x[i]), float(addend[i]))
            size, exponent = mp.frexp(condition)
            truth.condition[i], truth.condition_exponent[i] = size, max(min(exponent, 9999), -9999)
    return truth


@jit
def _from_table(
    pieces: table.Table, fmt: point.CompiledFormat, x: Floats, addend: Floats, truth: Truth
) -> None:
    for i in range(len(x)):
        value = point.expand(pieces, fmt, x[i], addend[i])
        truth.rounded[i], truth.offset[i], truth.by_table[i] = point.round_expansion(value, fmt)
        truth.location[i] = point.location(x[i], addend[i])
        truth.ulp_exponent[i] = value.ulp_exponent
        truth.condition[i], truth.condition_exponent[i] = value.condition, value.condition_exponent
