"""`jax`, JAX's own functions under `jit`, and `jax:`, a callable on JAX arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.scipy import special

from ulpwatch.reference.errors import UnsupportedError, not_an_array
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.base import ArrayFunction, Kernel, RuntimeInfo, Spec, versions
from ulpwatch.subjects.files import callables
from ulpwatch.subjects.libraries import layouts, offers
from ulpwatch.subjects.libraries.offers import Offer
from ulpwatch.subjects.memory import HostArray, Memory

_NAMED = {
    jax.nn: "silu sigmoid softplus mish relu relu6 selu",
    jax.numpy: "tanh exp exp2 expm1 log log2 log1p sqrt reciprocal sinh cosh atanh",
    special: "erf erfc erfcx erfinv ndtr log_ndtr ndtri logit",  # older releases lack erfcx
}
OFFERS: dict[str, ArrayFunction | Offer] = {
    **{
        k: getattr(home, k)
        for home, names in _NAMED.items()
        for k in names.split()
        if hasattr(home, k)
    },
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "gelu_sigmoid": Offer(
        lambda x, alpha=1.702: x * jax.nn.sigmoid(alpha * x), ("alpha",), "x * sigmoid(alpha * x)"
    ),
    "logsigmoid": jax.nn.log_sigmoid,
    "relu2": Offer(lambda x: jax.numpy.square(jax.nn.relu(x)), formula="square(relu(x))"),
    "leaky_relu": Offer(jax.nn.leaky_relu, ("negative_slope",)),
    "elu": Offer(jax.nn.elu, ("alpha",)),
    "celu": Offer(jax.nn.celu, ("alpha",)),
    "hardsigmoid": jax.nn.hard_sigmoid,
    "hardswish": jax.nn.hard_swish,
    "hardtanh": jax.nn.hard_tanh,
    "softsign": jax.nn.soft_sign,
    "tanhshrink": Offer(lambda x: x - jax.numpy.tanh(x), formula="x - tanh(x)"),
    "rsqrt": jax.lax.rsqrt,
    "identity": jax.numpy.copy,
}


def _vjp(forward: ArrayFunction, inputs: Sequence[Any], upstream: Any) -> Any:
    y, backward = jax.vjp(lambda x: forward(x, *inputs[1:]), inputs[0])
    return backward(jax.numpy.ones_like(y) if upstream is None else upstream)[0]


JAX = offers.Library(
    "JAX",
    OFFERS,
    lambda x, out: x.astype(out.dtype),
    _vjp,
    {"sigmoid_mul": lambda x, x2: jax.nn.glu(jax.numpy.stack([x2, x]), 0)[0]},
)


@dataclass(frozen=True)
class _JaxArrays(Memory):
    device: Any
    fmt: Format

    def put(self, x: Any) -> Any:
        x = x if isinstance(x, np.ndarray) else jax.numpy.from_dlpack(x).view(self.fmt.dtype)
        return jax.device_put(x, self.device)

    def get(self, y: Any) -> HostArray:
        if not isinstance(y, jax.Array):
            raise not_an_array(y, "a JAX array")
        return np.asarray(y)


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    # Off, JAX turns float64 into float32. On, a float64 constant would widen a narrower array.
    jax.config.update("jax_enable_x64", 64 in (fmt.bits, function.output(fmt).bits))
    index = spec.gpu(lambda: len(_gpus()))
    device = jax.devices("cpu")[0] if index is None else _gpus()[index]
    runtime = RuntimeInfo("cpu", cpus.of_xla(), versions=versions("jax", "jaxlib"))
    if index is not None:
        runtime = replace(runtime, device=f"cuda:{index}", device_name=device.device_kind)

    def kernel(operator: ArrayFunction, *notes: str) -> Kernel:
        run, memory = partial(_run, operator, device), _JaxArrays(device, fmt)
        return Kernel(run, runtime.with_notes(*notes), memory, compiles_each_length=True)

    if spec.built_in:
        operator, notes = JAX.express(function, fmt)
        _require_dtype(operator := jax.jit(operator), function, fmt)
        return kernel(operator, *notes)
    operator, note = (
        layouts.with_arguments(callables.resolve(spec), spec),
        f"{spec.name} is a forward pass: jax.vjp took its gradient.",
    )
    differentiated = kernel(partial(offers.gradient, _vjp, operator, function), note)
    return offers.own_callable(spec, function, fmt, kernel(operator), differentiated)


def describe() -> str:
    return f"JAX {jax.__version__} on {jax.devices()[0].device_kind}"


def _gpus() -> list[Any]:
    return [device for device in jax.devices() if device.platform == "gpu"]


def _require_dtype(operator: Any, function: Function, fmt: Format) -> None:
    shapes = [jax.ShapeDtypeStruct((8,), fmt.dtype) for _ in function.arguments]
    try:
        y = jax.eval_shape(operator, *shapes)
        if 8 in (
            fmt.bits,
            function.output(fmt).bits,
        ):  # some of these pass JAX, and then fail in XLA
            operator.lower(*shapes).compile()
    except (TypeError, ValueError, jax.errors.JaxRuntimeError) as error:
        cause = str(error).partition("\n")[0].rpartition("error: ")[2]
        raise UnsupportedError(f"JAX has no {fmt.name} {function.name}: {cause}") from error
    if y.dtype != function.output(fmt).dtype:
        raise UnsupportedError(f"JAX promotes {fmt.name} to {y.dtype} in {function.name}.")


def _run(operator: ArrayFunction, device: Any, *inputs: Any) -> Any:
    with jax.default_device(device):
        return operator(*inputs)
