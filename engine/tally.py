"""The statistics of a set of inputs, in a form that can be added up."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference import order
from ulpwatch.reference.definition import Function
from ulpwatch.reference.formats import Floats, Format

FAULTS = (
    "nan",
    "inf",
    "missed_special",
    "wrong_sign",
    "false_zero",
    "flushed",
    "zero_sign",
    "out_of_range",
    "non_monotonic",
)
UNMEASURED = FAULTS[:3]  # these have no ULP figure
BUCKETS = (0.5, 1.0, 2.0, 4.0, 16.0, 256.0, 65536.0)
"""Of the histogram: correctly rounded outputs, then errors up to each bound, then all above."""
SUM_SCALE = 2.0**-32
"""Errors are summed times this, so that 2^32 errors at the cap do not overflow."""

FAULT = np.dtype(
    [
        ("count", "i8"),
        ("low", "f8"),  # the range of x, or of x + x2; low > high where all were NaN
        ("high", "f8"),
        ("onset", "f8"),  # the least magnitude, and the input and output there
        ("x", "f8"),
        ("x2", "f8"),
        ("y", "f8"),
    ]
)
ROW = np.dtype(
    [
        ("inputs", "i8"),
        ("measured", "i8"),  # inputs with a ULP figure: y and r are finite
        ("misrounded", "i8"),
        ("histogram", "i8", len(BUCKETS) + 1),
        ("sum_ulp", "f8"),
        ("max_abs", "f8"),
        ("max_scaled", "f8"),
        ("max_miss", "f8"),  # bounds on |y - r| and on |y - r| / |r|, which a tolerance must cover
        ("max_relative_miss", "f8"),
        ("max_ulp", "f8"),  # -1 until an input is measured; the fields below are its witness
        ("error", "f8"),
        ("x", "f8"),
        ("x2", "f8"),
        ("y", "f8"),
        ("expected", "f8"),
        ("faults", FAULT, len(FAULTS)),
    ]
)
Tally = NDArray[np.void]

_WITNESS = ["max_ulp", "error", "x", "x2", "y", "expected"]


class Point(NamedTuple):
    x: float
    y: float
    bin: int


class Part(NamedTuple):
    """The bins that one chunk of a sweep touched, and its end points, which have neighbours."""

    bins: NDArray[np.intp]
    rows: Tally
    first: Point
    last: Point


def reversals(
    function: Function, fmt: Format, x_before: Floats, y_before: Floats, x: Floats, y: Floats
) -> NDArray[np.bool_]:
    """Where y moves against the true direction. The fault counts at the greater input."""
    way = order.directions(function, fmt, x_before, x)
    return ((way > 0) & (y < y_before)) | ((way < 0) & (y > y_before))


def absorb(tally: Tally, part: Part, function: Function, fmt: Format, before: Point | None) -> None:
    """Add a part to a case's tally. `before` is where the part before it ended."""
    tally[part.bins] = combine(np.stack([tally[part.bins], part.rows]))
    x, y, number = part.first
    if before is None or function.inputs == 2:
        return
    if reversals(function, fmt, *np.array([[before.x], [before.y], [x], [y]]))[0]:
        seam = empty(1)
        seam["faults"][0, FAULTS.index("non_monotonic")] = (1, x, x, abs(x), x, -0.0, y)
        tally[number] = total(np.append(tally[number], seam))


def empty(bins: int) -> Tally:
    tally = np.zeros(bins, ROW)
    tally["max_ulp"] = -1
    faults = tally["faults"]
    faults["low"], faults["high"], faults["onset"] = math.inf, -math.inf, math.nan
    return tally


def combine(rows: Tally) -> Tally:
    """Add up a two-dimensional tally along its first axis, in that order.

    A tie between witnesses goes to the lowest input bits, which order alike in every format.
    """
    total = np.empty(rows.shape[1], ROW)
    for name in ("inputs", "measured", "misrounded", "histogram", "sum_ulp"):
        total[name] = rows[name].cumsum(axis=0)[-1]
    for name in ("max_abs", "max_scaled", "max_miss", "max_relative_miss"):
        total[name] = rows[name].max(axis=0)
    total[_WITNESS] = _first_by(rows, -rows["max_ulp"])[_WITNESS]

    faults, summed = rows["faults"], total["faults"]
    summed[...] = _first_by(faults, faults["onset"], faults["count"] == 0)
    summed["count"] = faults["count"].sum(axis=0)
    summed["low"], summed["high"] = faults["low"].min(axis=0), faults["high"].max(axis=0)
    return total


def total(rows: Tally) -> np.void:
    row: np.void = combine(rows[:, None])[0]
    return row


def ranking(rows: Tally, *keys: NDArray[np.generic]) -> NDArray[np.intp]:
    """The order along axis 0: by the last key, then by the others, then by input bits."""
    bits = (rows[name].view(np.uint64) for name in ("x2", "x"))
    order: NDArray[np.intp] = np.lexsort((*bits, *keys), axis=0)
    return order


def _first_by(rows: Tally, *keys: NDArray[np.generic]) -> Tally:
    chosen: Tally = np.take_along_axis(rows, ranking(rows, *keys)[:1], axis=0)[0]
    return chosen
