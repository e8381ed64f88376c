"""Finds out by trial how a compiled routine covers its arrays, and then launches it so.

No language declares which array is the output, or how many elements a block takes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference.formats import FORMATS, Format
from ulpwatch.subjects import signatures
from ulpwatch.subjects.base import ALIGNMENT, Run
from ulpwatch.subjects.signatures import Parameter

Launch = Callable[[Sequence[Any], int, int], None]
"""Takes the arguments (an array, or a scalar's bits), the blocks, and the threads of a block."""
Mask = NDArray[np.bool_]

POINTS = np.array([-0.875, 0.625, -0.375, 0.75, -0.625, 0.875, 0.375])  # exact in every format
SIZE = 4096
_ROOM = 64 * SIZE  # a routine may cover more than it is asked to
_EVERYTHING = 2**62


@dataclass(frozen=True)
class Routine:
    parameters: Sequence[Parameter]
    launch: Launch
    blocks: tuple[int, ...] = (1,)  # the block sizes to try
    most_blocks: int = 2**31 - 1
    on_host: bool = False  # it works on the arrays that it is given, and not on copies


@dataclass(frozen=True)
class Call:
    routine: Routine
    roles: Sequence[str]
    fmt: Format
    block: int
    per_block: int = _ROOM  # elements that one block covers
    per_count: int = 1  # elements for each that `n` counts; more where it counts vectors
    blank: float = math.nan  # what the output holds before, so that a gap in it shows
    notes: tuple[str, ...] = ()

    def run(self, *inputs: NDArray[Any]) -> NDArray[Any]:
        most = self.per_block * self.routine.most_blocks
        pieces = []
        for start in range(0, len(inputs[0]), most):
            piece = [x[start : start + most] for x in inputs]
            count = len(piece[0])
            grid = -(-count // self.per_block)
            size = (count if self.per_block == _EVERYTHING else grid * self.per_block) + SIZE
            pieces.append(self.launch(piece, -(-count // self.per_count), grid, size)[:count])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def prefilled(self, blank: float) -> Run:
        return replace(self, blank=blank).run

    def launch(self, inputs: Sequence[NDArray[Any]], n: int, grid: int, size: int) -> NDArray[Any]:
        given = {"x": inputs[0], "xy": inputs[0], "x2": inputs[-1]}
        shift = inputs[0].ctypes.data % ALIGNMENT
        arguments: list[Any] = []
        for role, parameter in zip(self.roles, self.routine.parameters, strict=True):
            if role in given:
                arguments.append(_array(self.fmt, size, 0.0, given[role], shift))
            elif role == "y":
                arguments.append(_array(self.fmt, size, self.blank, shift=shift))
            elif parameter.kind == "pointer" and role != "null":
                fmt = FORMATS[parameter.dtype or self.fmt.name]
                arguments.append(_array(fmt, size, float(role)))
            else:
                arguments.append(n if role == "n" else signatures.bits(role, parameter.dtype))
        self.routine.launch(arguments, grid, self.block)
        y: NDArray[Any] = arguments[self.roles.index("y" if "y" in self.roles else "xy")]
        return y


def calibrated(routine: Routine, stated: Sequence[str] | None, fmt: Format) -> Call:
    """The first way to launch it that writes every output."""
    roles = stated or _inferred(routine, fmt)
    x = fmt.narrow(np.resize(POINTS, _ROOM))

    def trial(call: Call, n: int, grid: int | None = None) -> tuple[Mask, bool]:
        """Which outputs are written, and whether they depend on what was there."""
        blanks = (3.0, 6.0)
        calls = (replace(call, blank=blank) for blank in blanks)
        ys = [each.launch([x], n, grid, _ROOM) if grid else each.run(x[:n]) for each in calls]
        if "xy" in roles:
            return _changed(x[: len(ys[0])], ys[0]), False
        written = np.logical_or(*map(_changed, fmt.narrow(np.array(blanks)[:, None]), ys))
        return written, bool(_changed(*ys)[written].any())

    failed: list[Call] = []
    for block in routine.blocks:
        call = Call(routine, roles, fmt, block)
        reach = int(trial(call, SIZE, 1)[0].sum())
        if not reach:
            continue
        loops = reach >= SIZE and trial(call, 2 * SIZE, 1)[0].sum() == 2 * reach
        per_block = _EVERYTHING if loops and block == 1 else reach
        call = replace(call, per_block=per_block, per_count=reach // SIZE if loops else 1)
        # With a gap between two blocks, a whole launch could run far past the arrays.
        written, adds = trial(call, SIZE, 2)
        if written[: written.sum()].all():
            written, adds = trial(call, 4 * SIZE)
        if adds:
            call = replace(call, blank=-0.0, notes=("It adds to its output, which started as -0.",))
        if written.all():
            return call
        failed.append(call)
    if not failed:
        raise signatures.unclear("In a trial it wrote no output", routine.parameters)
    call = max(failed, key=lambda each: each.block == 256)
    gaps = "In a trial it left outputs unwritten, however it was launched. Those count as NaN."
    return replace(call, notes=(*call.notes, gaps))


def _inferred(routine: Routine, fmt: Format) -> list[str]:
    """The output is the array that changes. The others are the inputs, in their order."""
    kinds = [parameter.kind for parameter in routine.parameters]
    before = {
        k: fmt.narrow(np.resize(np.roll(POINTS, k), _ROOM))
        for k, kind in enumerate(kinds)
        if kind == "pointer"
    }
    after = {k: _array(fmt, _ROOM, 0, x) for k, x in before.items()}
    routine.launch([after.get(k, SIZE) for k in range(len(kinds))], 1, routine.blocks[0])
    written = [k for k in before if _changed(before[k], after[k]).any()]
    if len(written) != 1:
        raise signatures.unclear(f"In a trial it wrote {len(written)} arrays", routine.parameters)
    roles = dict(zip((k for k in before if k not in written), ("x", "x2"), strict=False))
    roles[written[0]] = "y" if roles else "xy"
    return [roles.get(k, "n") for k in range(len(kinds))]


def _array(
    fmt: Format, size: int, fill: float, start: NDArray[Any] | None = None, shift: int = 0
) -> NDArray[Any]:
    """`shift` bytes past the alignment that a GPU's allocations have."""
    room = np.empty(size * fmt.dtype.itemsize + 256 + shift, np.uint8)
    array = room[-room.ctypes.data % 256 + shift :][: size * fmt.dtype.itemsize].view(fmt.dtype)
    known = 0 if start is None else len(start)
    array[:known], array[known:] = start if known else 0, fmt.narrow(fmt.round(np.array(fill)))
    return array


def _changed(before: NDArray[Any], after: NDArray[Any]) -> Mask:
    bits = f"u{before.itemsize}"
    changed: Mask = before.view(bits) != after.view(bits)
    return changed
