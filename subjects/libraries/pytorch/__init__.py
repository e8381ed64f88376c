"""`torch` and `torch.compile`, PyTorch's own operators, and `torch:`, a callable on tensors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils import dlpack

from ulpwatch.reference.errors import (
    NotInstalledError,
    UnsupportedError,
    not_an_array,
)
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.base import ArrayFunction, Kernel, RuntimeInfo, Spec, versions
from ulpwatch.subjects.files import callables, triton_sources
from ulpwatch.subjects.libraries import layouts, offers
from ulpwatch.subjects.libraries.offers import Offer
from ulpwatch.subjects.memory import ALIGNMENT, HostArray, Memory, wrong_dtype

_NAMED = {
    functional: (
        "gelu silu logsigmoid mish relu relu6 selu hardsigmoid hardswish softsign tanhshrink"
    ),
    torch: "sigmoid tanh erf erfc erfinv exp exp2 expm1 log log2 log1p sqrt rsqrt reciprocal sinh "
    "cosh atanh",
    torch.special: "erfcx ndtr log_ndtr ndtri",
}
OFFERS: dict[str, ArrayFunction | Offer] = {
    **{name: getattr(home, name) for home, names in _NAMED.items() for name in names.split()},
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu_sigmoid": Offer(
        lambda x, alpha=1.702: x * torch.sigmoid(alpha * x), ("alpha",), "x * sigmoid(alpha * x)"
    ),
    "softplus": Offer(functional.softplus, ("beta", "threshold")),
    "relu2": Offer(lambda x: torch.square(functional.relu(x)), formula="square(relu(x))"),
    "leaky_relu": Offer(functional.leaky_relu, ("negative_slope",)),
    "elu": Offer(functional.elu, ("alpha",)),
    "celu": Offer(functional.celu, ("alpha",)),
    "hardtanh": Offer(functional.hardtanh, ("min_val", "max_val")),
    "logit": Offer(torch.logit, ("eps",)),
    "identity": torch.clone,
}


def _autograd(forward: ArrayFunction, inputs: Sequence[Any], upstream: Any) -> Any:
    """The gradient for x, by the backward kernels that training runs."""
    x = inputs[0].requires_grad_()
    y = forward(x, *inputs[1:])
    return torch.autograd.grad(y, x, torch.ones_like(y) if upstream is None else upstream)[0]


TORCH = offers.Library(
    "torch",
    OFFERS,
    lambda x, out: x.to(getattr(torch, out.name)),
    _autograd,
    {"sigmoid_mul": lambda x, x2: functional.glu(torch.stack([x2, x]), 0)[0]},
)


@dataclass(frozen=True)
class _Tensors(Memory):
    """Tensors on one device. NumPy lacks their narrow types, so the bits cross as integers."""

    device: str
    fmt: Format
    out: Format | None = None

    def put(self, x: Any) -> torch.Tensor:
        host = isinstance(x, np.ndarray)
        bits = torch.from_numpy(x.view(f"int{self.fmt.bits}")) if host else dlpack.from_dlpack(x)
        bits = bits if str(bits.device) == self.device else moved(bits, self.device)
        return bits.view(getattr(torch, self.fmt.name))

    def get(self, y: Any) -> HostArray:
        return self._as(self.fmt, y)

    def output(self, y: Any) -> HostArray:
        return self._as(self.out or self.fmt, y)

    def _as(self, fmt: Format, y: Any) -> HostArray:
        if not isinstance(y, torch.Tensor):
            raise not_an_array(y, "a torch tensor")
        if y.dtype != getattr(torch, fmt.name):
            raise wrong_dtype(str(y.dtype), self.fmt.name, self.out)
        bits = y.detach().cpu().resolve_neg().view(getattr(torch, f"int{fmt.bits}"))
        return bits.numpy().view(fmt.dtype)


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    torch.set_num_threads(1)
    gpu = spec.gpu(torch.cuda.device_count)
    if spec.built_in:
        operator, notes = TORCH.express(function, fmt)
        plain = _kernel(operator, gpu, function, fmt, *notes)
        if spec.kind == "torch.compile.cuda" and gpu is None:
            return _compiled_for_a_gpu(plain, function, fmt)
        return plain if spec.kind == "torch" else _compiled(plain, function, fmt)
    roles, failure = partial(_as_it_is_and_differentiated, spec, gpu, function), None
    if (sources := triton_sources.of(spec)).import_triton:
        from ulpwatch.subjects.libraries.pytorch import triton_wrappers  # it imports Triton

        copying = partial(roles, copies=True)
        kernel, failure = triton_wrappers.load(spec, function, fmt, sources, gpu is None, copying)
        if kernel:
            return kernel
    try:
        kernel = offers.own_callable(spec, function, fmt, *roles(fmt))
        if failure is None:
            return kernel
        kernel.from_host(*(fmt.narrow(np.full(256, 0.5)) for _ in function.arguments))
    except Exception as error:
        raise failure or error from None
    note = f"No Triton kernel of it was audited. Taken for a Triton wrapper, it raised {failure!r}."
    return replace(kernel, runtime=kernel.runtime.with_notes(note))


def _kernel(
    operator: ArrayFunction, gpu: int | None, function: Function, fmt: Format, *notes: str
) -> Kernel:
    memory = _Tensors(_device(gpu), fmt, function.out)
    runtime = RuntimeInfo(memory.device, _name(gpu), notes=notes, versions=versions("torch"))
    return Kernel(partial(_run, operator, fmt), runtime, memory, offsets=True, views=True)


def _device(gpu: int | None) -> str:
    return "cpu" if gpu is None else f"cuda:{gpu}"


def _as_it_is_and_differentiated(
    spec: Spec, gpu: int | None, function: Function, fmt: Format, copies: bool = False
) -> tuple[Kernel, Kernel]:
    """With `copies`, a backward pass may write over what it saved and its upstream gradient."""
    found = callables.resolve(spec)
    if isinstance(found, type):
        found = found.apply if issubclass(found, torch.autograd.Function) else found()
    if isinstance(found, torch.nn.Module):
        found = found.to(_device(gpu)).eval()
    operator = layouts.with_arguments(found, spec)

    def forward(x: torch.Tensor, *others: torch.Tensor) -> Any:
        return operator(_copy(x), *others)  # so that it may work in place

    def gradient(*inputs: torch.Tensor) -> Any:
        given = [_copy(x) for x in inputs] if copies else inputs
        return offers.gradient(_autograd, forward, function, *given)

    note = f"{spec.name} is a forward pass: autograd took its gradient."
    differentiated = replace(_kernel(gradient, gpu, function, fmt, note), offsets=not copies)
    return _kernel(operator, gpu, function, fmt), differentiated


def _copy(x: torch.Tensor) -> torch.Tensor:
    """With the same strides. `clone` would close the gaps of a probe's view."""
    return x.clone() if x.is_contiguous() else x.new_empty_strided(x.shape, x.stride()).copy_(x)


