"""Numba set-up, and the exact floating-point steps that compiled code is built from."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from ulpwatch.reference import cache

F = TypeVar("F", bound=Callable[..., Any])


def jit(function: F, **more: bool) -> F:
    """Compile with IEEE semantics, without reference counting, and cache the result.

    Numba's own cache misses a change to a callee in another file, which would leave a stale judge
    after an upgrade. So the cache folder is named after every source that the code can call.
    """
    key = cache.module_digest(function.__module__)
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache.directory() / f"numba-{key}")
    try:
        options = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False}
        return cast(F, numba.njit(**options, **more, no_cfunc_wrapper=True)(function))
    finally:
        numba.config.CACHE_DIR = usual


def inlined(function: F) -> F:
    """Like `jit`, but compiled into each caller, where a constant argument removes branches."""
    return jit(function, forceinline=True)


def _call(name: str, builder: Any, values: Any, flags: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * len(values))
    callee = builder.module.declare_intrinsic(name, [ir.DoubleType()], kind)
    return builder.call(callee, values, fastmath=flags)


def _binary(emit: Callable[[Any, Any], Any]) -> Callable[[float, float], float]:
    def typer(_: Any, a: Any, b: Any) -> Any:
        return numba.float64(numba.float64, numba.float64), lambda _, ir, __, ab: emit(ir, ab)

    return cast(Callable[[float, float], float], intrinsic(typer))


def _cast(source: Any, target: Any) -> Callable[[Any], Any]:
    def typer(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.bitcast(values[0], context.get_value_type(target))

        return target(source), emit

    return cast(Callable[[Any], Any], intrinsic(typer))


def _fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    signature = numba.float64(numba.float64, numba.float64, numba.float64)
    return signature, lambda _, builder, __, values: _call("llvm.fma", builder, values)


fma = cast(Callable[[float, float, float], float], intrinsic(_fma))
bits_of: Callable[[float], int] = _cast(numba.float64, numba.int64)
from_bits: Callable[[int], float] = _cast(numba.int64, numba.float64)
_single_from_bits: Callable[[Any], float] = _cast(numba.int32, numba.float32)

# Reductions over finite values that LLVM may reorder, and so vectorise. Only these two steps are
# relaxed; `fastmath` on a whole function would also reorder the subtractions that must be exact.
running_max = _binary(lambda builder, values: _call("llvm.maxnum", builder, values, ("fast",)))
running_sum = _binary(lambda builder, values: builder.fadd(*values, flags=("reassoc", "nsz")))


@jit
def count_from(start: int, step: int, out: NDArray[Any]) -> None:
    """Fill `out` like `arange`, which in NumPy is several times slower."""
    for i in range(len(out)):
        out[i] = start + step * i


@jit
def single(bits: int) -> float:
    """The float32 with these bits, widened."""
    return np.float64(_single_from_bits(np.int32(bits)))


@jit
def two_sum(a: float, b: float) -> tuple[float, float]:
    """a + b rounded, and exactly what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@jit
def two_to(exponent: int) -> float:
    """2^exponent, for -1022 <= exponent <= 1023."""
    return from_bits((exponent + 1023) << 52)


@jit
def shifted(value: float, exponent: int) -> float:
    """value 2^exponent, exact unless the result leaves the normal range."""
    if -1022 <= exponent <= 1023:
        return value * two_to(exponent)
    exponent = min(max(exponent, -3000), 3000)
    third = exponent // 3
    return value * two_to(third) * two_to(third) * two_to(exponent - 2 * third)


@jit
def binade(value: float) -> int:
    """floor(log2 |value|) of a finite nonzero value."""
    field = (bits_of(value) >> 52) & 0x7FF
    if field == 0:
        return ((bits_of(value * 2.0**64) >> 52) & 0x7FF) - 1023 - 64
    return field - 1023
