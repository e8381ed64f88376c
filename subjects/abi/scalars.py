"""Calls a library's scalar function on each element, from a compiled loop."""

import ctypes
from typing import Any

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from ulpwatch.reference.compiled import jit
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.base import ArrayFunction
from ulpwatch.subjects.memory import HostArray


def looped(routine: Any, function: Function, fmt: Format) -> ArrayFunction:
    """A C function of floats or doubles, as a function of arrays."""
    c_type = np.ctypeslib.as_ctypes_type(fmt.dtype)
    typed = ctypes.cast(routine, ctypes.CFUNCTYPE(c_type, *(c_type for _ in function.arguments)))

    def run(*inputs: HostArray) -> HostArray:
        y = np.empty_like(inputs[0])
        _apply(typed, inputs, tuple(x[0] for x in inputs), y)
        return y

    return run


@jit
def _apply(routine: Any, inputs: tuple[HostArray, ...], point: Any, y: HostArray) -> None:
    for i in range(len(y)):
        for k in range(len(inputs)):
            point = tuple_setitem(point, k, inputs[k][i])
        y[i] = routine(*point)
