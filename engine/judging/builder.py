"""Builds the tally of one chunk: takes outputs in sweep order, and picks a judge for each."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine.inputs.batches import Batch, InputRun
from ulpwatch.engine.judging import blocks, judge
from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.engine.model import tally
from ulpwatch.engine.model.parts import GROSS, NOISE
from ulpwatch.engine.model.ranges import is_judged_in_blocks
from ulpwatch.engine.model.tally import EndPoint, PartialTally
from ulpwatch.reference import oracle, order, regions, tables
from ulpwatch.reference.formats import Floats, Format, Mask, widen
from ulpwatch.reference.forms import Function, Inputs
from ulpwatch.reference.oracle import Truth
from ulpwatch.reference.oracle.point import compiled_format

_scratch = cache(blocks.scratch_for)
_SLICE = 2**14  # inputs judged at a time, so that their true values stay in the processor's cache


class TallyBuilder:
    def __init__(self, function: Function, fmt: Format, allowed: Sequence[str] = ()) -> None:
        """An output in an `allowed` fault class counts as right, if that is all that is wrong."""
        self._function, self._fmt, self._layout = function, fmt, regions.layout(fmt)
        self._allowed = sum(1 << k for k, name in enumerate(tally.FAULTS) if name in allowed)
        self._bounds = judge.fault_bounds(function, fmt)
        self._tally = tally.empty(len(self._layout))
        self._first: EndPoint | None = None
        self._last = self._end_point(math.nan, math.nan)

    def add(self, batch: Batch, y: NDArray[Any]) -> None:
        """Judge the outputs for the next batch of the sweep."""
        where = None
        if isinstance(batch, InputRun) and is_judged_in_blocks(self._function, self._fmt):
            with np.errstate(invalid="ignore"):
                where = self._add_run(batch, y.astype(np.float32, copy=False))
        if where is None:
            inputs, outputs = widen(batch.arrays(self._fmt)), widen(y)
            where = self._function.form.location(inputs)
            x_before = np.append(self._last.location, where[:-1])
            before = x_before, np.append(self._last.y, outputs[:-1])
            self._count(inputs, outputs, tally.reversals(self._function, *before, where, outputs))
        self._first = self._first or self._end_point(float(where[0]), float(y[0]))
        self._last = self._end_point(float(where[-1]), float(y[-1]))

    def add_scattered(self, inputs: Inputs, y: Floats) -> JudgedPoints:
        """Judge outputs that have no neighbours in a sweep."""
        y, truth = self._judge(inputs, y, np.zeros(len(y), np.bool_))
        return JudgedPoints.of(self._function, self._fmt, inputs, y, truth)

    def part(self) -> PartialTally:
        bins = np.flatnonzero(self._tally["inputs"])
        return PartialTally(bins, self._tally[bins], self._first or self._last, self._last)

    def _end_point(self, location: float, y: float) -> EndPoint:
        return EndPoint(location, y, judge.bin_of(self._layout.edges, location))

    @cached_property
    def _context(self) -> blocks.BlockContext:
        function, edges = self._function, self._layout.edges
        table, out = (
            tables.load(function.definition).table,
            compiled_format(function.output(self._fmt)),
        )
        return blocks.BlockContext(
            table, out, self._bounds, edges, *order.monotonic_pieces(function)
        )

    def _add_run(self, run: InputRun, y: NDArray[np.float32]) -> Floats | None:
        """Judge in blocks, and then what the blocks left. Gives the first and the last input.

        Blocks excuse nothing. So if an allowed fault occurs, this adds nothing and gives None.
        """
        scratch, fmt, last = _scratch(InputRun.BATCH), self._fmt, self._last.y
        ends = widen(fmt.at(np.array([run.first, run.first + run.size - 1])))
        if self._allowed:
            if np.isnan(ends).any():
                return None
            first, final = (judge.bin_of(self._layout.edges, end) for end in ends)
            rows = self._tally[first : final + 1]
            before = rows.copy()
        left = blocks.judge_run(self._context, scratch, self._tally, run.first, y, last)
        if self._allowed:
            met = (rows["faults"]["count"] != before["faults"]["count"]).any(axis=0)
            if any(self._allowed >> k & 1 for k in np.flatnonzero(met)):
                rows[:] = before
                return None
        if left:
            at = scratch.leftover[:left]
            x, x_before = (widen(fmt.at(run.first + at - back)) for back in (0, 1))
            outputs, y_before = widen(y[at]), np.where(at > 0, widen(y[at - 1]), last)
            reversed_ = tally.reversals(self._function, x_before, y_before, x, outputs)
            self._count(x[None], outputs, reversed_)
        return ends

    def _count(self, inputs: Inputs, y: Floats, reversed_: Mask) -> None:
        for start in range(0, len(y), _SLICE):
            at = slice(start, start + _SLICE)
            self._judge(np.ascontiguousarray(inputs[:, at]), y[at], reversed_[at])

    def _judge(self, inputs: Inputs, y: Floats, reversed_: Mask) -> tuple[Floats, Truth]:
        truth = oracle.evaluate(self._function, self._fmt, inputs, y)
        if self._allowed:
            y = np.where(self._excusable(y, truth) & self._allowed, truth.rounded, y)
        judge.count(self._tally, self._layout.edges, self._bounds, inputs, y, truth, reversed_)
        return y, truth

    def _excusable(self, y: Floats, truth: Truth) -> NDArray[np.int64]:
        """The fault classes of each output, less those whose name would understate its error."""
        faults, fmt = np.empty(len(y), np.int64), self._function.output(self._fmt)
        judge.classify_each(self._bounds, truth.location, y, truth.rounded, faults)
        with np.errstate(all="ignore"):
            size, noise = abs(truth.rounded), NOISE[fmt.bits]
            gap = abs(y - truth.rounded) / np.maximum(size, 1)
            slight = gap <= noise * 2.0 ** (1 - fmt.precision)
        faults[~slight] &= ~(judge.WRONG_SIGN | judge.OUT_OF_RANGE)
        faults[gap > GROSS] &= ~judge.FALSE_ZERO
        faults[size > noise * fmt.least_normal] &= ~judge.FLUSHED
        if fmt.largest < self._fmt.largest:  # past its range, a narrowing store may only saturate
            is_past = np.isinf(truth.rounded) | ((not fmt.has_infinity) & ~np.isnan(truth.location))
            faults[is_past & (y != np.copysign(fmt.largest, truth.rounded))] &= ~judge.MISSED
        return faults
