"""The judge's rules, one input at a time: the error, the fault classes, and their counts.

These are the only statement of the rules. The block judge and the diagnosis both call them.
"""

import math
import sys
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ulpwatch.engine.model.tally import BUCKETS, FAULTS, SUM_SCALE, Tally
from ulpwatch.reference import order
from ulpwatch.reference.compiled import bits_of, jit, shifted
from ulpwatch.reference.exact import ERROR_CAP
from ulpwatch.reference.formats import Floats, Format, Mask, Ordinals
from ulpwatch.reference.forms import Function, Inputs
from ulpwatch.reference.oracle import Truth

NAN, INF, MISSED, WRONG_SIGN, FALSE_ZERO, FLUSHED, ZERO_SIGN, OUT_OF_RANGE, NON_MONOTONIC = (
    1 << number for number in range(len(FAULTS))
)
_CLASSES = len(FAULTS)
_LARGEST = sys.float_info.max


class FaultBounds(NamedTuple):
    least_normal: float  # of the output's format
    least_normal_input: float
    largest: float  # of the output's format
    low: float  # the function's range, rounded to the format
    high: float


@lru_cache(maxsize=256)
def fault_bounds(function: Function, fmt: Format) -> FaultBounds:
    out = function.output(fmt)
    return FaultBounds(
        out.least_normal, fmt.least_normal, out.largest, *order.bounds(function, fmt)
    )


@jit
def bin_of(edges: Floats, where: float) -> int:
    if math.isnan(where):
        return 2 * len(edges)
    low, high = 0, len(edges)
    while high - low > 1:
        middle = (low + high) >> 1
        if edges[middle] <= abs(where):
            low = middle
        else:
            high = middle
    return len(edges) - 1 - low if bits_of(where) < 0 else len(edges) + low


@jit
def bin_each(edges: Floats, where: Floats, out: Ordinals) -> None:
    for i in range(len(where)):
        out[i] = bin_of(edges, where[i])


@jit
def classify(bounds: FaultBounds, where: float, y: float, r: float) -> int:
    """The fault classes that one output meets, as a mask. `non_monotonic` needs a neighbour."""
    if math.isnan(y):
        return 0 if math.isnan(r) else NAN
    mask = OUT_OF_RANGE if y < bounds.low or y > bounds.high else 0
    if math.isinf(y) and y != r:
        mask |= INF
    if math.isfinite(y) and not math.isfinite(r):
        mask |= MISSED
    if (y < 0 < r) or (r < 0 < y):
        mask |= WRONG_SIGN
    if y == 0:
        if r == 0:
            mask |= ZERO_SIGN if bits_of(y) != bits_of(r) else 0
        elif abs(r) < bounds.least_normal or 0 < abs(where) < bounds.least_normal_input:
            mask |= FLUSHED
        elif math.isfinite(r):
            mask |= FALSE_ZERO
    return mask


@jit
def differs(y: float, r: float) -> bool:
    return y != r and not (math.isnan(y) and math.isnan(r))


@jit
def saturates(bounds: FaultBounds, y: float, r: float) -> bool:
    """Whether y is the nearest finite value to an r that has overflowed. A NaN keeps its sign."""
    return y == math.copysign(bounds.largest, r) and not math.isfinite(r)


@jit
def signed_error(y: float, r: float, offset: float, ulp_exponent: int) -> float:
    """(y - v) / ulp(v) for finite y and r."""
    gap = y - r
    steps = shifted(gap, -ulp_exponent)
    if math.isinf(gap):
        steps = shifted(y / 2 - r / 2, 1 - ulp_exponent)
    return min(max(steps - offset, -ERROR_CAP), ERROR_CAP)


@jit
def beats(row: Any, size: float, point: Any) -> bool:
    """Whether this error would be the row's worst. A tie goes to the lowest input bits."""
    if size == row["max_ulp"]:
        for k in range(len(point)):
            mine, theirs = np.uint64(bits_of(point[k])), np.uint64(bits_of(row["point"][k]))
            if mine != theirs:
                return bool(mine < theirs)
    return bool(size > row["max_ulp"])


