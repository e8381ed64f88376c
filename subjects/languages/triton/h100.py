"""Lets Python that was written for a GPU run on CPU tensors, by answering its questions as an H100.

Only the subject gets these answers. torch's own modules and ours get the true ones, so that nothing
in them tries to start CUDA, or remembers a GPU afterwards.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ContextDecorator, contextmanager, nullcontext
from types import FrameType, ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ulpwatch.subjects.languages.triton.driver import PROPERTIES

DEVICE = torch.device("cuda", 0)


def _always(answer: object) -> Callable[..., Any]:
    return lambda *_, **__: answer


class _Idle(nullcontext[None], ContextDecorator):
    """A stream, an event, a marker or a choice of device, none of which an emulator needs."""

    cuda_stream = device_index = idx = 0
    device = DEVICE

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    synchronize = record = wait = wait_stream = wait_event = record_event = _always(None)
    query = _always(True)


_OF_ANY_ACCELERATOR = {
    "is_available": _always(True),
    "device_count": _always(1),
    "current_stream": _Idle,
    **dict.fromkeys(("synchronize", "empty_cache", "set_stream"), _always(None)),
}
CUDA_ANSWERS: dict[str, Any] = {
    **_OF_ANY_ACCELERATOR,
    **dict.fromkeys(("is_initialized", "is_bf16_supported", "is_tf32_supported"), _always(True)),
    **dict.fromkeys(("device", "device_of", "_DeviceGuard", "stream", "default_stream"), _Idle),
    **dict.fromkeys(("Stream", "Event"), _Idle),
    **dict.fromkeys(("init", "set_device"), _always(None)),
    "current_device": _always(0),
    "get_device_capability": _always((PROPERTIES.major, PROPERTIES.minor)),
    "get_device_name": _always(PROPERTIES.name),
    "get_device_properties": _always(PROPERTIES),
    "get_arch_list": _always(["sm_90"]),
    "mem_get_info": _always((PROPERTIES.total_memory,) * 2),
    "is_current_stream_capturing": _always(False),
}
_ANSWERS: dict[str, dict[str, Any]] = {
    "torch.cuda": CUDA_ANSWERS,
    "torch.accelerator": {
        **_OF_ANY_ACCELERATOR,
        "current_accelerator": _always(torch.device("cuda")),
        "current_device_index": _always(0),
        "device_index": _Idle,
    },
    "torch.cuda.nvtx": {
        **dict.fromkeys(("range_push", "range_pop", "mark"), _always(0)),
        "range": _Idle,
    },
    "torch.version": {"cuda": torch.version.cuda or "13.0"},
    "torch._C": {"_cuda_getCurrentRawStream": _always(0)},
}
_OF_TENSORS: dict[Any, object] = {
    torch.Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    torch.Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    torch.Tensor.device.__get__: DEVICE,
    torch.Tensor.get_device: 0,
}


def _is_the_subjects(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in ("torch", "ulpwatch")


class _Answering(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        answers = _ANSWERS[super().__getattribute__("__name__")]
        if name in answers and _is_the_subjects(sys._getframe(1)):
            return answers[name]
        return super().__getattribute__(name)


def _on_cpu(device: Any) -> Any:
    is_named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return "cpu" if is_named or type(device) is int else device


class CudaTensors(TorchFunctionMode):
    """A CPU tensor says that it is on the GPU, and one that is asked for there is made here."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {k: _on_cpu(v) if k == "device" else v for k, v in (kwargs or {}).items()}
        if func in _OF_TENSORS and _is_the_subjects(sys._getframe(1)) and args[0].is_cpu:
            return _OF_TENSORS[func]
        if func in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        if func is torch.Tensor.to:
            args = (args[0], *map(_on_cpu, args[1:2]), *args[2:])
        # torch sets a mode aside during a call, but these lead back into the subject's Python.
        is_custom = isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
        is_backward = func in (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)
        if (is_custom or is_backward) and hasattr(torch.overrides, "redispatch_function"):
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        return func(*args, **kwargs)


@contextmanager
def answering() -> Iterator[None]:
    modules = {sys.modules[name]: type(sys.modules[name]) for name in _ANSWERS}
    try:
        for module in modules:
            module.__class__ = _Answering
        with CudaTensors():
            yield
    finally:
        for module, kind in modules.items():
            module.__class__ = kind
