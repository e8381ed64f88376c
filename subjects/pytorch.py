"""`torch` and `torch.compile`, PyTorch's own operators, and `torch:`, a callable on tensors."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.subjects import cpus, python
from ulpwatch.subjects.base import ALIGNMENT, Kernel, Setting, Spec, versions

Operator = Callable[..., torch.Tensor]


def _gelu_backward(x: torch.Tensor, approximate: str = "none") -> Any:
    return torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate=approximate)


_OPERATORS: dict[str, Operator] = {
    "erf": torch.erf,
    "erfc": torch.erfc,
    "erfinv": torch.erfinv,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu_grad": _gelu_backward,
    "gelu_tanh_grad": partial(_gelu_backward, approximate="tanh"),
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softplus": functional.softplus,
    "ndtr": torch.special.ndtr,
}
_COMPOSED: dict[str, tuple[str, Operator]] = {
    "add_gelu": ("gelu(x + x2)", lambda x, x2: functional.gelu(x + x2)),
    "add_gelu_tanh": (
        "gelu(x + x2, approximate='tanh')",
        lambda x, x2: functional.gelu(x + x2, approximate="tanh"),
    ),
    "gelu_sigmoid": ("x * sigmoid(1.702 * x)", lambda x: x * torch.sigmoid(1.702 * x)),
}


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    torch.set_num_threads(1)
    gpu = spec.gpu(torch.cuda.device_count)
    device = "cpu" if gpu is None else f"cuda:{gpu}"
    notes: tuple[str, ...] = ()
    if not spec.built_in:
        operator = python.resolve(spec)
        operator = operator() if isinstance(operator, type) else operator
        if isinstance(operator, torch.nn.Module):
            operator = operator.to(device).eval()
        if python.is_forward_pass(partial(_run, operator, fmt, device), function, fmt):
            operator = partial(_autograd, operator)
            notes = (f"{spec.name} is a forward pass: autograd took its gradient.",)
    else:
        operator, notes = built_in(function)
    setting = Setting(device, _name(gpu), notes=notes, versions=versions("torch"))
    if spec.kind == "torch.compile":
        operator = _compiled(operator, function.inputs, fmt, device)
        return Kernel(partial(_run, operator, fmt, device), setting, shortest=2)
    return Kernel(partial(_run, operator, fmt, device), setting, offsets=True, views=True)


def _compiled(operator: Operator, count: int, fmt: Format, device: str) -> Operator:
    """One graph for every length. Without a reset, torch would fall back to eager at its limit."""
    trial = [fmt.narrow(np.zeros(2**16)) for _ in range(count)]
    _run(operator, fmt, device, *trial)  # says plainly if torch lacks the dtype
    torch.compiler.reset()
    compiled: Operator = torch.compile(lambda *x: operator(*x), fullgraph=True, dynamic=True)
    _run(compiled, fmt, device, *trial)
    return compiled


def built_in(function: Function) -> tuple[Operator, tuple[str, ...]]:
    return python.choose("torch", function, _OPERATORS, _COMPOSED)


def describe() -> str:
    return f"torch {torch.__version__} on {_name(0 if torch.cuda.device_count() else None)}"


def _name(gpu: int | None) -> str:
    if gpu is not None:
        return torch.cuda.get_device_name(gpu)
    return cpus.of_torch(torch.backends.cpu.get_cpu_capability())


def _run(operator: Operator, fmt: Format, device: str, *inputs: NDArray[Any]) -> NDArray[Any]:
    # torch and NumPy share no narrow float types, so the bits cross as integers.
    dtype, bits = getattr(torch, fmt.name), f"int{fmt.bits}"
    tensors = [torch.from_numpy(x.view(bits)) for x in inputs]
    if device != "cpu":
        tensors = [moved(tensor, device) for tensor in tensors]
    try:
        y = operator(*(tensor.view(dtype) for tensor in tensors))
    except RuntimeError as error:
        if re.search(r"not implemented for '|Float8 Types is not supported", str(error)):
            raise UnsupportedError(f"torch lacks {fmt.name} here: {error}") from error
        raise
    if not isinstance(y, torch.Tensor):
        raise SubjectError(f"It returned a {type(y).__name__}, not a torch tensor.")
    if y.dtype != dtype:
        raise SubjectError(f"It returned dtype {y.dtype} for {fmt.name} inputs.")
    output: NDArray[Any] = y.detach().cpu().resolve_neg().view(getattr(torch, bits)).numpy()
    return output.view(fmt.dtype)


def moved(x: torch.Tensor, device: str) -> torch.Tensor:
    """A copy with the same strides and misalignment, both of which `to` would mend."""
    offset = x.data_ptr() % ALIGNMENT // x.element_size()
    room = torch.zeros(offset + x.numel() * min(x.stride()), dtype=x.dtype, device=device)
    return room.as_strided(x.shape, x.stride(), offset).copy_(x)


def _autograd(forward: Operator, x: torch.Tensor) -> torch.Tensor:
    y = forward(x.requires_grad_().clone())  # a copy, so that the forward pass may work in place
    return torch.autograd.grad(y, x, torch.ones_like(y))[0]