@jit
def note_worst(row: Any, error: float, point: Any, y: float, r: float) -> None:
    if beats(row, abs(error), point):
        row["max_ulp"], row["error"], row["y"], row["expected"] = abs(error), error, y, r
        for k in range(len(point)):
            row["point"][k] = point[k]


@jit
def note_faults(row: Any, mask: int, count: int, where: float, point: Any, y: float) -> None:
    """Count `count` inputs in each class of the mask, and widen its range to take in this one."""
    for number in range(_CLASSES):
        if mask >> number & 1:
            fault = row["faults"][number]
            if fault["count"] == 0 or abs(where) < fault["onset"]:
                fault["onset"], fault["y"] = abs(where), y
                for k in range(len(point)):
                    fault["point"][k] = point[k]
            fault["count"] += count
            if not math.isnan(where):
                fault["low"], fault["high"] = min(fault["low"], where), max(fault["high"], where)


@jit
def note_miss(row: Any, miss: float, r: float) -> None:
    if miss > 0:
        row["max_miss"] = max(row["max_miss"], min(miss, _LARGEST))
        row["max_relative_miss"] = max(row["max_relative_miss"], miss / abs(r) if r else math.inf)


@jit
def classify_each(bounds: FaultBounds, where: Floats, y: Floats, r: Floats, out: Ordinals) -> None:
    for i in range(len(y)):
        out[i] = classify(bounds, where[i], y[i], r[i])


@jit
def errors(y: Floats, truth: Truth, out: Floats) -> None:
    """Each output's signed error, or NaN where it has none."""
    for i in range(len(y)):
        out[i] = math.nan
        if math.isfinite(y[i]) and math.isfinite(truth.rounded[i]):
            out[i] = signed_error(y[i], truth.rounded[i], truth.offset[i], truth.ulp_exponent[i])


@jit
def count(
    tally: Tally,
    edges: Floats,
    bounds: FaultBounds,
    inputs: Inputs,
    outputs: Floats,
    truth: Truth,
    reversed_: Mask,
) -> None:
    """Judge each output and add it to its bin."""
    for i in range(len(outputs)):
        where, y, r = truth.location[i], outputs[i], truth.rounded[i]
        row = tally[bin_of(edges, where)]
        row["inputs"] += 1
        row["misrounded"] += differs(y, r)
        mask = classify(bounds, where, y, r) | (NON_MONOTONIC if reversed_[i] else 0)
        if mask:
            note_faults(row, mask, 1, where, inputs[:, i], y)
        if not (math.isfinite(y) and math.isfinite(r)):
            row["saturated"] += saturates(bounds, y, r)
            continue

        exponent = truth.ulp_exponent[i]
        error = signed_error(y, r, truth.offset[i], exponent)
        size, condition = abs(error), truth.condition[i]
        absolute = abs(y - r) if size == ERROR_CAP else shifted(size, exponent)
        scaled = size
        if shifted(condition, truth.condition_exponent[i]) > 1:
            # From the absolute error where the cap has cut the ULP figure short.
            amount, scale = (absolute, -exponent) if size == ERROR_CAP else (size, 0)
            scaled = min(shifted(amount / condition, scale - truth.condition_exponent[i]), size)
        bucket = int(y != r)
        while 0 < bucket < len(BUCKETS) and size > BUCKETS[bucket]:
            bucket += 1
        row["measured"] += 1
        row["histogram"][bucket] += 1
        row["sum_ulp"] += size * SUM_SCALE
        row["max_abs"] = max(row["max_abs"], min(absolute, _LARGEST))
        row["max_scaled"] = max(row["max_scaled"], scaled)
        note_miss(row, abs(y - r), r)
        if size >= row["max_ulp"]:
            note_worst(row, error, inputs[:, i], y, r)
