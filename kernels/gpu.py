"""All of the code that needs a GPU: finding one, and launching a kernel on it through CuPy."""

import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.kernels.program import BLOCK, ENTRY, Program, entry_arguments
from ulpwatch.kernels.ptx.launches import Sizes

_BLOCKS_PER_MULTIPROCESSOR = 32  # several waves, so that the last one leaves few of them idle


def count() -> int:
    """The number of GPUs. It asks the driver, which is far quicker than importing CuPy."""
    try:
        from cuda.bindings import driver

        return 0 if driver.cuInit(0)[0] else int(driver.cuDeviceGetCount()[1])
    except (ImportError, RuntimeError):  # no bindings, or no driver
        return 0


@cache
def name_of(index: int) -> str:
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(index)["name"].decode())


def architecture_of(index: int) -> str:
    import cupy

    return f"sm_{cupy.cuda.Device(index).compute_capability}"


class LoadedModule:
    """A cubin on one GPU.

    CuPy would compile with -ftz=true, and an older driver rejects new PTX: so it gets a cubin.
    """

    def __init__(self, cubin: bytes, index: int) -> None:
        import cupy

        self._device, self._kernels = cupy.cuda.Device(index), dict[str, Any]()
        with NamedTemporaryFile(suffix=".cubin", delete=False) as file:
            file.write(cubin)
        weakref.finalize(self, os.remove, file.name)  # CuPy reads it when it first needs it
        self._module = cupy.RawModule(path=file.name)

    def launch(
        self,
        entry: str,
        arguments: tuple[Any, ...],
        grid: tuple[int, ...],
        block: tuple[int, ...],
        shared_bytes: int = 0,
        stream: int | None = None,
    ) -> None:
        """Queue a kernel on `stream`, or on CuPy's current one."""
        with self._on(stream):
            if entry not in self._kernels:
                self._kernels[entry] = self._module.get_function(entry)
            kernel = self._kernels[entry]
            if shared_bytes:  # more than 48 kB in all must be asked for
                kernel.max_dynamic_shared_size_bytes = shared_bytes
            kernel(grid, block, arguments, shared_mem=shared_bytes)

    def copy(self, name: str, host: NDArray[np.uint8], to_device: bool, stream: int | None) -> None:
        """Copy a device variable from or to the host, after all that is queued on the stream."""
        import cupy

        with self._on(stream):
            variable = cupy.ndarray(host.shape, host.dtype, self._module.get_global(name))
            if to_device:
                variable.set(host)
            else:
                variable.get(out=host)

    @contextmanager
    def _on(self, stream: int | None) -> Iterator[None]:
        import cupy

        foreign = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
        with (
            self._device,
            nullcontext() if stream is None else cupy.cuda.Stream.from_external(foreign),
        ):
            yield


@cache
def _load(program: Program, index: int) -> tuple[LoadedModule, int]:
    import cupy

    most = cupy.cuda.Device(index).attributes["MultiProcessorCount"] * _BLOCKS_PER_MULTIPROCESSOR
    return LoadedModule(program.code(architecture_of(index)), index), most


def launch(
    program: Program, arguments: Sequence[int], index: int, stream: int | None = None
) -> None:
    """Queue the kernel on `stream`, or on CuPy's current one. The arguments are the entry's."""
    loaded, most = _load(program, index)
    blocks = min(most, arguments[3] * program.fmt.bits // (128 * BLOCK) + 1)
    loaded.launch(ENTRY, tuple(map(np.uint64, arguments)), (blocks,), (BLOCK,), stream=stream)


def run(program: Program, *inputs: Any) -> Any:
    """Launch on CuPy arrays, and give a new one. They may hold bits, as CuPy has no fp8."""
    import cupy

    with inputs[0].device as device:
        dense = [cupy.asarray(each, order="C") for each in inputs]
        y = cupy.empty(dense[0].shape, dense[0].dtype)
    launch(program, entry_arguments([each.data.ptr for each in (*dense, y)], dense), device.id)
    return y


def _for_cupy(argument: Any) -> Any:
    if isinstance(argument, bytes):  # a struct
        return np.frombuffer(argument, [("bytes", "u1", len(argument))])
    return np.uint64(argument) if isinstance(argument, int) else argument


def launcher(cubin: bytes, entry: str, index: int) -> Callable[..., None]:
    """Gives a function that launches any kernel on CuPy arrays, and on scalars given as bits."""
    loaded = LoadedModule(cubin, index)

    def call(arguments: Sequence[Any], grid: Sizes, block: Sizes, shared_bytes: int = 0) -> None:
        loaded.launch(entry, tuple(map(_for_cupy, arguments)), grid, block, shared_bytes)

    return call
