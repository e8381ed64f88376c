"""What the library adapters share.

Each has one table of what it runs for a base function. Every form is made from that here, as the
library's users would write it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ulpwatch.reference import exact
from ulpwatch.reference.errors import UnconfirmedError, UnsupportedError
from ulpwatch.reference.formats import Format, widen
from ulpwatch.reference.forms import Function, Inputs
from ulpwatch.subjects.abi import signatures
from ulpwatch.subjects.base import ArrayFunction, Kernel, Spec
from ulpwatch.subjects.libraries.layouts import CallLayout

Differentiator = Callable[[ArrayFunction, Sequence[Any], Any], Any]
"""From a forward pass, its inputs and the upstream gradient or None, to the gradient for x."""
_TRIED = (
    0.0,
    4.0,
    8.0,
    0.5,
    0.25,
    0.75,
)  # the first three of these at which both roles have a value


class Offer(NamedTuple):
    operator: ArrayFunction  # of x, with the function's parameters as keywords
    parameters: tuple[str, ...] = ()  # those that it takes
    formula: str = ""  # where the library has no one operator for it


def require(
    library: str, function: Function, is_there: bool, parameters: Sequence[str] = ()
) -> None:
    """Refuse a function that the library lacks, or lacks a parameter of."""
    if not is_there:
        raise UnsupportedError(f"{library} has no {function.name}.")
    if lacking := [name for name, _ in function.parameters if name not in parameters]:
        raise UnsupportedError(f"{library}'s {function.base} takes no {' and no '.join(lacking)}.")


def composed_note(library: str, function: Function, formula: str = "") -> tuple[str, ...]:
    """What a reader should know where the library's operators were put together."""
    form = (function.forward or function).form
    inner = formula or f"{function.base}(x)"
    if form.is_sum:
        inner = f"{formula} at x + x2" if formula else f"{function.base}(x + x2)"
    if not (formula or form.is_sum or form.factors):
        return ()
    whole = f"{inner} * x2" if form.factors else inner
    return (f"{library} has no one operator for this: it ran {whole}.",)


@dataclass(frozen=True)
class Library:
    name: str
    offers: Mapping[str, ArrayFunction | Offer]  # by base function
    convert: Callable[[Any, Format], Any]
    differentiate: Differentiator | None = None
    fused: Mapping[str, ArrayFunction] | None = None  # by the name of a whole forward pass

    def express(
        self, function: Function, fmt: Format, compiled: Callable[[Any], Any] = lambda code: code
    ) -> tuple[ArrayFunction, tuple[str, ...]]:
        """The library's way to compute the function, and what a reader should know about it."""
        forward, notes = self._forward(function)
        if not function.form.is_gradient:
            whole, converting = self._converting(forward, function, fmt)
            return compiled(whole), notes + converting
        if self.differentiate is None:
            raise UnsupportedError(f"{self.name} has no gradients.")
        backward = partial(gradient, self.differentiate, compiled(forward), function)
        whole, converting = self._converting(backward, function, fmt)
        return whole, notes + converting

    def _forward(self, function: Function) -> tuple[ArrayFunction, tuple[str, ...]]:
        forward, found = function.forward or function, self.offers.get(function.base)
        require(self.name, function, found is not None, getattr(found, "parameters", ()))
        assert found is not None
        offer = found if isinstance(found, Offer) else Offer(found)
        if fused := (self.fused or {}).get(forward.name):
            return fused, ()
        given = {name: float(value) for name, value in function.parameters}
        is_sum, is_product = forward.form.is_sum, bool(forward.form.factors)

        def operator(x: Any, *others: Any) -> Any:
            y = offer.operator(x + others[0] if is_sum else x, **given)
            return y * others[0] if is_product else y

        return operator, composed_note(self.name, function, offer.formula)

    def _converting(
        self, operator: ArrayFunction, function: Function, fmt: Format
    ) -> tuple[ArrayFunction, tuple[str, ...]]:
        out, convert = function.out, self.convert
        if out is None:
            return operator, ()
        is_cast = function.name == "identity"
        if converts_first(function, fmt):
            note = f"Its inputs were converted to {out.name} first."
            return lambda *xs: operator(*(convert(x, out) for x in xs)), () if is_cast else (note,)
        note = f"It worked in {fmt.name}, and its result was converted to {out.name}."
        return lambda *xs: convert(operator(*xs), out), () if is_cast else (note,)


def converts_first(function: Function, fmt: Format) -> bool:
    """Whether a library is to work in the output's dtype, as it does where that is the wider."""
    return function.output(fmt).bits > fmt.bits


def working_format(function: Function, fmt: Format) -> Format:
    return function.output(fmt) if converts_first(function, fmt) else fmt


def on_host(x: Any, out: Format) -> Any:
    """NumPy's own conversion."""
    return x.astype(out.dtype)


def gradient(
    differentiate: Differentiator, forward: ArrayFunction, function: Function, *inputs: Any
) -> Any:
    """A gradient form's value, from the forward pass's inputs and any upstream gradient."""
    if function.form.factors:
        return differentiate(forward, inputs[:-1], inputs[-1])
    return differentiate(forward, inputs, None)


def own_callable(
    spec: Spec,
    function: Function,
    fmt: Format,
    kernel: Kernel,
    differentiated: Kernel | None = None,
    layout: CallLayout | None = None,
) -> Kernel:
    """A user's callable, differentiated if it is the forward pass of the gradient asked for."""
    layout = layout or CallLayout.declared(spec, function)
    kernel = replace(layout.applied(kernel), in_place=signatures.declares(spec, "xy"))
    if function.forward is None or differentiated is None:
        return kernel
    said = next((word for word in ("forward", "gradient") if signatures.declares(spec, word)), None)
    role = said or _role(kernel, spec, {"forward": function.forward, "gradient": function}, fmt)
    chosen = layout.applied(differentiated) if role == "forward" else kernel
    return replace(
        chosen, runtime=replace(chosen.runtime, inferred={} if said else {"signature": role})
    )


def _role(kernel: Kernel, spec: Spec, roles: dict[str, Function], fmt: Format) -> str:
    """The role whose values it gives, or else the only one whose inputs it takes."""

    def truth(function: Function, inputs: Inputs) -> list[float]:
        found = (exact.evaluate(function.call(point), function.output(fmt)) for point in inputs.T)
        return [options[0].rounded if len(options) == 1 else np.nan for options in found]

    every = [truth(f, f.form.inputs_at(np.array(_TRIED))) for f in roles.values()]
    points, misses, failure = np.array(_TRIED)[np.isfinite(every).all(axis=0)][:3], {}, None
    for role, function in roles.items():
        inputs = function.form.inputs_at(points)
        try:
            y = widen(kernel.from_host(*(fmt.narrow(np.resize(x, 256)) for x in inputs))).ravel()
        except Exception as error:  # as when it takes more inputs, or fewer
            failure = error
            continue
        true = np.array(truth(function, inputs))
        gaps = abs(np.resize(y, len(true)) - true) / (0.125 + 0.25 * abs(true))
        misses[role] = float(np.nan_to_num(gaps, nan=np.inf).max(initial=0))
    if failure and not misses:
        raise failure
    if min(misses.values()) <= 1 or len(misses) == 1:
        return min(misses, key=lambda role: max(misses[role], 1 / 8))
    *first, last = (f"{x:g}" for x in points)
    raise UnconfirmedError(
        f"At {', '.join(first)} and {last}, {spec.name} is near neither "
        f"{roles['gradient'].name} nor "
        f"{roles['forward'].name}. Say which it is meant to be: --signature gradient, or "
        "--signature forward."
    )
