"""`libm`: the C library of this machine, called from a compiled loop."""

import ctypes
import ctypes.util
import platform
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference.compiled import jit
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.subjects.base import Kernel, Setting, Spec

_C_TYPES = {4: ("f", ctypes.c_float), 8: ("", ctypes.c_double)}


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    if fmt.dtype.itemsize not in _C_TYPES:
        raise UnsupportedError(f"libm has no {fmt.name} functions, only float32 and float64.")
    suffix, c_type = _C_TYPES[fmt.dtype.itemsize]
    routine = getattr(_library(), function.name + suffix, None)
    if routine is None:
        raise UnsupportedError(f"libm has no {function.name}{suffix}.")
    routine.argtypes, routine.restype = [c_type], c_type

    def run(x: NDArray[Any]) -> NDArray[Any]:
        y = np.empty_like(x)
        _apply(routine, x, y)
        return y

    return Kernel(run, Setting(device_name=f"{platform.machine()}, {describe()}"))


def describe() -> str:
    return " ".join(platform.libc_ver()).strip() or f"{platform.system()} {platform.release()}"


def _library() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("m"))


@jit
def _apply(routine: Any, x: NDArray[Any], y: NDArray[Any]) -> None:
    for i in range(len(x)):
        y[i] = routine(x[i])
