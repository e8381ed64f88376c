"""`torch.compile.cuda` with no GPU: the Triton code that Inductor writes for an H100, emulated.

Dynamo traces the function on CPU tensors. From there on, torch's own pipeline compiles it for fake
CUDA tensors, which have a shape and no data. The module that it writes is then run on the CPU
tensors, as any Triton wrapper is.
"""

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch._dynamo.device_interface import CudaInterface
from torch._functorch import config as autograd_config
from torch._inductor import async_compile, codecache, compile_fx, config
from torch._inductor.fx_passes.joint_graph import UniformValueConstantFolder
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime import triton_helpers
from torch.utils import _triton

from ulpwatch.kernels import watching
from ulpwatch.reference import cache
from ulpwatch.subjects.languages.triton import driver, h100, sessions
from ulpwatch.subjects.libraries.pytorch.operators import Watched

_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"  # by device type: the CPU's, then CUDA's
_FOLD: Any = UniformValueConstantFolder.run
_ASKED = ("current_device", "get_device_properties", "is_bf16_supported")
# None of these changes the code. Inductor's caches and its own launcher need a real device.
_SETTINGS = {
    "fx_graph_cache": False,
    "autotune_local_cache": False,
    "use_static_cuda_launcher": False,
    "compile_threads": 1,
}
_AUTOGRAD_SETTINGS = {"enable_autograd_cache": False, "force_non_lazy_backward_lowering": True}


def _session() -> sessions.Session:
    return sessions.Session(cache.directory() / "triton" / "inductor", emulated=True)


@watching.compiling()
def backend(graph: Any, _: Sequence[Any]) -> Any:
    """Inductor, given CUDA tensors in place of the CPU tensors that Dynamo saw."""
    traced = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]

    def on_gpu(x: Any) -> Any:
        like = {"dtype": x.dtype, "requires_grad": x.requires_grad}
        return torch.empty_strided(x.shape, x.stride(), device=h100.DEVICE, **like)

    with _as_if_on_a_gpu():
        with torch._guards.detect_fake_mode():  # type: ignore[union-attr]
            inputs = [on_gpu(x) if torch.is_tensor(x) else x for x in traced]
        return compile_fx.compile_fx(graph, inputs)


@contextmanager
def _as_if_on_a_gpu() -> Iterator[None]:
    answers = h100.CUDA_ANSWERS
    replaced = [
        *((torch.cuda, name, answers[name]) for name in (*_ASKED, "get_device_capability")),
        *((CudaInterface, n, staticmethod(answers[n])) for n in (*_ASKED, "is_available")),
        (CudaInterface.Worker, "get_device_properties", answers["get_device_properties"]),
        (torch.autograd, "_engine_run_backward", backward_without_streams),
        (UniformValueConstantFolder, "run", _fold_on_the_cpu),
        (GraphLowering, "compile_to_module", _module),
    ]
    with driver.installed(), ExitStack() as stack:
        for each in replaced:
            stack.enter_context(mock.patch.object(*each))
        stack.enter_context(config.patch(_SETTINGS))
        stack.enter_context(autograd_config.patch(_AUTOGRAD_SETTINGS))
        # Even a fake tensor needs its device's guard, so CUDA borrows the CPU's, which is idle.
        library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libc10.so"))
        guards = (ctypes.c_void_p * 2).in_dll(library, _GUARDS)
        stack.callback(guards.__setitem__, 1, guards[1])
        guards[1] = guards[0]
        _triton.has_triton.cache_clear()
        stack.callback(_triton.has_triton.cache_clear)
        yield


def _fold_on_the_cpu(folder: Any) -> Any:
    """Inductor finds the value of a constant tensor by making one element of it."""
    with h100.CudaTensors():
        return _FOLD(folder)


def backward_without_streams(
    outputs: Sequence[Any], upstream: Sequence[Any], *rest: Any, **_: Any
) -> tuple[Any, ...]:
    """autograd's engine, which for CUDA tensors would ask for their streams.

    As in that, the newest node runs first, and each gradient is added to those that came before.
    """
    keeps_graph, inputs = rest[1:3]
    sums: dict[Any, dict[int, Any]] = {}

    def add(node: Any, number: int, gradient: Any) -> None:
        if node is not None and gradient is not None:
            known = sums.setdefault(node, {})
            known[number] = known[number] + gradient if number in known else gradient

    with torch.set_grad_enabled(keeps_graph):
        for y, gradient in zip(outputs, upstream, strict=True):
            add(y.grad_fn, y.output_nr, gradient)
        while waiting := [node for node in sums if node.next_functions]:
            node = max(waiting, key=lambda each: each._sequence_nr())
            found = node(*map(sums.pop(node).get, range(len(node._input_metadata))))
            gradients = found if isinstance(found, tuple) else (found,)
            for (earlier, number), gradient in zip(node.next_functions, gradients, strict=True):
                add(earlier, number, gradient)
    leaves = {id(getattr(node, "variable", None)): node for node in sums}
    return tuple(sums.get(x.grad_fn or leaves.get(id(x)), {}).get(x.output_nr) for x in inputs)


def _module(graph: Any) -> Any:
    """Run the Python that Inductor has written, with our stand-ins for what needs a GPU."""
    text = graph.codegen()[0].value
    key, path = codecache.PyCodeCache.write(text)
    module = ModuleType(f"inductor_{key}")
    vars(module).update(key=key, __file__=path)
    compiler = SimpleNamespace(triton=lambda name, text, **_: _Autotuned(name, text), wait=len)
    with (
        _session().entered(),
        mock.patch.object(async_compile, "AsyncCompile", return_value=compiler),
    ):
        exec(compile(text, path, "exec"), vars(module))
    written = module.call

    def allocate(size: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(size, strides, dtype=dtype)

    def call(arguments: list[Any]) -> Any:
        """An operator that Inductor leaves to torch makes the result an estimate."""
        with _session().entered(), Watched(math.nan, emulated=True):
            return written(arguments)

    vars(module).update(empty_strided_cuda=allocate, call=call)
    return module


class _Autotuned:
    """One of Inductor's kernels. On a GPU it would time these launchers, and keep the fastest."""

    def __init__(self, name: str, text: str) -> None:
        with mock.patch.object(triton_helpers, "set_driver_to_gpu"):
            tuner = getattr(codecache.PyCodeCache.load(text), name)
            built = [tuner._precompile_config(each) for each in tuner.configs]
        self._name, self._launchers = name, [each.make_launcher() for each in built]

    def run(self, *arguments: Any, stream: int) -> None:
        launcher = watching.in_turn(self._launchers)[0]
        launcher(*arguments, stream=stream)
        if len(self._launchers) > 1:
            sessions.note_configuration(self._name, launcher.config.all_kwargs())
