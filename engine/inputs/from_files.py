"""Sweeps that come from a file or go to one: a user's own inputs, and recorded outputs."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from ulpwatch.engine.inputs import sweeps
from ulpwatch.engine.inputs.batches import InputList
from ulpwatch.engine.inputs.sweeps import Sweep
from ulpwatch.engine.model.case import Case
from ulpwatch.engine.model.ranges import Bounds
from ulpwatch.reference.errors import UnsupportedError, UsageError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.files import datafiles, recorded
from ulpwatch.subjects.files.datafiles import Columns


def plan(case: Case) -> Sweep:
    """A sweep of a file's rows, repeats included, in ascending order as in any sweep."""
    function, fmt, axis, y = case.function, case.fmt, case.axis, None
    if case.inputs:
        values, notes = _inputs(case.inputs, case.inputs_sha256, function.arguments, fmt)
    else:
        (*values, y), notes = recorded.rows(case.spec, function, fmt)
    rows = InputList(fmt.ordinals(np.array(values)), y)
    order = np.lexsort(rows.ordinals[::-1])
    rows = rows[order[axis.holds(rows.ordinals)[order]]]
    if not rows.size:
        raise UnsupportedError("No input of the file lies in the range.")
    distinct = 1 + int(np.count_nonzero(np.diff(rows.ordinals).any(axis=0)))
    exhaustive = distinct == axis.size ** len(values)
    return sweeps.of_list(rows, function, fmt, exhaustive)._replace(notes=tuple(notes))


@lru_cache(maxsize=4)
def _inputs(path: Path, sha256: str | None, names: tuple[str, ...], fmt: Format) -> Columns:
    return datafiles.read(path, names, fmt)


def export(path: Path, function: Function, fmt: Format, sweep: str, bounds: Bounds | None) -> int:
    """Write a sweep's inputs, and give their number."""
    if sweep == "search":
        raise UsageError("A search follows a subject's errors, so it has no inputs to export.")
    planned = sweeps.plan(function, fmt, sweep, bounds)
    if planned.size > datafiles.MOST_VALUES:
        raise UsageError(
            f"That sweep has {planned.size:,} inputs. A file may hold {datafiles.MOST_VALUES:,}. "
            "Narrow it with a range."
        )
    columns = np.hstack([chunk.arrays(fmt) for chunk in planned.chunks])
    datafiles.write(path, dict(zip(function.arguments, columns, strict=True)), fmt)
    return planned.size
