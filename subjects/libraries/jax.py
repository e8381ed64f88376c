"""`jax`, JAX's own functions under `jit`, and `jax:`, a callable on JAX arrays."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.scipy import special

from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.base import ArrayFunction, Kernel, RuntimeInfo, Spec, versions
from ulpwatch.subjects.files import callables
from ulpwatch.subjects.libraries import offers
from ulpwatch.subjects.libraries.offers import Composed
from ulpwatch.subjects.memory import HostArray, Memory

_GELU, _GELU_TANH = (partial(jax.nn.gelu, approximate=tanh) for tanh in (False, True))


def _gradient(forward: ArrayFunction, x: Any) -> Any:
    y, backward = jax.vjp(forward, x)
    return backward(jax.numpy.ones_like(y))[0]


OFFERS: dict[str, ArrayFunction | Composed[ArrayFunction]] = {
    "erf": special.erf,
    "erfc": special.erfc,
    "erfinv": special.erfinv,
    "gelu": _GELU,
    "gelu_tanh": _GELU_TANH,
    "gelu_grad": partial(_gradient, _GELU),
    "gelu_tanh_grad": partial(_gradient, _GELU_TANH),
    "silu": jax.nn.silu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jax.numpy.tanh,
    "softplus": jax.nn.softplus,
    "ndtr": special.ndtr,
    "add_gelu": Composed("gelu(x + x2, approximate=False)", lambda x, x2: _GELU(x + x2)),
    "add_gelu_tanh": Composed("gelu(x + x2, approximate=True)", lambda x, x2: _GELU_TANH(x + x2)),
    "gelu_sigmoid": Composed("x * sigmoid(1.702 * x)", lambda x: x * jax.nn.sigmoid(1.702 * x)),
}


@dataclass(frozen=True)
class _JaxArrays(Memory):
    device: Any
    fmt: Format

    def put(self, x: Any) -> Any:
        x = x if isinstance(x, np.ndarray) else jax.numpy.from_dlpack(x).view(self.fmt.dtype)
        return jax.device_put(x, self.device)

    def get(self, y: Any) -> HostArray:
        if not isinstance(y, jax.Array):
            raise SubjectError(f"It returned a {type(y).__name__}, not a JAX array.")
        return np.asarray(y)


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    # Off, JAX turns float64 into float32. On, a float64 constant would widen a narrower array.
    jax.config.update("jax_enable_x64", fmt.bits == 64)
    index = spec.gpu(lambda: len(_gpus()))
    device = jax.devices("cpu")[0] if index is None else _gpus()[index]
    runtime = RuntimeInfo("cpu", cpus.of_xla(), versions=versions("jax", "jaxlib"))
    if index is not None:
        runtime = replace(runtime, device=f"cuda:{index}", device_name=device.device_kind)

    def kernel(operator: ArrayFunction, *notes: str) -> Kernel:
        run, memory = partial(_run, operator, device), _JaxArrays(device, fmt)
        return Kernel(run, runtime.with_notes(*notes), memory, compiles_each_length=True)

    if spec.built_in:
        operator, notes = offers.choose("JAX", OFFERS, function)
        _require_dtype(operator := jax.jit(operator), function, fmt)
        return kernel(operator, *notes)
    operator, note = (
        callables.resolve(spec),
        f"{spec.name} is a forward pass: jax.vjp took its gradient.",
    )
    differentiated = kernel(partial(_gradient, operator), note)
    return offers.own_callable(spec, function, fmt, kernel(operator), differentiated)


def describe() -> str:
    return f"JAX {jax.__version__} on {jax.devices()[0].device_kind}"


def _gpus() -> list[Any]:
    return [device for device in jax.devices() if device.platform == "gpu"]


def _require_dtype(operator: Any, function: Function, fmt: Format) -> None:
    shapes = [jax.ShapeDtypeStruct((8,), fmt.dtype) for _ in function.arguments]
    try:
        y = jax.eval_shape(operator, *shapes)
        if fmt.bits == 8:  # some of these pass JAX, and then fail in XLA
            operator.lower(*shapes).compile()
    except (TypeError, ValueError, jax.errors.JaxRuntimeError) as error:
        cause = str(error).partition("\n")[0].rpartition("error: ")[2]
        raise UnsupportedError(f"JAX has no {fmt.name} {function.name}: {cause}") from error
    if y.dtype != fmt.dtype:
        raise UnsupportedError(f"JAX promotes {fmt.name} to {y.dtype} in {function.name}.")


def _run(operator: ArrayFunction, device: Any, *inputs: Any) -> Any:
    with jax.default_device(device):
        return operator(*inputs)
