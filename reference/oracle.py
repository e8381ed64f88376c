"""True values for arrays: the fast oracle, and mpmath for each input that it cannot decide."""

import math
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp
from numpy.typing import NDArray

from ulpwatch.reference import exact, table
from ulpwatch.reference.compiled import jit
from ulpwatch.reference.custom import Custom
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import Floats, Format
from ulpwatch.reference.point import Shape, expand, settle, shape_of


class Truth(NamedTuple):
    """v = rounded + offset 2^ulp_exponent, for each input."""

    rounded: Floats
    offset: Floats
    ulp_exponent: NDArray[np.int64]
    condition: Floats  # |x f'(x) / f(x)| = condition 2^condition_exponent
    condition_exponent: NDArray[np.int64]
    by_table: NDArray[np.bool_]  # false where mpmath had to decide


def arguments(function: Function, fmt: Format, x: Any, x2: Any) -> list[Floats]:
    """A caller's inputs, checked against the function and the format, in one shape."""
    if (x2 is not None) != (function.inputs == 2):
        need = "two inputs: give x2" if function.inputs == 2 else "one input: leave out x2"
        raise UsageError(f"{function.name} takes {need}.")
    if x2 is None:
        return [fmt.accept(x, "x")]
    first, second = fmt.accept(x, "x"), fmt.accept(x2, "x2")
    try:
        return [column.copy() for column in np.broadcast_arrays(first, second)]
    except ValueError:
        raise UsageError(f"x has shape {first.shape} and x2 {second.shape}.") from None


def second_input(x: Floats, x2: Floats | None) -> Floats:
    """x2, or the -0 that leaves every x as it is when added."""
    return np.full(len(x), -0.0) if x2 is None else x2


def evaluate(function: Function, fmt: Format, x: Floats, x2: Floats | None = None) -> Truth:
    x2, n = second_input(x, x2), len(x)
    truth = Truth(
        np.empty(n),
        np.empty(n),
        np.empty(n, np.int64),
        np.empty(n),
        np.empty(n, np.int64),
        np.empty(n, np.bool_),
    )
    if function.tabulated:
        _from_table(table.load(function), shape_of(fmt), x, x2, truth)
    else:
        truth.by_table[:], truth.condition[:] = False, math.nan
    for i in np.flatnonzero(~truth.by_table):
        value = exact.evaluate(function, fmt, float(x[i]), float(x2[i]))
        truth.rounded[i], truth.offset[i] = value.rounded, value.offset
        truth.ulp_exponent[i] = value.ulp_exponent
        if math.isnan(truth.condition[i]):
            if isinstance(function, Custom):
                condition = function.condition(fmt, float(x[i]))
            else:
                condition = exact.condition(function, float(x[i]), float(x2[i]))
            size, exponent = mp.frexp(condition)
            truth.condition[i], truth.condition_exponent[i] = size, max(min(exponent, 9999), -9999)
    return truth


@jit
def _from_table(pieces: table.Table, shape: Shape, x: Floats, x2: Floats, truth: Truth) -> None:
    for i in range(len(x)):
        value = expand(pieces, shape, x[i], x2[i])
        truth.rounded[i], truth.offset[i], truth.by_table[i] = settle(value, shape)
        truth.ulp_exponent[i] = value.ulp_exponent
        truth.condition[i] = value.condition
        truth.condition_exponent[i] = value.condition_exponent
