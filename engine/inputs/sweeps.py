"""Sweeps: which inputs a case has, and the fixed batches in which a subject sees them.

A sweep is cut into chunks, which go to the workers, and a chunk into batches, one for each call of
the subject. Neither cut depends on the number of workers, so neither do the results.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ulpwatch.engine.inputs.batches import Batch, InputGrid, InputList, InputRun
from ulpwatch.engine.model.ranges import Axis, Bounds, checked_axis
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function

WHOLE = 2**16  # `standard` takes every input where there are no more than this
BUDGET, BUDGET_BY_MPMATH = 2**25, 2**16  # of a search, in inputs
_SEARCHES, _LONGEST_SEARCH = 8, 2**26


@dataclass(frozen=True)
class SearchPlan:
    """One of the parts of a search. They share nothing, so workers can take them in any order."""

    start: InputList
    axis: Axis
    size: int
    seed: int
    number: int
    rounds: int = 64  # at least, so that a small budget is guided too
    tolerance: tuple[float, float] | None = None  # an rtol and an atol to break, if that is the aim

    @property
    def batch(self) -> int:
        """The size of a round."""
        return min(max(self.size // self.rounds, 1), InputList.BATCH // 4)

    @property
    def by_scaled(self) -> bool:
        """Whether it follows the scaled error. Some must, or a lost tail would draw them all."""
        return self.number % 4 == 3


class Sweep(NamedTuple):
    chunks: tuple[Batch, ...]
    exhaustive: bool  # it has every input of the range
    sample: InputList  # of its inputs, in order, for the diagnosis
    extent: Bounds  # the least and greatest location
    notes: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self.chunks)


@lru_cache(maxsize=4)
def plan(function: Function, fmt: Format, sweep: str, bounds: Bounds | None) -> Sweep:
    axis, form = checked_axis(function, fmt, sweep, bounds), function.form
    grid = InputGrid(axis, len(form.arguments), 0, axis.size ** len(form.arguments))
    small = grid.size <= WHOLE
    listed = grid.listed() if small else InputList(function.sample(fmt, *axis))
    if not (small or sweep == "exhaustive"):
        return of_list(listed, function, fmt, listed.size == grid.size)
    if form.ordered:
        size = 2**25 if fmt.bits == 32 else 2**21
        chunks = _chunked(InputRun(axis.first, axis.size), function, size)
    else:
        chunks = tuple(grid.split(2**21))
    return of_list(listed, function, fmt, True)._replace(chunks=chunks)


def of_list(inputs: InputList, function: Function, fmt: Format, exhaustive: bool) -> Sweep:
    locations = function.form.location(inputs.values(fmt))
    extent = float(np.fmin.reduce(locations)), float(np.fmax.reduce(locations))
    return Sweep(_chunked(inputs, function, 2**18), exhaustive, inputs.thinned(), extent)


def searches(standard: Sweep, axis: Axis, budget: int, seed: int) -> list[SearchPlan]:
    """Cut a search into parts, each of which starts from its own share of the standard sweep."""
    inputs = np.hstack([each.ordinals for each in standard.chunks if isinstance(each, InputList)])
    count = min(max(_SEARCHES, -(-budget // _LONGEST_SEARCH)), budget)
    starts = [InputList(inputs)[k % inputs.shape[1] :: _SEARCHES] for k in range(_SEARCHES)]
    return [
        SearchPlan(starts[(k + k // _SEARCHES) % _SEARCHES], axis, (budget + k) // count, seed, k)
        for k in range(count)
    ]


def _chunked(inputs: InputRun | InputList, function: Function, size: int) -> tuple[Batch, ...]:
    """Cut into chunks: small ones where mpmath judges every input, so that all cores get some."""
    return tuple(inputs.split(size if function.tabulated else 2**14))
