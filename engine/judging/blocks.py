"""The block judge: the fast pass over consecutive float32 inputs.

Rounding 2^32 true values one by one takes minutes, but an output is misrounded exactly when its
error exceeds 1/2. So a block whose true values fit one polynomial is reduced to its statistics by
two vectorised loops. A block that does not fit, or has an error too near 1/2 to call, is halved.
What is left at the smallest size goes to `judge` one input at a time. Both give the same figures.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine.judging import judge
from ulpwatch.engine.judging.block_outputs import (
    CLASSES,
    NOT_FINITE,
    Singles,
    classify_outputs,
    extent,
    gather_finite,
    scan_outputs,
)
from ulpwatch.engine.judging.judge import FaultBounds
from ulpwatch.engine.model.tally import BUCKETS, SUM_SCALE, Tally
from ulpwatch.reference import compiled
from ulpwatch.reference.compiled import fma, jit, running_max, running_sum, single, two_to
from ulpwatch.reference.formats import Floats
from ulpwatch.reference.oracle import block as blocks
from ulpwatch.reference.oracle.block import Block, error_at, size_of
from ulpwatch.reference.oracle.point import CompiledFormat, expand, round_expansion
from ulpwatch.reference.tables.pieces import Table

Measures = tuple[float, float, float, int, int]
"""The largest, summed and largest scaled error; how many are surely, and maybe, misrounded."""
LARGEST, SMALLEST = 16384, 32
_FINE = 2.0**-40
"""In ULP. A block this exact names its worst input itself. Where the errors are level, as for
softplus near 0, every input would otherwise be a candidate for the table."""
_MEASURED = np.dtype([("start", "i8"), ("size", "i8"), ("least", "f8"), ("most", "f8")])


class BlockContext(NamedTuple):
    """What stays the same through a case."""

    table: Table
    fmt: CompiledFormat
    bounds: FaultBounds
    edges: Floats
    cuts: Floats  # see order.monotonic_pieces
    directions: Floats


class Scratch(NamedTuple):
    ramp: Floats  # u for a block of the largest size; a smaller block takes the middle of it
    work: Floats
    errors: Floats
    sizes: Singles  # the same, where few digits will do
    classes: NDArray[np.uint8]  # of each output of a block
    finite_ramp: Floats  # the finite outputs of a block that has others too, and their places
    finite_y: Singles
    measured: NDArray[np.void]  # each measured block, with bounds on its largest error
    leftover: NDArray[np.int64]  # indices for the judge


def scratch_for(length: int) -> Scratch:
    return Scratch(
        np.arange((1 - LARGEST) / 2, LARGEST / 2, dtype=np.float64),
        np.empty(blocks.SCRATCH),
        np.empty(LARGEST),
        np.empty(LARGEST, np.float32),
        np.empty(LARGEST, np.uint8),
        np.empty(LARGEST),
        np.empty(LARGEST, np.float32),
        np.empty(length // SMALLEST, _MEASURED),
        np.empty(length, np.int64),
    )


@jit
def judge_run(
    context: BlockContext, scratch: Scratch, tally: Tally, first: int, y: Singles, y_before: float
) -> int:
    """Tally the outputs at ordinals `first` onwards, all of one sign. Gives the leftover count."""
    start = measured = left = 0
    while start < len(y):
        size = LARGEST
        while size >= SMALLEST and ((first + start) % size or start + size > len(y)):
            size >>= 1
        before = _at(y, start - 1) if start else y_before
        while size >= SMALLEST:
            outputs = y[start : start + size]
            done, peak, bound = _reduce(context, scratch, tally, first + start, outputs, before)
            if done:
                entry = scratch.measured[measured]
                entry["start"], entry["size"] = start, size
                entry["least"] = peak - bound
                entry["most"] = peak + bound if bound > _FINE else peak - bound
                measured += peak >= 0
                break
            size >>= 1
        else:
            size = min(SMALLEST - (first + start) % SMALLEST, len(y) - start)
            for i in range(size):
                scratch.leftover[left + i] = start + i
            left += size
        start += size
    _find_worst(context, scratch, tally, first, y, scratch.measured[:measured])
    return left


@jit
def _input(ordinal: int) -> float:
    return single(ordinal) if ordinal >= 0 else -single(-1 - ordinal)


@jit
def _at(y: Singles, index: int) -> float:
    return np.float64(y[index])


@jit
def _note_faults(row: Any, mask: int, count: int, ordinal: int, y: float) -> None:
    judge.note_faults(row, mask, count, _input(ordinal), (_input(ordinal),), y)


@jit
def _fit(context: BlockContext, scratch: Scratch, first: int, size: int) -> tuple[Block, Floats]:
    """The block from ordinal `first`, as a polynomial in the ramp that is given with it."""
    low, high = _input(first), _input(first + size - 1)
    inner, outer = (low, high) if first >= 0 else (high, low)
    b = blocks.fit(context.table, context.fmt, inner, outer, size, scratch.work)
    direction, p, w = 1.0 if first >= 0 else -1.0, b.terms, b.weight
    terms = (p[0], direction * p[1], p[2], direction * p[3], p[4])
    weight = (w[0], direction * w[1], w[2])
    ascending = Block(
        b.usable, b.inner, b.outer, b.ulp_exponent, b.base, direction * b.slope, terms,
        b.error_bound, b.tie_break, b.grains, weight, b.straight,
    )  # fmt: skip
    return ascending, scratch.ramp[(LARGEST - size) // 2 : (LARGEST + size) // 2]


@jit
def _kind(value: float, least_normal: float) -> int:
    """Number a value by its sign and by being zero, subnormal, normal, infinite or NaN."""
    size = abs(value)
    rank = (size != 0) + (not size < least_normal) + (not size < math.inf) + math.isnan(size)
    return 2 * rank + (compiled.bits_of(value) < 0)


@compiled.inlined
def _measure_as(block: Block, straight: bool, ramp: Floats, y: Singles) -> Measures:
    per_ulp, w = two_to(-block.ulp_exponent), block.weight
    margin = block.error_bound + 2.0**-44
    peak = total = scaled = 0.0
    surely = maybe = 0
    for i in range(len(y)):
        u = ramp[i]
        error = error_at(block, straight, per_ulp, u, y[i])
        size, untied = abs(error), abs(error - block.tie_break)
        peak, total = running_max(peak, size), running_sum(total, size)
        if not straight:
            scaled = running_max(scaled, size * fma(fma(w[2], u, w[1]), u, w[0]))
        surely += untied > 0.5 + margin
        maybe += untied >= 0.5 - margin
    return peak, total, peak * w[0] if straight else scaled, surely, maybe


@jit
def _measure(block: Block, ramp: Floats, y: Singles, level: bool) -> Measures:
    """Measure a block's errors. `level` says that its outputs are all the same."""
    p, n = block.terms, len(y)
    if level and block.slope == p[0] == p[1] == p[2] == p[3] == p[4] == 0:
        # So are the true values, and the weight is greatest at one end.
        peak, _, one, surely, maybe = _measure_as(block, False, ramp[:1], y[:1])
        other = _measure_as(block, False, ramp[n - 1 :], y[:1])[2]
        return peak, peak * n, max(one, other), surely * n, maybe * n
    if block.straight:
        return _measure_as(block, True, ramp, y)
    return _measure_as(block, False, ramp, y)


