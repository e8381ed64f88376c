"""Vectorised passes over a block's outputs, which need no true values."""

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine.judging.judge import FaultBounds
from ulpwatch.reference.compiled import jit, single
from ulpwatch.reference.formats import Floats

Singles = NDArray[np.float32]
CLASSES, NOT_FINITE = 16, 0xFF00  # of outputs: by sign, by being out of range, and by rank


@jit
def scan_outputs(y: Singles, direction: float) -> tuple[float, float, int]:
    """The outputs with the least and the greatest bits, and how many move the wrong way."""
    bits, sign = y.view(np.int32), np.float32(direction)
    low = high = bits[0]
    reversals = np.int32(0)
    for i in range(len(y) - 1):
        low, high = min(low, bits[i + 1]), max(high, bits[i + 1])
        reversals = np.int32(reversals + (y[i + 1] * sign < y[i] * sign))
    return single(low), single(high), int(reversals)


@jit
def classify_outputs(bounds: FaultBounds, y: Singles, classes: NDArray[np.uint8]) -> int:
    """Number each output by all that its faults depend on. Gives a bit for each number met."""
    bits, low, high = y.view(np.int32), np.float32(bounds.low), np.float32(bounds.high)
    present = np.uint32(0)
    for i in range(len(y)):
        size = np.int32(bits[i] & 0x7FFFFFFF)
        rank = np.int32((size != 0) + (size >= 0x7F800000) + (size > 0x7F800000))
        number = np.uint32(4 * rank + 2 * ((y[i] < low) | (y[i] > high)) + (bits[i] < 0))
        classes[i], present = number, np.uint32(present | np.uint32(1) << number)
    return int(present)


@jit
def extent(classes: NDArray[np.uint8], wanted: int) -> tuple[int, int, int]:
    """The first and the last place of a class that is present, and how often it occurs."""
    start, end, count, number = 0, len(classes) - 1, np.int16(0), np.uint8(wanted)
    for i in range(len(classes)):
        count = np.int16(count + (classes[i] == number))
    while classes[start] != number:
        start += 1
    while classes[end] != number:
        end -= 1
    return start, end, int(count)


@jit
def gather_finite(ramp: Floats, y: Singles, kept_ramp: Floats, kept_y: Singles) -> int:
    count = 0
    for i in range(len(y)):
        kept_ramp[np.uint64(count)], kept_y[np.uint64(count)] = ramp[i], y[i]
        count += abs(y[i]) < np.float32(np.inf)
    return count
