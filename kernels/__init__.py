"""Our CUDA kernels, for NumPy, CuPy and torch arrays of any shape and stride.

A GPU array stays on its GPU and the caller's stream. A CPU array runs through the emulator and
gets the same bits. Results of one input are correctly rounded, except in float64; those, and the
fused functions' results, are within 1 ULP.
"""

import sys
from typing import Any, TypeVar

from ulpwatch.reference.errors import UsageError

__all__ = [
    *("erf", "erfc", "erfinv", "gelu", "gelu_tanh", "gelu_grad", "gelu_tanh_grad"),
    *("add_gelu", "add_gelu_tanh"),
]
Array = TypeVar("Array")


def erf(x: Array) -> Array:
    return _apply("erf", x)


def erfc(x: Array) -> Array:
    return _apply("erfc", x)


def erfinv(x: Array) -> Array:
    return _apply("erfinv", x)


def gelu(x: Array) -> Array:
    """x Phi(x). Autograd takes its gradient with `gelu_grad`."""
    return _apply("gelu", x)


def gelu_tanh(x: Array) -> Array:
    """The tanh form of GELU. Autograd takes its gradient with `gelu_tanh_grad`."""
    return _apply("gelu_tanh", x)


def gelu_grad(x: Array) -> Array:
    return _apply("gelu_grad", x)


def gelu_tanh_grad(x: Array) -> Array:
    return _apply("gelu_tanh_grad", x)


def add_gelu(x: Array, x2: Array) -> Array:
    """gelu of the exact sum. `x2` has the shape of `x`, or is a bias along its last axis."""
    return _apply("add_gelu", x, x2)


def add_gelu_tanh(x: Array, x2: Array) -> Array:
    """gelu_tanh of the exact sum. `x2` has the shape of `x`, or is a bias along its last axis."""
    return _apply("add_gelu_tanh", x, x2)


def _all_are(inputs: tuple[object, ...], library: str, kind: str) -> bool:
    """Whether all are this library's arrays. If it is not loaded yet, none can be."""
    return library in sys.modules and all(
        isinstance(each, getattr(sys.modules[library], kind)) for each in inputs
    )


def _apply(name: str, *inputs: Array) -> Array:
    given: tuple[Any, ...] = inputs
    result: Any
    if _all_are(given, "torch", "Tensor"):
        from ulpwatch.kernels.tensors import elementwise

        result = elementwise(name, list(given))
    else:
        from ulpwatch.kernels import arrays, gpu

        if _all_are(given, "cupy", "ndarray"):
            result = gpu.run(arrays.checked(name, *given), *given)
        elif _all_are(given, "numpy", "ndarray"):
            result = arrays.on_numpy(name, *given)
        elif _all_are(given, "numpy", "generic"):
            result = arrays.on_numpy(name, *given)[()]
        else:
            kinds = " and ".join(type(each).__name__ for each in given)
            raise UsageError(f"{name} takes NumPy, CuPy or torch arrays of one kind, not {kinds}.")
    output: Array = result
    return output