@jit
def _reduce(
    context: BlockContext, scratch: Scratch, tally: Tally, first: int, y: Singles, y_before: float
) -> tuple[bool, float, float]:
    """Tally one block, if it can be done. Also gives its largest error (or -1), and its bound."""
    refused, size, bounds = (False, -1.0, 0.0), len(y), context.bounds
    x_before, low, high = _input(first - 1), _input(first), _input(first + size - 1)
    number = judge.bin_of(context.edges, low)
    if number != judge.bin_of(context.edges, high):
        return refused
    piece = 0
    for cut in context.cuts:
        if x_before <= cut <= high:
            return refused
        piece += cut < low
    direction = context.directions[piece]
    if math.isnan(direction):
        return refused

    y_low, y_high, reversals = scan_outputs(y, direction)
    kind = _kind(y_low, 0.0)
    uniform = kind == _kind(y_high, 0.0)
    uniform &= (y_low < bounds.low) == (y_high < bounds.low)
    uniform &= (y_low > bounds.high) == (y_high > bounds.high)
    block, ramp = _fit(context, scratch, first, size)
    r, normal = block.inner, bounds.least_normal
    if not block.usable or _kind(r, normal) != _kind(block.outer, normal):
        return refused

    row, peak = tally[number], -1.0
    present = 0 if uniform else classify_outputs(bounds, y, scratch.classes)
    finite = y[:0] if uniform and not math.isfinite(y_low) else y
    if present & NOT_FINITE:
        count = gather_finite(ramp, y, scratch.finite_ramp, scratch.finite_y)
        finite, ramp = scratch.finite_y[:count], scratch.finite_ramp[:count]
    if not math.isfinite(r):
        is_alike = y_low == y_high or (uniform and not len(finite))
        _count_unmeasured(row, bounds, y[:1] if is_alike else y, r, size)
    elif len(finite):
        peak, total, scaled, surely, maybe = _measure(block, ramp, finite, y_low == y_high)
        if surely != maybe:
            if not block.grains:
                return refused
            surely += _odd_ties(block, ramp, finite)
        peak = size_of(block, peak)
        row["measured"] += len(finite)
        row["misrounded"] += surely + size - len(finite)
        row["sum_ulp"] += total * SUM_SCALE
        row["max_abs"] = max(row["max_abs"], peak * two_to(block.ulp_exponent))
        row["max_scaled"] = max(row["max_scaled"], scaled)
        _sort_errors(row, block, ramp, finite, scratch.sizes, peak, surely)
        if surely:
            miss = _miss(block, context.fmt, peak, abs(y_low) if uniform else 0.0)
            judge.note_miss(row, miss, min(abs(block.inner), abs(block.outer)))
    else:
        row["misrounded"] += size
    row["inputs"] += size

    # The first output of each class stands for all of it, and the last widens the faults' range.
    for each in range(1 if uniform else CLASSES):
        if uniform or present >> each & 1:
            start, end, count = (
                (0, size - 1, size) if uniform else extent(scratch.classes[:size], each)
            )
            mask = judge.classify(bounds, low, _at(y, start), r)
            if mask:
                _note_faults(row, mask, count, first + start, _at(y, start))
                _note_faults(row, mask, 0, first + end, _at(y, end))
    if y[0] * direction < y_before * direction:
        _note_faults(row, judge.NON_MONOTONIC, 1, first, _at(y, 0))
    if reversals:
        _note_reversals(row, first, y, direction, reversals)
    return True, peak, 0.0 if block.grains else block.error_bound


