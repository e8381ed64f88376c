"""All of the code that needs a GPU: finding one, and launching a kernel on it through CuPy."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from typing import Any

import numpy as np

from ulpwatch.kernels.program import BLOCK, ENTRY, Program, entry_arguments

_BLOCKS_PER_MULTIPROCESSOR = 32  # several waves, so that the last one leaves few of them idle


def count() -> int:
    """The number of GPUs. It asks the driver, which is far quicker than importing CuPy."""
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


def run(program: Program, *inputs: Any) -> Any:
    """Launch on CuPy arrays, and give a new one. They may hold bits, as CuPy has no fp8."""
    import cupy

    with inputs[0].device as device:
        dense = [cupy.asarray(each, order="C") for each in inputs]
        y = cupy.empty(dense[0].shape, dense[0].dtype)
    launch(program, entry_arguments([each.data.ptr for each in (*dense, y)], dense), device.id)
    return y


def launcher(cubin: bytes, entry: str, index: int) -> Callable[[Sequence[Any], int, int], None]:
    """Gives a function that launches any kernel on CuPy arrays, and on scalars given as bits."""
    import cupy

    with cupy.cuda.Device(index):
        kernel = _kernel(cubin, entry)

    def call(arguments: Sequence[Any], grid: int, block: int) -> None:
        given = tuple(np.uint64(each) if isinstance(each, int) else each for each in arguments)
        with cupy.cuda.Device(index):
            kernel((grid,), (block,), given)

    return call
