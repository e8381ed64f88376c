"""What the library adapters share. Each has one table, `OFFERS`, of what it runs for a function."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from ulpwatch.reference.errors import UnsupportedError
from ulpwatch.reference.formats import Format, widen
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.base import Kernel

T = TypeVar("T")


@dataclass(frozen=True)
class Composed(Generic[T]):
    """For a function that the library has no one operator for."""

    formula: str
    operator: T


def choose(
    library: str, offers: Mapping[str, T | Composed[T]], function: Function
) -> tuple[T, tuple[str, ...]]:
    """A library's way to compute the function, and what a reader should know about it."""
    if function.name not in offers:
        raise UnsupportedError(f"{library} has no {function.name}.")
    if isinstance(offer := offers[function.name], Composed):
        return offer.operator, (f"{library} has no one operator for this: it ran {offer.formula}.",)
    return offer, ()


def is_forward_pass(kernel: Kernel, function: Function, fmt: Format) -> bool:
    """For a gradient: whether the outputs are nearer to the function that is differentiated."""
    if function.forward is None:
        return False
    points = [0.0, 4.0, 8.0]
    y = widen(kernel.from_host(fmt.narrow(np.resize(points, 256)))).ravel()
    forward, gradient = (
        sum(abs(a - f.exact(fmt, [x]).rounded) for x, a in zip(points, y, strict=False))
        for f in (function.forward, function)
    )
    return bool(forward < gradient)
