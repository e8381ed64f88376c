"""Launches a compiled routine, once it is known how the routine covers its arrays.

Each array lies between two guard zones. In a sweep they only keep a stray write harmless. A probe
compares them before and after the call, or puts memory that cannot be touched in their place. The
emulator needs neither, as it checks each access itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.kernels.emulator.arguments import Buffer
from ulpwatch.reference.errors import InputChangedError, OutOfBoundsError
from ulpwatch.reference.formats import FORMATS, Format, differing
from ulpwatch.reference.forms import ARGUMENTS
from ulpwatch.subjects.abi import signatures
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import ArrayFunction, Placement
from ulpwatch.subjects.memory import HOST, CudaMemory, HostArray, Memory, fenced

Launcher = Callable[[Sequence[Any], int, int], None]
"""Takes the arguments (an array, or a scalar's bits), the blocks, and the threads of a block."""
SIZE = 4096  # elements in a guard zone
ROOM = 64 * SIZE  # for a trial, in which a routine may cover more than it is asked to
EVERYTHING = 2**62
_BESIDE_INPUTS = 0.75  # no function is 0 there, or the identity, so any use of it leaves a trace


@dataclass(frozen=True)
class CompiledRoutine:
    parameters: Sequence[Parameter]
    launch: Launcher
    blocks: tuple[int, ...] = (1,)  # the block sizes to try
    most_blocks: int = 2**31 - 1
    gpu: int | None = None  # the GPU whose arrays it takes, if not the host's
    copies: bool = False  # it works on aligned copies of the arrays that it is given
    has_grid: bool = True  # false for a plain function, which is only called
    other_driver: Launcher | None = None
    checks_accesses: bool = False  # it takes a Buffer for an array, and logs what strays from that

    def memory(self, fmt: Format, out: Format | None = None) -> Memory:
        return HOST if self.gpu is None else CudaMemory(self.gpu, fmt, out)


@dataclass(frozen=True)
class Launch:
    routine: CompiledRoutine
    roles: Sequence[str]
    fmt: Format
    out: Format
    block: int
    per_block: int = EVERYTHING  # elements for which one more block is launched
    least_grid: int = 1
    per_count: int = 1  # elements for each that `n` counts; more where it counts vectors
    adds: bool = False  # to its output, which must therefore start as -0
    placement: Placement = field(default_factory=Placement)

    @property
    def output(self) -> str:
        return "y" if "y" in self.roles else "xy"

    def grid(self, count: int) -> int:
        return max(-(-count // self.per_block), self.least_grid)

    def placed(self, placement: Placement) -> ArrayFunction:
        return replace(self, placement=placement).run

    def run(self, *inputs: Any) -> Any:
        most, pieces = self.per_block * self.routine.most_blocks, []
        for start in range(0, len(inputs[0]), most):
            piece = [x[start : start + most] for x in inputs]
            count = len(piece[0])
            n, grid = -(-count // self.per_count), self.grid(count)
            launched = count if self.per_block == EVERYTHING else grid * self.per_block
            # A routine that is given no count must take whole blocks, so those are its arrays.
            extent = n * self.per_count if "n" in self.roles else launched
            pieces.append(self.once(piece, n, grid, launched + SIZE, extent)[:count])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def once(self, inputs: Sequence[Any], n: int, grid: int, size: int, extent: int = 0) -> Any:
        """Launch on arrays with room for `size` elements, of which `extent` are the routine's."""
        how, memory = self.placement, self.routine.memory(self.fmt)
        given = dict(zip(ARGUMENTS, inputs, strict=False), xy=inputs[0])
        wholes, starts, arguments = {}, {}, list[Any]()
        for role, parameter in zip(self.roles, self.routine.parameters, strict=True):
            if role in signatures.DATA:
                blank = -0.0 if self.adds else how.blank
                fill = _one(self.out, blank) if role == "y" else _one(self.fmt, _BESIDE_INPUTS)
                at = starts[role] = SIZE + (how.shift if role in how.shifted else 0)
                wholes[role] = memory.padded(given.get(role, ()), at, at + size, fill)
                arguments.append(wholes[role][at:])
                if how.check in ("page_after", "page_before"):
                    arguments[-1] = fenced(arguments[-1][:extent], how.check == "page_after")
            elif parameter.kind == "pointer" and role != "null":
                fill = _one(FORMATS[parameter.dtype or self.fmt.name], float(role))
                arguments.append(memory.padded((), 0, SIZE + size, fill)[SIZE:])
            else:
                arguments.append(n if role == "n" else signatures.bits(role, parameter.dtype))
        checked = wholes if how.check in ("guards", "inputs") else {}
        before = {role: self._fetched(role, whole).copy() for role, whole in checked.items()}
        other = self.routine.other_driver if how.other_driver else None
        given_as = (
            self._bounded(arguments, wholes, extent) if self.routine.checks_accesses else arguments
        )
        (other or self.routine.launch)(given_as, grid, self.block)
        for role, whole in checked.items():
            self._check(
                role, differing(before[role], self._fetched(role, whole)) - starts[role], extent
            )
        return arguments[self.roles.index(self.output)]

    def _fetched(self, role: str, array: Any) -> HostArray:
        return self.routine.memory(self.out if role == "y" else self.fmt).get(array)

    def _bounded(self, arguments: list[Any], wholes: dict[str, Any], extent: int) -> list[Any]:
        """Each array as exactly what the routine may touch. In a trial that is all of its room."""

        def buffer(role: str, array: HostArray) -> Buffer:
            room = array[:extent] if extent else wholes[role]
            return Buffer(
                room.ctypes.data, room.nbytes, role, True, array.ctypes.data - room.ctypes.data
            )

        pairs = zip(self.roles, arguments, strict=True)
        return [buffer(role, each) if role in wholes else each for role, each in pairs]

    def _check(self, role: str, changed: NDArray[np.intp], extent: int) -> None:
        inside = (changed >= 0) & (changed < extent)
        if self.placement.check == "guards" and not inside.all():
            low, high = changed[~inside][[0, -1]]
            places = f"{role}[{low}]" if low == high else f"{role}[{low}] to {role}[{high}]"
            raise OutOfBoundsError(f"it wrote {places}", int((~inside).sum()))
        if self.placement.check == "inputs" and role != self.output and inside.any():
            raise InputChangedError(f"it changed {inside.sum():,} elements of {role}")


def _one(fmt: Format, value: float) -> HostArray:
    return fmt.narrow(fmt.round(np.array([value])))
