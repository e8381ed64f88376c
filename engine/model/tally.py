"""A tally: the statistics of a set of inputs by bin, in a form that can be added up.

Each worker tallies its own chunk of a sweep. Adding the parts in sweep order gives the same figures
on any number of workers, in memory that does not grow with the sweep.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference import order
from ulpwatch.reference.formats import Floats, Mask
from ulpwatch.reference.forms import ARGUMENTS, Function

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
"""The histogram counts correctly rounded outputs, errors up to each bound, and all above."""
SUM_SCALE = 2.0**-32
"""Errors are summed times this, so that 2^32 errors at the cap do not overflow."""

_POINT = ("point", "f8", len(ARGUMENTS))  # NaN stands for each argument that the form lacks
FAULT = np.dtype(
    [
        ("count", "i8"),
        ("low", "f8"),  # the range of locations; low > high where all were NaN
        ("high", "f8"),
        ("onset", "f8"),  # the least magnitude, and the input and output there
        _POINT,
        ("y", "f8"),
    ]
)
ROW = np.dtype(
    [
        ("inputs", "i8"),
        ("measured", "i8"),  # inputs with a ULP figure: y and r are finite
        ("misrounded", "i8"),
        ("saturated", "i8"),  # of the `missed_special` outputs: the largest value, with r's sign
        ("histogram", "i8", len(BUCKETS) + 1),
        ("sum_ulp", "f8"),
        ("max_abs", "f8"),
        ("max_scaled", "f8"),
        ("max_miss", "f8"),  # bounds on |y - r| and on |y - r| / |r|, which a tolerance must cover
        ("max_relative_miss", "f8"),
        ("max_ulp", "f8"),  # -1 until an input is measured; the fields below are its witness
        ("error", "f8"),
        _POINT,
        ("y", "f8"),
        ("expected", "f8"),
        ("faults", FAULT, len(FAULTS)),
    ]
)
Tally = NDArray[np.void]

_WITNESS = ["max_ulp", "error", "point", "y", "expected"]


class EndPoint(NamedTuple):
    location: float
    y: float
    bin: int


class PartialTally(NamedTuple):
    """The bins that one chunk of a sweep touched, and its end points, which have neighbours."""

    bins: NDArray[np.intp]
    rows: Tally
    first: EndPoint
    last: EndPoint


def reversals(function: Function, x_before: Floats, y_before: Floats, x: Floats, y: Floats) -> Mask:
    """Where y moves against the true direction. The fault counts at the greater input."""
    way = order.directions(function, x_before, x)
    return ((way > 0) & (y < y_before)) | ((way < 0) & (y > y_before))


def absorb(tally: Tally, part: PartialTally, function: Function, before: EndPoint | None) -> None:
    """Add a part to a case's tally. `before` is where the part before it ended."""
    tally[part.bins] = combine(np.stack([tally[part.bins], part.rows]))
    x, y, number = part.first
    if before and reversals(function, *np.array([[before.location], [before.y], [x], [y]]))[0]:
        seam = empty(1)
        fault = seam["faults"][0, FAULTS.index("non_monotonic")]
        fault["count"], fault["onset"], fault["y"] = 1, abs(x), y
        fault["low"] = fault["high"] = fault["point"][0] = x
        tally[number] = total(np.append(tally[number], seam))


def empty(bins: int) -> Tally:
    tally = np.zeros(bins, ROW)
    tally["max_ulp"] = -1
    faults = tally["faults"]
    faults["low"], faults["high"], faults["onset"] = math.inf, -math.inf, math.nan
    tally["point"] = faults["point"] = math.nan
    return tally


def combine(rows: Tally) -> Tally:
    """Add up a two-dimensional tally along its first axis, in that order.

    A tie between witnesses goes to the lowest input bits, which order alike in every format.
    """
    total = np.empty(rows.shape[1], ROW)
    for name in ("inputs", "measured", "misrounded", "saturated", "histogram", "sum_ulp"):
        total[name] = rows[name].cumsum(axis=0)[-1]
    for name in ("max_abs", "max_scaled", "max_miss", "max_relative_miss"):
        total[name] = rows[name].max(axis=0)
    total[_WITNESS] = _first_by(rows, badness(rows))[_WITNESS]

    faults, summed = rows["faults"], total["faults"]
    summed[...] = _first_by(faults, faults["onset"], faults["count"] == 0)
    summed["count"] = faults["count"].sum(axis=0)
    summed["low"], summed["high"] = faults["low"].min(axis=0), faults["high"].max(axis=0)
    return total


def total(rows: Tally) -> np.void:
    row: np.void = combine(rows[:, None])[0]
    return row


def badness(rows: Tally) -> NDArray[np.int64]:
    """A key that puts the worst row first. Errors that differ only by the oracle's noise tie, as
    those of a square root do from one binade to the next but one."""
    return -((rows["max_ulp"].copy().view(np.int64) + 2**11) >> 12)


def ranking(rows: Tally, *keys: NDArray[np.generic]) -> NDArray[np.intp]:
    """The order along axis 0: by the last key, then by the others, then by input bits."""
    bits = np.moveaxis(rows["point"].view(np.uint64), -1, 0)[::-1]
    order: NDArray[np.intp] = np.lexsort((*bits, *keys), axis=0)
    return order


def _first_by(rows: Tally, *keys: NDArray[np.generic]) -> Tally:
    chosen: Tally = np.take_along_axis(rows, ranking(rows, *keys)[:1], axis=0)[0]
    return chosen
