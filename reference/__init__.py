"""What is true: number formats, functions, mpmath values and the fast oracle."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = ["rounded"]


def rounded(function: str, dtype: Any, x: ArrayLike, x2: ArrayLike | None = None) -> NDArray[Any]:
    """The correctly rounded `function(x)`, as an array of `dtype` with the shape of `x`."""
    from ulpwatch.reference import formats, oracle
    from ulpwatch.reference.functions import custom

    found, fmt = custom.lookup(function), formats.lookup(dtype)
    inputs = found.accept(fmt, x, x2)
    truth = oracle.evaluate(found, fmt, inputs.reshape(len(inputs), -1))
    return fmt.narrow(truth.rounded).reshape(inputs.shape[1:])
