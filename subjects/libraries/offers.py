"""What the library adapters share. Each has one table, `OFFERS`, of what it runs for a function."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from ulpwatch.reference.errors import UnconfirmedError, UnsupportedError
from ulpwatch.reference.formats import Format, widen
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import signatures
from ulpwatch.subjects.base import Kernel, Spec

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


def own_callable(
    spec: Spec, function: Function, fmt: Format, kernel: Kernel, differentiated: Kernel
) -> Kernel:
    """A user's callable, differentiated if it is the forward pass of the gradient asked for."""
    kernel = replace(kernel, in_place=signatures.declares(spec, "xy"))
    if function.forward is None:
        return kernel
    said = next((word for word in ("forward", "gradient") if signatures.declares(spec, word)), None)
    role = said or _role(kernel, spec, function, function.forward, fmt)
    chosen = differentiated if role == "forward" else kernel
    return replace(
        chosen, runtime=replace(chosen.runtime, inferred={} if said else {"signature": role})
    )


def _role(kernel: Kernel, spec: Spec, gradient: Function, forward: Function, fmt: Format) -> str:
    points = [0.0, 4.0, 8.0]
    y = widen(kernel.from_host(fmt.narrow(np.resize(points, 256)))).ravel()
    for role, function in (("forward", forward), ("gradient", gradient)):
        true = [function.exact(fmt, [x]).rounded for x in points]
        if len(y) >= len(points) and np.allclose(y[: len(points)], true, rtol=0.25, atol=0.125):
            return role
    raise UnconfirmedError(
        f"At 0, 4 and 8, {spec.name} is near neither {gradient.name} nor {forward.name}. "
        "Say which it is meant to be: --signature gradient, or --signature forward."
    )
