"""Run any kernel of a CUDA or PTX file, with or without a GPU. See docs/emulator.md."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from ulpwatch.kernels.emulator.arguments import address
from ulpwatch.kernels.sources.modules import CudaKernel, CudaModule
from ulpwatch.kernels.watching import THREAD_ORDERS, thread_order
from ulpwatch.reference.errors import LaunchError, MisalignedError, OutOfBoundsError

__all__ = [
    "THREAD_ORDERS",
    "CudaKernel",
    "CudaModule",
    "LaunchError",
    "MisalignedError",
    "OutOfBoundsError",
    "address",
    "load",
    "thread_order",
]


def load(file: str | os.PathLike[str], flags: str | Sequence[str] = ()) -> CudaModule:
    """The file's kernels, as nvcc builds them with these flags.

    `load(file)[name](grid, block, args, shared_mem=0)` launches one: on the GPU that holds its
    arrays, or in the emulator if they are NumPy arrays or torch tensors on the CPU.
    """
    listed = shlex.split(flags) if isinstance(flags, str) else map(str, flags)
    return CudaModule(Path(file).absolute(), tuple(listed))
