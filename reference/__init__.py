"""What is true: number formats, functions, mpmath values and the fast oracle."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

__all__ = ["rounded"]


def rounded(
    function: str,
    dtype: Any,
    x: ArrayLike,
    x2: ArrayLike | None = None,
    x3: ArrayLike | None = None,
    *,
    out_dtype: Any = None,
) -> NDArray[Any]:
    """The correctly rounded `function(x)`, with the shape of `x`, in `out_dtype` or else `dtype`.

    At a kink, where a gradient may be either slope, it is the smaller one.
    """
    from ulpwatch.reference import formats, oracle
    from ulpwatch.reference.functions import custom

    fmt = formats.lookup(dtype)
    found = custom.lookup(function).writing(formats.optional(out_dtype), fmt)
    inputs = found.accept(fmt, x, x2, x3)
    truth = oracle.evaluate(found, fmt, inputs.reshape(len(inputs), -1))
    return found.output(fmt).narrow(truth.rounded).reshape(inputs.shape[1:])