def _compiled(plain: Kernel, function: Function, fmt: Format, backend: Any = "inductor") -> Kernel:
    """One graph for every length. Without a reset, torch would fall back to eager at its limit."""
    zeros = [fmt.narrow(np.zeros(2**16)) for _ in function.arguments]
    plain.from_host(*zeros)  # says plainly if torch lacks the dtype
    torch.compiler.reset()

    def compile_(operator: ArrayFunction) -> Any:
        return torch.compile(lambda *x: operator(*x), fullgraph=True, dynamic=True, backend=backend)

    graph, _ = TORCH.express(function, fmt, compile_)
    compiled = Kernel(partial(_run, graph, fmt), plain.runtime, plain.memory, shortest=2)
    compiled.from_host(*zeros)
    return compiled


def _compiled_for_a_gpu(plain: Kernel, function: Function, fmt: Format) -> Kernel:
    if find_spec("triton") is None:
        raise NotInstalledError("triton is not installed. Run: pip install triton")
    from ulpwatch.subjects.libraries.pytorch import inductor, triton_wrappers

    compiled = _compiled(plain, function, fmt, inductor.backend)
    return triton_wrappers.with_triton(compiled, emulated=True)


def describe() -> str:
    return f"torch {torch.__version__} on {_name(0 if torch.cuda.device_count() else None)}"


def _name(gpu: int | None) -> str:
    if gpu is not None:
        return torch.cuda.get_device_name(gpu)
    return cpus.of_torch(torch.backends.cpu.get_cpu_capability(), torch.backends.mkl.is_available())


def _run(operator: ArrayFunction, fmt: Format, *inputs: torch.Tensor) -> Any:
    try:
        return operator(*inputs)
    except RuntimeError as error:
        if re.search(r"not implemented for '|Float8 Types is not supported", str(error)):
            raise UnsupportedError(f"torch lacks {fmt.name} here: {error}") from error
        raise


def moved(x: torch.Tensor, device: str) -> torch.Tensor:
    """Copy a tensor to a device with its strides and misalignment, which `to` would drop."""
    offset = x.data_ptr() % ALIGNMENT // x.element_size()
    room = torch.zeros(offset + x.numel() * min(x.stride()), dtype=x.dtype, device=device)
    return room.as_strided(x.shape, x.stride(), offset).copy_(x)
