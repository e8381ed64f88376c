"""A Triton driver for an H100 that is not there: Triton compiles as usual, and we emulate."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.backends.nvidia.driver import CudaDriver
from triton.runtime.cache import get_cache_manager

from ulpwatch.kernels import toolkit, watching
from ulpwatch.kernels.emulator import Emulated
from ulpwatch.kernels.emulator.arguments import Argument, Buffer
from ulpwatch.kernels.fidelity import Approximation
from ulpwatch.kernels.ptx import parser
from ulpwatch.reference.errors import LaunchError, UnsupportedError
from ulpwatch.reference.formats import FORMATS

TYPES = dict(zip(FORMATS, ("fp8e4nv", "fp8e5", "fp16", "bf16", "fp32", "fp64"), strict=True))
"""Triton's name for each format."""
ARCHITECTURE = int(toolkit.ARCHITECTURE.removeprefix("sm_"))
PROPERTIES = SimpleNamespace(
    name="NVIDIA H100 80GB HBM3",
    gcnArchName="NVIDIA H100 80GB HBM3",
    major=9,
    minor=0,
    total_memory=79 * 2**30,
    multi_processor_count=132,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    regs_per_multiprocessor=65536,
    shared_memory_per_block=48 * 1024,
    shared_memory_per_block_optin=227 * 1024,
    shared_memory_per_multiprocessor=228 * 1024,
    L2_cache_size=50 * 2**20,
    warp_size=32,
    is_integrated=0,
    is_multi_gpu_board=0,
)
"""An H100's, under torch's names."""
_FORMATS = {kind: FORMATS[name] for name, kind in TYPES.items()}
_ALIGNMENT = 64  # of torch's CPU tensors. One that has it stands for an allocation on a GPU.
_TIMED = Approximation("a choice by timing", "only the first candidate was run", 0.0)
_DEVICE = {
    "max_shared_mem": PROPERTIES.shared_memory_per_block_optin,
    "max_num_regs": PROPERTIES.regs_per_multiprocessor,
    "multiprocessor_count": PROPERTIES.multi_processor_count,
    "warpSize": PROPERTIES.warp_size,
    "sm_clock_rate": 1_980_000,
    "mem_clock_rate": 2_619_000,
    "mem_bus_width": 5120,
}


def assembler(fuses: bool = True, architecture: int = ARCHITECTURE) -> toolkit.Assembler:
    """The ptxas that Triton brings with it, called as Triton calls it."""
    return toolkit.Assembler(() if fuses else ("--fmad=false",), path=get_ptxas(architecture).path)


class _EmulatedKernel:
    """One compiled kernel."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._source, self._metadata = source, metadata
        path = get_cache_manager(metadata.hash).get_file(f"{source.name[:150]}.ptx")
        self._ptx = Path(path).read_text(encoding="utf-8")

    @cached_property
    @watching.compiling()
    def _kernel(self) -> tuple[Emulated, int]:
        """With the number of its parameters. Triton adds some for scratch memory."""
        made = self._metadata
        if made.num_ctas > 1 or made.global_scratch_size or "tensordesc" in self._types:
            raise UnsupportedError(
                f"{made.name} uses clusters or tensor descriptors, which the emulator lacks."
            )
        count = len(parser.parse(self._ptx).routines[made.name]().parameters)
        ptxas = assembler(made.enable_fp_fusion)
        return Emulated(self._ptx, made.name, ptxas, one_of_many=True), count

    @property
    def _types(self) -> str:
        return repr([*self._source.signature.values()])

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        """The arguments follow a stream, a handle, two kinds of metadata and two hooks."""
        (kernel, count), made = self._kernel, self._metadata
        watching.note_emulated(kernel.approximations)
        if log := watching.current():
            log.triton_launches += 1
        types, values = self._source.signature, rest[6:]
        if len(values) != len(types):
            raise LaunchError(f"{made.name} takes {len(types)} arguments, and got {len(values)}.")
        listed = zip(types.items(), values, strict=True)
        given = [each for (name, kind), value in listed for each in _arguments(name, kind, value)]
        given += [0] * (count - len(given))
        if x * y * z:
            threads = PROPERTIES.warp_size * made.num_warps
            kernel.launch(given, (x, y, z), threads, made.shared, follows_host_addresses=True)


def _arguments(name: str, kind: Any, value: Any) -> Iterator[Argument]:
    if isinstance(kind, tuple):
        for k, pair in enumerate(zip(kind, value, strict=True)):
            yield from _arguments(f"{name}[{k}]", *pair)
    elif kind in _FORMATS:
        yield _FORMATS[kind].narrow(_FORMATS[kind].round(np.array([float(value)]))).tobytes()
    elif kind.startswith("*") and hasattr(value, "data_ptr"):
        yield _pointer(name, value)
    elif kind != "constexpr":
        yield int(value or 0)


def _pointer(name: str, value: Any) -> Argument:
    """All of a tensor's storage, as a kernel may rightly reach past the view that it is given.

    Triton takes any object that has a `data_ptr`. Without a storage, that is a bare address.
    """
    owners = (value, *getattr(value, "__dict__", {}).values())
    owner = next((each for each in owners if hasattr(each, "untyped_storage")), None)
    if owner is None:
        return int(value.data_ptr())
    storage = owner.untyped_storage()
    if storage.device.type != "cpu":
        raise LaunchError(f"{name} is a {storage.device.type} tensor, which a kernel cannot read.")
    start = storage.data_ptr()
    offset = value.data_ptr() - start
    return Buffer(start, storage.nbytes(), name, True, offset, start - start % _ALIGNMENT)


def _untimed(_: Any, quantiles: Sequence[float] | None = None, **__: Any) -> Any:
    """Only a tuner other than Triton's own gets here, and we cannot steer that."""
    watching.note_emulated([_TIMED])
    return [1.0] * len(quantiles) if quantiles else 1.0


class _EmulatingDriver(CudaDriver):  # type: ignore[misc]
    def __init__(self) -> None:
        self.launcher_cls = _EmulatedKernel
        self.utils = SimpleNamespace(
            get_device_properties=lambda _=0: dict(_DEVICE),
            # A module and a function, registers used and spilled, and the most threads.
            load_binary=lambda *_: (0, 0, 32, 0, PROPERTIES.max_threads_per_block),
            unload_module=lambda _: None,
        )
        self.get_current_device = self.get_current_stream = lambda _=0: 0
        self.set_current_device = lambda _: None
        self.get_device_capability = lambda _=0: divmod(ARCHITECTURE, 10)

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", ARCHITECTURE, PROPERTIES.warp_size)

    def get_benchmarker(self) -> Any:
        return _untimed


_DRIVER = _EmulatingDriver()


def installed() -> AbstractContextManager[object]:
    """`set_active` could not be undone, as asking for the driver before fails with no GPU."""
    drivers = triton.runtime.driver
    return mock.patch.object(
        drivers, "_active" if "_active" in vars(drivers) else "active", _DRIVER
    )
