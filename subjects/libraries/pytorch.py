"""`torch` and `torch.compile`, PyTorch's own operators, and `torch:`, a callable on tensors."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils import dlpack

from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.base import ArrayFunction, Kernel, RuntimeInfo, Spec, versions
from ulpwatch.subjects.files import callables
from ulpwatch.subjects.libraries import offers
from ulpwatch.subjects.libraries.offers import Composed
from ulpwatch.subjects.memory import ALIGNMENT, HostArray, Memory

_GELU_TANH = partial(functional.gelu, approximate="tanh")


def _gelu_backward(x: torch.Tensor, approximate: str = "none") -> Any:
    return torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate=approximate)


OFFERS: dict[str, ArrayFunction | Composed[ArrayFunction]] = {
    "erf": torch.erf,
    "erfc": torch.erfc,
    "erfinv": torch.erfinv,
    "gelu": functional.gelu,
    "gelu_tanh": _GELU_TANH,
    "gelu_grad": _gelu_backward,
    "gelu_tanh_grad": partial(_gelu_backward, approximate="tanh"),
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softplus": functional.softplus,
    "ndtr": torch.special.ndtr,
    "add_gelu": Composed("gelu(x + x2)", lambda x, x2: functional.gelu(x + x2)),
    "add_gelu_tanh": Composed("gelu(x + x2, approximate='tanh')", lambda x, x2: _GELU_TANH(x + x2)),
    "gelu_sigmoid": Composed("x * sigmoid(1.702 * x)", lambda x: x * torch.sigmoid(1.702 * x)),
}


@dataclass(frozen=True)
class _Tensors(Memory):
    """Tensors on one device. NumPy lacks their narrow types, so the bits cross as integers."""

    device: str
    fmt: Format

    def put(self, x: Any) -> torch.Tensor:
        host = isinstance(x, np.ndarray)
        bits = torch.from_numpy(x.view(f"int{self.fmt.bits}")) if host else dlpack.from_dlpack(x)
        bits = bits if str(bits.device) == self.device else moved(bits, self.device)
        return bits.view(getattr(torch, self.fmt.name))

    def get(self, y: Any) -> HostArray:
        if not isinstance(y, torch.Tensor):
            raise SubjectError(f"It returned a {type(y).__name__}, not a torch tensor.")
        if y.dtype != getattr(torch, self.fmt.name):
            raise SubjectError(f"It returned dtype {y.dtype} for {self.fmt.name} inputs.")
        bits = y.detach().cpu().resolve_neg().view(getattr(torch, f"int{self.fmt.bits}"))
        return bits.numpy().view(self.fmt.dtype)


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    torch.set_num_threads(1)
    gpu = spec.gpu(torch.cuda.device_count)
    memory = _Tensors("cpu" if gpu is None else f"cuda:{gpu}", fmt)

    def kernel(operator: ArrayFunction, *notes: str) -> Kernel:
        runtime = RuntimeInfo(memory.device, _name(gpu), notes=notes, versions=versions("torch"))
        return Kernel(partial(_run, operator, fmt), runtime, memory, offsets=True, views=True)

    if spec.built_in:
        operator, notes = offers.choose("torch", OFFERS, function)
        plain = kernel(operator, *notes)
        return _compiled(plain, operator, function, fmt) if spec.kind == "torch.compile" else plain
    operator = callables.resolve(spec)
    operator = operator() if isinstance(operator, type) else operator
    if isinstance(operator, torch.nn.Module):
        operator = operator.to(memory.device).eval()
    note = f"{spec.name} is a forward pass: autograd took its gradient."
    differentiated = kernel(partial(_autograd, operator), note)
    return offers.own_callable(spec, function, fmt, kernel(operator), differentiated)


def _compiled(plain: Kernel, operator: ArrayFunction, function: Function, fmt: Format) -> Kernel:
    """One graph for every length. Without a reset, torch would fall back to eager at its limit."""
    zeros = [fmt.narrow(np.zeros(2**16)) for _ in function.arguments]
    plain.from_host(*zeros)  # says plainly if torch lacks the dtype
    torch.compiler.reset()
    graph = torch.compile(lambda *x: operator(*x), fullgraph=True, dynamic=True)
    compiled = Kernel(partial(_run, graph, fmt), plain.runtime, plain.memory, shortest=2)
    compiled.from_host(*zeros)
    return compiled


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


def _autograd(forward: ArrayFunction, x: torch.Tensor) -> torch.Tensor:
    y = forward(x.requires_grad_().clone())  # a copy, so that the forward pass may work in place
    return torch.autograd.grad(y, x, torch.ones_like(y))[0]
