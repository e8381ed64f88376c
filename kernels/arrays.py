"""Our kernels on NumPy and CuPy arrays, and what every kind of array must satisfy."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.kernels import catalogue, gpu
from ulpwatch.kernels.emulator import Emulated
from ulpwatch.kernels.program import ENTRY, Program
from ulpwatch.reference import formats
from ulpwatch.reference.errors import UsageError


@cache
def emulated(program: Program) -> Emulated:
    return Emulated(program.code("compute_80").decode(), ENTRY)


def checked(name: str, x: Any, x2: Any) -> Program:
    """The kernel for these arrays. For one input, `x2` is `x`."""
    try:
        fmt = formats.lookup(x.dtype)
    except UsageError:
        names = ", ".join(formats.FORMATS)
        raise UsageError(f"x has dtype {x.dtype}. The kernels take {names}.") from None
    if x2.dtype != x.dtype:
        raise UsageError(f"x has dtype {x.dtype} and x2 {x2.dtype}; they must be the same.")
    if x2.device != x.device:
        raise UsageError(f"x is on {x.device} and x2 on {x2.device}; they must be together.")
    if x2.shape not in (x.shape, x.shape[-1:]):
        raise UsageError(
            f"x has shape {tuple(x.shape)} and x2 {tuple(x2.shape)}. "
            "x2 must have the same shape, or be a bias along the last axis."
        )
    return catalogue.program(name, fmt)


def sizes(x: Any, x2: Any) -> tuple[int, int]:
    """The entry's `n` and `period`."""
    return math.prod(x.shape), math.prod(x2.shape)


def emulate(program: Program, *inputs: NDArray[Any]) -> NDArray[Any]:
    dense = [np.require(each, requirements=["C", "A", "E"]) for each in inputs]
    x, x2 = dense[0], dense[-1]
    y = np.empty(x.shape, x.dtype)
    emulated(program).launch((x.ctypes.data, x2.ctypes.data, y.ctypes.data, *sizes(x, x2)))
    return y


def on_numpy(name: str, *inputs: NDArray[Any]) -> NDArray[Any]:
    arrays = [np.asanyarray(each) for each in inputs]
    if any(isinstance(each, np.ma.MaskedArray) for each in arrays):
        raise UsageError("The kernels would drop a masked array's mask. Pass its data.")
    return emulate(checked(name, arrays[0], arrays[-1]), *arrays)


def on_cupy(name: str, *inputs: Any) -> Any:
    import cupy

    program = checked(name, inputs[0], inputs[-1])
    with inputs[0].device as device:
        dense = [cupy.asarray(each, order="C") for each in inputs]
        x, x2 = dense[0], dense[-1]
        y = cupy.empty(x.shape, x.dtype)
        gpu.launch(program, (x.data.ptr, x2.data.ptr, y.data.ptr, *sizes(x, x2)), device.id)
    return y
