"""Sweeps that come from a file or go to one: a user's own inputs, and recorded outputs."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from ulpwatch.engine import sweeps
from ulpwatch.engine.sweeps import Interval, Listed, Sweep
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import UnsupportedError, UsageError
from ulpwatch.reference.formats import Floats, Format
from ulpwatch.subjects import datafiles, recorded
from ulpwatch.subjects.base import Spec


def of_inputs(path: Path, function: Function, fmt: Format, interval: Interval | None) -> Sweep:
    stamp = path.stat().st_mtime_ns if path.is_file() else 0
    values, notes = _inputs(path, stamp, function.arguments, fmt)
    return _sweep(values, None, notes, function, fmt, interval)


@lru_cache(maxsize=4)
def _inputs(path: Path, stamp: int, names: tuple[str, ...], fmt: Format) -> datafiles.Columns:
    return datafiles.read(path, names, fmt)


def of_outputs(spec: Spec, function: Function, fmt: Format, interval: Interval | None) -> Sweep:
    (*values, y), notes = recorded.rows(spec, function, fmt)
    return _sweep(values, y, notes, function, fmt, interval)


def _sweep(
    values: list[Floats],
    y: Floats | None,
    notes: list[str],
    function: Function,
    fmt: Format,
    interval: Interval | None,
) -> Sweep:
    """Every row counts, repeats too. They are put in ascending order, as in any sweep."""
    axis = sweeps.check(function, fmt, "standard", interval)
    ordinals = np.array([fmt.ordinals(column) for column in values])
    inside = np.all((ordinals >= axis.first) & (ordinals <= axis.first + axis.size - 1), axis=0)
    order = np.lexsort(ordinals[::-1])
    order = order[inside[order]]
    if not order.size:
        raise UnsupportedError("No input of the file lies in the range.")
    listed = Listed(ordinals[:, order], None if y is None else y[order])
    distinct = 1 + np.count_nonzero((listed.ordinals[:, 1:] != listed.ordinals[:, :-1]).any(axis=0))
    return Sweep(
        sweeps.chunked(listed, function, 2**18),
        int(distinct) == axis.size**function.inputs,
        listed.thinned(),
        listed.extent(fmt),
        tuple(notes),
    )


def export(
    path: Path, function: Function, fmt: Format, sweep: str, interval: Interval | None
) -> int:
    """Write a sweep's inputs, and give their number."""
    if sweep == "search":
        raise UsageError("A search follows a subject's errors, so it has no inputs to export.")
    plan = sweeps.plan(function, fmt, sweep, interval)
    if plan.size > datafiles.MOST_VALUES:
        raise UsageError(
            f"That sweep has {plan.size:,} inputs, and a file may hold {datafiles.MOST_VALUES:,}. "
            "Narrow it with a range."
        )
    columns = map(np.concatenate, zip(*(chunk.inputs(fmt) for chunk in plan.chunks), strict=True))
    datafiles.write(path, dict(zip(function.arguments, columns, strict=True)), fmt)
    return plan.size