@jit
def _odd_ties(block: Block, ramp: Floats, y: Singles) -> int:
    """How many outputs are half a ULP from an exact value, and on its odd side."""
    per_ulp, margin, odd = two_to(-block.ulp_exponent), 0.25 / block.grains, 0
    for i in range(len(y)):
        is_tie = abs(abs(error_at(block, False, per_ulp, ramp[i], y[i])) - 0.5) < margin
        half = y[i] * (per_ulp / 2)
        odd += is_tie & (np.rint(half) != half)
    return odd


@jit
def _sort_errors(
    row: Any, block: Block, ramp: Floats, y: Singles, sizes: Singles, peak: float, wrong: int
) -> None:
    """Add a block to the histogram. It is read again only if it has an error above 1 ULP."""
    counts, per_ulp = row["histogram"], two_to(-block.ulp_exponent)
    counts[0] += len(y) - wrong
    if peak > BUCKETS[1]:
        for i in range(len(y)):
            sizes[i] = abs(error_at(block, False, per_ulp, ramp[i], y[i]))
    for bucket in range(1, len(BUCKETS)):
        above, bound = np.int32(0), np.float32(BUCKETS[bucket])
        if peak > bound:
            for i in range(len(y)):
                above = np.int32(above + (sizes[i] > bound))
        counts[bucket] += wrong - above
        wrong = int(above)
    counts[len(BUCKETS)] += wrong


