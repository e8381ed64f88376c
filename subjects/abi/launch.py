"""Launches a compiled routine, once it is known how the routine covers its arrays.

The engine deals in flat arrays of one length. Here they become what the routine takes: flat arrays
too, or matrices, halves of one matrix, or a matrix and a bias.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ulpwatch.reference.formats import Format
from ulpwatch.subjects.abi import extents, signatures
from ulpwatch.subjects.abi.arrays import SIZE, ArrayShape, CallArrays
from ulpwatch.subjects.abi.extents import UNLIMITED
from ulpwatch.subjects.abi.signatures import Parameter
from ulpwatch.subjects.base import ArrayFunction, Placement
from ulpwatch.subjects.memory import HOST, CudaMemory, Memory

Launcher = Callable[[Sequence[Any], tuple[int, ...], tuple[int, ...]], None]
"""Takes the arguments (an array, or a scalar's bits), the grid and the block."""
_COLUMNS, _BIAS_COLUMNS, _FEWEST_COLUMNS = 1024, 4096, 64  # in a sweep
_WIDTHS = (1, 3, 31, 64, 127, 129, 257, 1000, 1025, 4100, 11008)  # in the probes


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
    block: str = "1"
    grid: str = "1"
    per_count: int = 1  # elements for each that `n` counts; more where it counts vectors
    adds: bool = False  # to its output, which must therefore start as -0
    multiple: int = 1  # of the elements, or of a matrix's columns
    widest: int = UNLIMITED  # row that it is known to take
    least_room: int = 0  # for a trial, in which a routine may cover more than it is asked to
    placement: Placement = field(default_factory=Placement)

    @property
    def in_place(self) -> bool:
        return not any("y" in role.split("|") for role in self.roles)

    @property
    def takes_matrices(self) -> bool:
        words = [*self.roles, self.grid, self.block]
        return signatures.of_matrices(words) or self.widest < UNLIMITED

    @property
    def widths(self) -> tuple[int, ...]:
        """The numbers of columns for the probes to try."""
        if not self.takes_matrices:
            return ()
        return tuple(sorted({*map(self._allowed_columns, _WIDTHS)}))

    def rounded_up(self, count: int) -> int:
        return -(-count // self.multiple) * self.multiple

    def _most(self, name: str) -> int:
        blocks = self.routine.blocks
        threads = blocks[0] if len(blocks) == 1 and blocks[0] > 1 else extents.MOST_THREADS
        return extents.most(name, self.grid, self.block, self.routine.most_blocks, threads)

    def _allowed_columns(self, wanted: int) -> int:
        most = min(self.widest, self._most("cols"), self._most("n") // 4)
        return max(min(self.rounded_up(wanted), most - most % self.multiple), self.multiple)

    def placed(self, placement: Placement) -> ArrayFunction:
        return replace(self, placement=placement).run

    def run(self, *inputs: Any) -> Any:
        count, most = len(inputs[0]), self._most("n")
        if not self.takes_matrices:
            most -= most % self.multiple
            return _joined(
                [self._flat([x[k : k + most] for x in inputs]) for k in range(0, count, most)]
            )
        usual = _BIAS_COLUMNS if "bias" in self.roles else _COLUMNS
        usual = max(min(usual, 1 << count.bit_length() >> 2), _FEWEST_COLUMNS)
        columns = self._allowed_columns(self.placement.columns or usual)
        most = columns * (1 if "bias" in self.roles else min(self._most("rows"), most // columns))
        pieces = ([x[k : k + most] for x in inputs] for k in range(0, count, most))
        if "bias" not in self.roles:
            return _joined([self._matrix(piece, columns) for piece in pieces])
        rows = min(max(count // columns, 2), 37) if self.placement.columns else 3
        rows = self.placement.rows or rows
        return _joined([self._biased(piece, rows, columns, k) for k, piece in enumerate(pieces)])

    def _flat(self, inputs: Sequence[Any]) -> Any:
        count = self.rounded_up(len(inputs[0]))
        n, grid = -(-count // self.per_count), extents.sizes(self.grid, {"n": count})
        first = extents.terms(self.grid)[0]
        launched = grid[0] * first.divisor if first.of == "n" else count
        # A routine that is given no count must take whole blocks, so those are its arrays.
        extent = n * self.per_count if "n" in self.roles else launched
        shape = ArrayShape(1, extent, max(launched, extent) + SIZE)
        block = extents.sizes(self.block, {"n": count})
        return self.once(inputs, shape, {"n": n}, grid, block)[: len(inputs[0])]

    def _matrix(self, inputs: Sequence[Any], columns: int) -> Any:
        """Only a probe asks for a single row, in which a kernel that ignores its row is right."""
        rows = max(-(-len(inputs[0]) // columns), self.placement.rows or 2)
        values = {"n": rows * columns, "rows": rows, "cols": columns}
        block = extents.sizes(self.block, values)
        shape = ArrayShape(rows, columns, max(rows * columns + SIZE, self.least_room))
        y = self.once(inputs, shape, values, extents.sizes(self.grid, values), block)
        return y[: len(inputs[0])]

    def _biased(self, inputs: Sequence[Any], rows: int, columns: int, turn: int) -> Any:
        """Each point has a column, and one row of it. Its other rows hold other points' inputs."""
        count, at = len(inputs[0]), np.arange(columns)
        step = -(-rows // columns)  # so that the first row and the last are judged
        own_row = (turn - at * step) % rows
        source = ((at + np.arange(rows)[:, None] - own_row) % count).ravel()
        y = self._matrix([x if k == 1 else x[source] for k, x in enumerate(inputs)], columns)
        return y[(own_row * columns + at)[:count]]

    def once(
        self,
        inputs: Sequence[Any],
        shape: ArrayShape,
        values: dict[str, int],
        grid: tuple[int, ...],
        block: tuple[int, ...],
    ) -> Any:
        """One launch. `values` has those of `n`, `rows` and `cols`."""
        how, routine = self.placement, self.routine
        arrays = CallArrays(routine.memory, self.fmt, self.out, shape, how, routine.checks_accesses)
        blank = -0.0 if self.adds else how.blank
        arguments = [
            arrays.add(role, inputs, blank)
            if signatures.is_array(role)
            else arrays.unjudged(role, parameter.dtype)
            if parameter.kind == "pointer" and role != "null"
            else extents.sizes(role, values)[0]
            if signatures.size(role)
            else signatures.bits(role, parameter.dtype)
            for role, parameter in zip(self.roles, routine.parameters, strict=True)
        ]
        other = routine.other_driver if how.other_driver else None
        (other or routine.launch)(arguments, grid, block)
        arrays.check()
        return arrays.output()


def _joined(pieces: Sequence[Any]) -> Any:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
