"""`libm`: the C library of this machine, called from a compiled loop."""

import ctypes
import ctypes.util
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference.compiled import jit
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.subjects import cpus
from ulpwatch.subjects.base import Kernel, Setting, Spec

SUFFIXES = {32: "f", 64: ""}


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    spec.require_cpu()
    if fmt.bits not in SUFFIXES:
        raise UnsupportedError(f"libm has no {fmt.name} functions, only float32 and float64.")
    suffix = SUFFIXES[fmt.bits]
    routine = getattr(_library(), function.name + suffix, None)
    if routine is None:
        raise UnsupportedError(f"libm has no {function.name}{suffix}.")
    setting = Setting(device_name=cpus.scalar(), versions={"libc": describe()})
    return Kernel(looped(routine, fmt, 1), setting)


def looped(routine: Any, fmt: Format, count: int) -> Callable[..., NDArray[Any]]:
    """A scalar function of `count` floats or doubles, as a function of arrays."""
    c_type = np.ctypeslib.as_ctypes_type(fmt.dtype)
    typed = ctypes.cast(routine, ctypes.CFUNCTYPE(c_type, *[c_type] * count))
    loop: Any = _apply if count == 1 else _apply_to_pairs

    def run(*inputs: NDArray[Any]) -> NDArray[Any]:
        y = np.empty_like(inputs[0])
        loop(typed, *inputs, y)
        return y

    return run


def describe() -> str:
    return " ".join(platform.libc_ver()).strip() or f"{platform.system()} {platform.release()}"


def _library() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("m"))


@jit
def _apply(routine: Any, x: NDArray[Any], y: NDArray[Any]) -> None:
    for i in range(len(x)):
        y[i] = routine(x[i])


@jit
def _apply_to_pairs(routine: Any, x: NDArray[Any], x2: NDArray[Any], y: NDArray[Any]) -> None:
    for i in range(len(x)):
        y[i] = routine(x[i], x2[i])