@jit
def _miss(block: Block, fmt: CompiledFormat, peak: float, least_output: float) -> float:
    """A bound on |y - r|. It is a whole number of ULP, unless some y lies in a finer binade."""
    steps, ulp = peak + block.error_bound + 0.5, two_to(block.ulp_exponent)
    whole = block.ulp_exponent + fmt.precision - 1 == fmt.emin
    whole |= least_output >= ulp * two_to(fmt.precision - 1)
    return float(np.floor(steps) if whole else steps) * ulp


@jit
def _count_unmeasured(row: Any, bounds: FaultBounds, y: Singles, r: float, size: int) -> None:
    """Count `size` outputs where r is not finite. If `y` has only one, it stands for all."""
    wrong = saturated = 0
    for i in range(len(y)):
        wrong += judge.differs(_at(y, i), r)
        saturated += judge.saturates(bounds, _at(y, i), r)
    row["misrounded"] += wrong * (size // len(y))
    row["saturated"] += saturated * (size // len(y))


@jit
def _note_reversals(row: Any, first: int, y: Singles, direction: float, count: int) -> None:
    low, high = 1, len(y) - 1
    while not y[low] * direction < y[low - 1] * direction:
        low += 1
    while not y[high] * direction < y[high - 1] * direction:
        high -= 1
    _note_faults(row, judge.NON_MONOTONIC, count, first + low, _at(y, low))
    _note_faults(row, judge.NON_MONOTONIC, 0, first + high, _at(y, high))


@jit
def _find_worst(
    context: BlockContext, scratch: Scratch, tally: Tally, first: int, y: Singles, measured: Any
) -> None:
    """Revisit only the blocks that can hold their bin's worst input, lowest bits first."""
    number, threshold = -1, 0.0
    for k in range(len(measured)):
        entry = measured[k if first >= 0 else len(measured) - 1 - k]
        start, size = entry["start"], entry["size"]
        inner = _input(first + start + (0 if first >= 0 else size - 1))
        if judge.bin_of(context.edges, inner) != number:
            number, threshold = judge.bin_of(context.edges, inner), 0.0
            for other in measured:
                there = _input(first + other["start"])
                if other["least"] > threshold and judge.bin_of(context.edges, there) == number:
                    threshold = other["least"]
        if entry["most"] >= threshold and judge.beats(tally[number], entry["most"], (inner,)):
            outputs = y[start : start + size]
            _revisit(context, scratch, tally[number], first + start, outputs, threshold)


@jit
def _revisit(
    context: BlockContext, scratch: Scratch, row: Any, first: int, y: Singles, threshold: float
) -> None:
    """Give each input that may reach `threshold` to the table, which is finer than the block."""
    block, ramp = _fit(context, scratch, first, len(y))
    per_ulp, reach = two_to(-block.ulp_exponent), scratch.errors
    fine, peak = block.error_bound <= _FINE or block.grains != 0, 0.0
    error_bound = 0.0 if fine else block.error_bound
    for i in range(len(y)):
        size = size_of(block, error_at(block, False, per_ulp, ramp[i], y[i])) + error_bound
        reach[i] = size if size < math.inf else -1.0
        peak = running_max(peak, reach[i])
    threshold = peak if fine else threshold
    for k in range(len(y)):
        i = k if first >= 0 else len(y) - 1 - k
        if reach[i] < threshold:
            continue
        x = _input(first + i)
        if judge.beats(row, reach[i], (x,)):
            value = expand(context.table, context.fmt, x, -0.0, 1.0, 1.0)
            r, offset, certain = round_expansion(value, context.fmt)
            if not certain:
                raise ArithmeticError("the table cannot round an input that its block could")
            error = judge.signed_error(_at(y, i), r, offset, value.ulp_exponent)
            judge.note_worst(row, math.copysign(size_of(block, error), error), (x,), _at(y, i), r)
        if fine:
            return
