"""Any kernel of a CUDA or PTX file, launched as in CuPy: on the arrays' GPU, or else emulated."""

import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ulpwatch.kernels import gpu, toolkit, watching
from ulpwatch.kernels.emulator import Emulated, arguments
from ulpwatch.kernels.emulator.contexts import DeviceVariables
from ulpwatch.kernels.fidelity import Approximation, Fidelity
from ulpwatch.kernels.ptx import launches, names, parser
from ulpwatch.kernels.sources import nvcc
from ulpwatch.reference.errors import NotFoundError, UsageError, file_errors

_INSTANCE = "ulpwatch_instance"  # a variable whose value names the instance that was asked for


class CudaModule(Mapping[str, "CudaKernel"]):
    """A file's kernels by name, and the device variables that they share."""

    def __init__(self, path: Path, flags: Sequence[str], instance: str = "") -> None:
        """`instance` is a kernel template's, which the file itself does not make."""
        self._path, self._flags, self._instance = path, flags, instance
        self._kernels: dict[str, CudaKernel] = {}
        self._on_gpus: dict[int, gpu.LoadedModule] = {}
        self._handed_out: dict[str, NDArray[np.uint8]] = {}
        self._is_ptx = path.suffix.lower() == ".ptx"
        with file_errors(f"Cannot read {path}"):
            self._source = path.read_bytes()
        if b"\0" in self._source:
            raise UsageError(f"{path} is not UTF-8 text. Give the CUDA source, or its PTX.")
        self.assembler = (toolkit.Assembler.for_flags if self._is_ptx else nvcc.assembler)(flags)
        self.ptx = self._ptx(self.assembler.architecture or toolkit.ARCHITECTURE)
        self.parsed = parser.parse(self.ptx)
        if self._is_ptx:  # the emulator would run some that is not valid
            self.assembler.for_target(self.parsed.target).cubin(self.ptx, str(path))
        self.variables = DeviceVariables(self.parsed)

    def _ptx(self, architecture: str) -> str:
        if self._is_ptx:
            return self._source.decode("utf-8-sig", errors="replace")
        code = f"__device__ auto {_INSTANCE} = &{self._instance};" if self._instance else ""
        return nvcc.SourceFile(self._path, self._flags, architecture).ptx(code)

    def __iter__(self) -> Iterator[str]:
        """Each kernel's name in the source, or its symbol where overloads share that."""
        readable = [names.demangled(each) for each in self.parsed.entries]
        pairs = zip(readable, self.parsed.entries, strict=True)
        return (name if readable.count(name) == 1 else symbol for name, symbol in pairs)

    def __len__(self) -> int:
        return len(self.parsed.entries)

    def __contains__(self, name: object) -> bool:
        return len(names.matching(str(name), self.parsed.entries)) == 1

    def __getitem__(self, name: str) -> "CudaKernel":
        if name not in self._kernels:
            is_instance = name.endswith(">") and "*" not in name and not self._is_ptx
            if is_instance and not names.matching(name, self.parsed.entries):
                self._kernels[name] = self._instantiated(name)
            else:
                self._kernels[name] = CudaKernel(
                    self, self._one("kernel", name, self.parsed.entries)
                )
        return self._kernels[name]

    def _instantiated(self, name: str) -> "CudaKernel":
        """It is built apart, but has this module's variables."""
        other = CudaModule(self._path, self._flags, name)
        other.variables.share_with(self.variables)
        other._handed_out = self._handed_out
        return CudaKernel(other, str(other.parsed.variables[_INSTANCE].values[0]))

    def _one(self, what: str, name: str, symbols: Collection[str]) -> str:
        if len(found := names.matching(name, symbols)) == 1:
            return found[0]
        if found:
            listed = [names.demangled(each) for each in found[:20]]
            listed = listed if len({*listed}) == len(listed) else found[:20]
            raise NotFoundError(f"{name} could be any of {'; '.join(listed)}. Name one of those.")
        nearest = get_close_matches(name, [*map(names.demangled, symbols)], 5, cutoff=0)
        hint = f" The nearest: {'; '.join(nearest)}." if nearest else ""
        raise NotFoundError(f"{self._path} has no {what} {name!r}.{hint}")

    def get_global(self, name: str, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """A `__device__` or `__constant__` variable, as an array to fill and to read."""
        known = {n: v for n, v in self.parsed.variables.items() if v.space in ("global", "const")}
        symbol = self._one("device variable", name, known)
        content = self._handed_out[symbol] = self.variables.content(known[symbol])
        if len(content) % np.dtype(dtype).itemsize:
            raise UsageError(
                f"{name} has {len(content)} bytes, which are no array of {np.dtype(dtype)}."
            )
        return content.view(dtype)

    @contextmanager
    def on_gpu(self, place: arguments.GpuPlace) -> Iterator[gpu.LoadedModule]:
        """The variables that `get_global` has given are copied there before, and back after."""
        if place.number not in self._on_gpus:
            architecture = gpu.architecture_of(place.number)
            text = self._ptx(self.assembler.architecture or architecture)
            cubin = self.assembler._replace(architecture=architecture).cubin(text, str(self._path))
            self._on_gpus[place.number] = gpu.LoadedModule(cubin, place.number)
        loaded = self._on_gpus[place.number]
        for name, content in self._handed_out.items():
            loaded.copy(name, content, True, place.stream)
        yield loaded
        for name, content in self._handed_out.items():
            loaded.copy(name, content, False, place.stream)


class CudaKernel:
    def __init__(self, module: CudaModule, entry: str) -> None:
        self._module, self._entry, self.name = module, entry, names.demangled(entry)

    @cached_property
    def _emulated(self) -> Emulated:
        module = self._module
        return Emulated(module.ptx, self._entry, module.assembler, module.variables)

    @property
    def approximations(self) -> list[Approximation]:
        """What the emulator can only estimate."""
        return self._emulated.approximations

    @property
    def fidelity(self) -> Fidelity:
        """That of a launch on CPU arrays."""
        return "modelled" if self.approximations else "exact"

    def __call__(
        self,
        grid: launches.GivenSizes,
        block: launches.GivenSizes,
        args: Sequence[Any],
        shared_mem: int = 0,
    ) -> None:
        routine, log = self._module.parsed.routines[self._entry](), watching.current()
        given, place = arguments.converted(self.name, routine.parameters, args)
        shared_mem = operator.index(shared_mem)
        if place is None:
            kernel = self._emulated
            watching.note_emulated(kernel.approximations)
            kernel.launch(given, grid, block, shared_mem, follows_host_addresses=True)
            return
        if log:
            log.gpus.add(gpu.name_of(place.number))
        grid, block = launches.sizes(grid, block)
        launches.check(routine, block, shared_mem)
        values = tuple(np.frombuffer(each, [("bytes", "u1", len(each))]) for each in given)
        with self._module.on_gpu(place) as loaded:
            loaded.launch(self._entry, values, grid, block, shared_mem, place.stream)
