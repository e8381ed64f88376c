"""All of the code that needs a GPU: finding one, and launching a kernel on it through CuPy."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.kernels.program import BLOCK, ENTRY, Program

_BLOCKS_PER_MULTIPROCESSOR = 32  # several waves, so that the last one leaves few of them idle


def count() -> int:
    """Asks the driver, which is far quicker than importing CuPy."""
    try:
        from cuda.bindings import driver

        return 0 if driver.cuInit(0)[0] else int(driver.cuDeviceGetCount()[1])
    except (ImportError, RuntimeError):  # no bindings, or no driver
        return 0


def name_of(index: int) -> str:
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(index)["name"].decode())


def architecture_of(index: int) -> str:
    import cupy

    return f"sm_{cupy.cuda.Device(index).compute_capability}"


def _kernel(cubin: bytes, entry: str) -> Any:
    import cupy

    # CuPy would compile with -ftz=true, and an older driver rejects new PTX: so it gets a cubin.
    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return cupy.RawModule(path=file.name).get_function(entry)  # loads it now


@cache
def _load(program: Program, index: int) -> tuple[Any, int]:
    import cupy

    most = cupy.cuda.Device(index).attributes["MultiProcessorCount"] * _BLOCKS_PER_MULTIPROCESSOR
    return _kernel(program.code(architecture_of(index)), ENTRY), most


def launch(
    program: Program, arguments: Sequence[int], index: int, stream: int | None = None
) -> None:
    """Queue the kernel on `stream`, or on CuPy's current one. The arguments are the entry's."""
    import cupy

    foreign = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
    with (
        cupy.cuda.Device(index),
        nullcontext() if stream is None else cupy.cuda.Stream.from_external(foreign),
    ):
        kernel, most = _load(program, index)
        blocks = min(most, arguments[3] * program.fmt.bits // (128 * BLOCK) + 1)
        kernel((blocks,), (BLOCK,), tuple(map(np.uint64, arguments)))


def run(program: Program, index: int, *inputs: NDArray[Any]) -> NDArray[Any]:
    """Host arrays of one length in, a host array out. CuPy lacks fp8, so they cross as bits."""
    import cupy

    with cupy.cuda.Device(index):
        there = [cupy.asarray(x.view(f"uint{program.fmt.bits}")) for x in inputs]
        y = cupy.empty_like(there[0])
        launch(program, (there[0].data.ptr, there[-1].data.ptr, y.data.ptr, y.size, y.size), index)
        output: NDArray[Any] = y.get().view(program.fmt.dtype)
    return output


def launcher(cubin: bytes, entry: str, index: int) -> Callable[[Sequence[Any], int, int], None]:
    """Launches any kernel on host arrays, which are copied there and back, and on scalars' bits."""
    import cupy

    with cupy.cuda.Device(index):
        kernel = _kernel(cubin, entry)

    def call(arguments: Sequence[Any], grid: int, block: int) -> None:
        with cupy.cuda.Device(index):
            here = [each.view("u1") if isinstance(each, np.ndarray) else each for each in arguments]
            there: list[Any] = [
                cupy.asarray(a) if isinstance(a, np.ndarray) else np.uint64(a) for a in here
            ]
            kernel((grid,), (block,), tuple(there))
            for host, device in zip(here, there, strict=True):
                if isinstance(host, np.ndarray):
                    host[:] = device.get()

    return call
