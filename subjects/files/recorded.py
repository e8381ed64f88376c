"""`file:FILE`: outputs recorded on a device that we cannot reach.

An audit judges the file's own rows (see `engine/inputs/from_files.py`). This adapter answers
`explain` and `--against`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference.errors import SubjectError, UnsupportedError, UsageError
from ulpwatch.reference.formats import Format, widen
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.base import Kernel, RuntimeInfo, Spec
from ulpwatch.subjects.files import datafiles

RUNTIME = RuntimeInfo("recorded", "not known")


def rows(spec: Spec, function: Function, fmt: Format) -> datafiles.Columns:
    """The file's columns: each input, and then y."""
    try:
        return datafiles.read(Path(spec.source), (*function.arguments, "y"), fmt, function.out)
    except UsageError as error:
        raise SubjectError(str(error)) from None


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    *recorded, y = rows(spec, function, fmt).values

    def keys_of(columns: Sequence[NDArray[Any]]) -> NDArray[Any]:
        rows = [fmt.ordinals(widen(x)) for x in columns]
        return rows[0] if len(rows) == 1 else np.rec.fromarrays(rows)

    known, first = np.unique(keys_of(recorded), return_index=True)

    def run(*inputs: NDArray[Any]) -> NDArray[Any]:
        asked = keys_of(inputs)
        places = np.minimum(np.searchsorted(known, asked), len(known) - 1)
        if (known[places] != asked).any():
            raise UnsupportedError("The file has no row for this input.")
        return function.output(fmt).narrow(y[first[places]])

    return Kernel(run, RUNTIME)


def describe() -> str:
    return "CSV, NPZ and Parquet"
