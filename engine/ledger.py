"""A case's running tally: takes outputs in sweep order and sends each to the right pass."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine import judge, regions, screen, tally
from ulpwatch.engine.points import Points
from ulpwatch.engine.sweeps import Batch, Span
from ulpwatch.engine.tally import Part, Point
from ulpwatch.reference import oracle, order, table
from ulpwatch.reference.definition import Function
from ulpwatch.reference.formats import Floats, Format, widen
from ulpwatch.reference.point import shape_of

_scratch = cache(screen.scratch_for)
_SLICE = 2**14  # inputs judged at a time, so that their true values stay in the processor's cache


class Ledger:
    def __init__(self, function: Function, fmt: Format, excused: Sequence[str] = ()) -> None:
        """An output in an `excused` fault class counts as right."""
        self._function, self._fmt = function, fmt
        self._excused = sum(1 << tally.FAULTS.index(name) for name in excused)
        layout = regions.layout(fmt)
        self._edges = layout.edges
        self._limits = judge.Limits(fmt.least_normal, *order.bounds(function, fmt))
        self._tally = tally.empty(len(layout))
        self._first: Point | None = None
        self._previous: Batch | None = None
        self._y_before = math.nan

    def add(self, batch: Batch, y: NDArray[Any]) -> None:
        """Judge the outputs for the next batch of the sweep."""
        if (
            isinstance(batch, Span)
            and y.dtype == np.float32
            and self._function.tabulated
            and not self._excused
        ):
            self._add_span(batch, y)
        else:
            self._add_each(batch, widen(y))
        self._first = self._first or self._point(batch.value_at(self._fmt, 0), float(y[0]))
        self._previous, self._y_before = batch, float(y[-1])

    def add_scattered(self, x: Floats, x2: Floats | None, y: Floats) -> Points:
        """Judge outputs that have no neighbours in a sweep."""
        x2 = oracle.second_input(x, x2)
        truth, reversed_ = oracle.evaluate(self._function, self._fmt, x, x2), np.zeros(len(x), bool)
        self._judge(x, x2, y, truth, reversed_)
        return Points.of(self._fmt, x, x2, y, truth)

    def part(self) -> Part:
        bins, last = np.flatnonzero(self._tally["inputs"]), self._last()
        return Part(bins, self._tally[bins], self._first or last, last)

    def _last(self) -> Point:
        batch = self._previous
        x = batch.value_at(self._fmt, batch.size - 1) if batch else math.nan
        return self._point(x, self._y_before)

    def _point(self, x: float, y: float) -> Point:
        return Point(x, y, judge.bin_of(self._edges, x))

    @cached_property
    def _scene(self) -> screen.Scene:
        pieces, stretches = table.load(self._function), order.stretches(self._function)
        return screen.Scene(pieces, shape_of(self._fmt), self._limits, self._edges, *stretches)

    def _add_span(self, span: Span, y: NDArray[np.float32]) -> None:
        scratch = _scratch(Span.BATCH)
        left = screen.screen(self._scene, scratch, self._tally, span.first, y, self._y_before)
        if left:
            at = scratch.leftover[:left]
            x, x_before = (widen(self._fmt.at(span.first + at - back)) for back in (0, 1))
            y_before = np.where(at > 0, widen(y[at - 1]), self._y_before)
            outputs = widen(y[at])
            reversed_ = tally.reversals(self._function, self._fmt, x_before, y_before, x, outputs)
            self._count(x, None, outputs, reversed_)

    def _add_each(self, batch: Batch, y: Floats) -> None:
        x, *others = map(widen, batch.inputs(self._fmt))
        if others:
            self._count(x, others[0], y, np.zeros(len(y), np.bool_))
        else:
            before = np.append(self._last().x, x[:-1]), np.append(self._y_before, y[:-1])
            self._count(x, None, y, tally.reversals(self._function, self._fmt, *before, x, y))

    def _count(self, x: Floats, x2: Floats | None, y: Floats, reversed_: NDArray[np.bool_]) -> None:
        x2 = oracle.second_input(x, x2)
        for start in range(0, len(x), _SLICE):
            at = slice(start, start + _SLICE)
            truth = oracle.evaluate(self._function, self._fmt, x[at], x2[at])
            self._judge(x[at], x2[at], y[at], truth, reversed_[at])

    def _judge(
        self, x: Floats, x2: Floats, y: Floats, truth: oracle.Truth, reversed_: NDArray[np.bool_]
    ) -> None:
        if self._excused:
            with np.errstate(all="ignore"):
                judge.excuse(self._limits, self._excused, x + x2, y, truth.rounded)
        judge.count(self._tally, self._edges, self._limits, (x, x2), y, truth, reversed_)
