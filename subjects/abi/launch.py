"""Launches a compiled routine on padded arrays, once it is known how the routine covers them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ulpwatch.reference.formats import FORMATS, Format
from ulpwatch.reference.forms import ARGUMENTS
from ulpwatch.subjects.abi import signatures
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import ArrayFunction
from ulpwatch.subjects.memory import HOST, CudaMemory, HostArray, Memory

Launcher = Callable[[Sequence[Any], int, int], None]
"""Takes the arguments (an array, or a scalar's bits), the blocks, and the threads of a block."""
SIZE = 4096  # elements of padding
ROOM = 64 * SIZE  # for a trial, in which a routine may cover more than it is asked to
EVERYTHING = 2**62


@dataclass(frozen=True)
class CompiledRoutine:
    parameters: Sequence[Parameter]
    launch: Launcher
    blocks: tuple[int, ...] = (1,)  # the block sizes to try
    most_blocks: int = 2**31 - 1
    gpu: int | None = None  # the GPU whose arrays it takes, if not the host's
    copies: bool = False  # it works on aligned copies of the arrays that it is given

    def memory(self, fmt: Format) -> Memory:
        return HOST if self.gpu is None else CudaMemory(self.gpu, fmt)


@dataclass(frozen=True)
class Launch:
    routine: CompiledRoutine
    roles: Sequence[str]
    fmt: Format
    block: int
    per_block: int = ROOM  # elements that one block covers
    per_count: int = 1  # elements for each that `n` counts; more where it counts vectors
    blank: float = math.nan  # what the output holds before, so that a gap in it shows
    notes: tuple[str, ...] = ()

    def run(self, *inputs: Any) -> Any:
        most, pieces = self.per_block * self.routine.most_blocks, []
        for start in range(0, len(inputs[0]), most):
            piece = [x[start : start + most] for x in inputs]
            count = len(piece[0])
            grid = -(-count // self.per_block)
            size = (count if self.per_block == EVERYTHING else grid * self.per_block) + SIZE
            pieces.append(self.once(piece, -(-count // self.per_count), grid, size)[:count])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def prefilled(self, blank: float) -> ArrayFunction:
        return replace(self, blank=blank).run

    def once(self, inputs: Sequence[Any], n: int, grid: int, size: int) -> Any:
        """Launch this grid on arrays of `size` elements, and give the whole output array."""
        given = dict(zip(ARGUMENTS, inputs, strict=False), xy=inputs[0])
        memory = self.routine.memory(self.fmt)
        arguments: list[Any] = []
        for role, parameter in zip(self.roles, self.routine.parameters, strict=True):
            if role in signatures.DATA:
                fill = _one(self.fmt, self.blank if role == "y" else 0.0)
                arguments.append(memory.padded(given.get(role, ()), size, fill, like=inputs[0]))
            elif parameter.kind == "pointer" and role != "null":
                fill = _one(FORMATS[parameter.dtype or self.fmt.name], float(role))
                arguments.append(memory.padded((), size, fill))
            else:
                arguments.append(n if role == "n" else signatures.bits(role, parameter.dtype))
        self.routine.launch(arguments, grid, self.block)
        return arguments[self.roles.index("y" if "y" in self.roles else "xy")]


def _one(fmt: Format, value: float) -> HostArray:
    return fmt.narrow(fmt.round(np.array([value])))
