"""Calls a library's scalar function on each element, from a compiled loop."""

import ctypes
from typing import Any

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from ulpwatch.reference.compiled import jit
from ulpwatch.reference.formats import Format
from ulpwatch.subjects.base import ArrayFunction
from ulpwatch.subjects.memory import HostArray


def looped(routine: Any, count: int, fmt: Format, out: Format) -> ArrayFunction:
    """A C function of so many floats or doubles, as a function of arrays."""
    taken, returned = (np.ctypeslib.as_ctypes_type(each.dtype) for each in (fmt, out))
    typed = ctypes.cast(routine, ctypes.CFUNCTYPE(returned, *[taken] * count))

    def run(*inputs: HostArray) -> HostArray:
        y = np.empty_like(inputs[0], out.dtype)
        _apply(typed, inputs, tuple(x[0] for x in inputs), y)
        return y

    return run


@jit
def _apply(routine: Any, inputs: tuple[HostArray, ...], point: Any, y: HostArray) -> None:
    for i in range(len(y)):
        for k in range(len(inputs)):
            point = tuple_setitem(point, k, inputs[k][i])
        y[i] = routine(*point)
