"""Finds how a routine covers flat arrays.

It is launched on arrays with much room to spare, and we look at which elements it changed.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ulpwatch.kernels import watching
from ulpwatch.reference.errors import SubjectError
from ulpwatch.reference.formats import Mask, widen
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import extents
from ulpwatch.subjects.abi.arrays import SIZE, ArrayShape
from ulpwatch.subjects.abi.launch import Launch
from ulpwatch.subjects.abi.roles import POINTS, ROOM
from ulpwatch.subjects.base import Placement
from ulpwatch.subjects.memory import HostArray

_WARP = 32
_Blocks = int | tuple[int, ...]


class Inferred(NamedTuple):
    launch: Launch
    facts: dict[str, str]  # all that the trial decided, for the result and the gate
    is_flawed: bool = False  # it strays or races, as it may do with the wrong block size


class FlatTrial:
    def __init__(self, launch: Launch, function: Function, log: watching.LaunchLog) -> None:
        self._launch, self._memory = launch, launch.routine.memory(launch.fmt, launch.out)
        self._size = launch.rounded_up(SIZE)
        self._room = ROOM * self._size // SIZE
        self._x, self._function = launch.fmt.narrow(np.resize(POINTS, self._room)), function
        self._whole, self._log = 4 * self._size, log  # elements in the trial that confirms it

    def fit(self, grid: str | None, declared: bool, is_guess: bool) -> Inferred:
        """Raises SubjectError unless the launch is sound, or is `declared` in full."""
        launch, size, whole, is_flawed = self._launch, self._size, self._whole, False
        if "n" in launch.block:  # then a launch is too small for more of a trial
            return Inferred(launch, {})
        if not (reach := self._count(size, 1)):
            raise SubjectError("In a trial it wrote no output.")
        per_count, facts = self._per_count(-(-size // reach)), {}
        loops = reach >= size and self._count(2 * size, 1) > 1.5 * reach
        if launch.routine.has_grid and not grid:
            both = self._count(size, 2)
            by_rows = loops and both == 2 * reach  # then it gets one long row
            if is_guess and (by_rows or self._count(size, (1, 2)) > reach):
                raise SubjectError("In a trial each block took a row of its own.")
            if reach < both < size and (both - reach) % _WARP == 0:
                # Blocks may overlap, if by whole warps. With no count, the last then runs too far.
                is_flawed = both < 2 * reach and "n" not in launch.roles
                reach = min(reach, both - reach)
            launch = replace(launch, grid="1" if by_rows else f"n/{reach}")
            facts["grid"] = "any" if loops and not by_rows else launch.grid
            if by_rows:  # the sweep runs one block only, so note here what a second one does
                facts["second block"] = "takes the next row" if self._repeats() else "differs"
            # With a gap between two blocks, a whole launch could run far past the arrays.
            if not (written := self._written(size, 2)[0])[: written.sum()].all():
                raise SubjectError("In a trial it left outputs unwritten.")
        n, blocks = whole // per_count, extents.sizes(launch.grid, {"n": whole})
        strays, (written, adds) = self._log.strays, self._written(n, blocks)
        if not declared and self._log.strays - strays >= whole:
            raise SubjectError("In a trial it went far outside its arrays for most elements.")
        if launch.routine.checks_accesses and len(launch.routine.blocks) > 1:
            is_flawed |= bool(self._log.strays) or self._races(n, blocks)
        if not (declared or written[:whole].all()):
            raise SubjectError("In a trial it left outputs unwritten.")
        if not declared and self._mixes(n, blocks):
            raise SubjectError(
                "In a trial its outputs depended on other elements' inputs, as they do where "
                "one array packs two operands."
            )
        unit = f"groups of {per_count}" if per_count > 1 else "elements"
        facts["output"] = "added to" if adds else "overwritten"
        facts |= {"n counts": unit} if "n" in launch.roles else {}
        return Inferred(replace(launch, per_count=per_count, adds=adds), facts, is_flawed)

    def _per_count(self, grid: int) -> int:
        """The elements for each that `n` counts. A missing or rounded guard gives no one ratio."""
        least = self._launch.rounded_up(32)
        grid *= 4 if least > 64 else 1
        ratios = {
            self._count(n, grid) // n for n in (least, 2 * least) if "n" in self._launch.roles
        }
        return max(ratios.pop(), 1) if len(ratios) == 1 else 1

    def _outputs(self, x: HostArray, n: int, grid: _Blocks, blank: float) -> HostArray:
        launch = replace(self._launch, placement=Placement(blank))
        blocks, threads = (
            (grid,) if isinstance(grid, int) else grid,
            extents.sizes(launch.block, {}),
        )
        inputs = [self._memory.put(x) for _ in self._function.arguments]
        return self._memory.output(
            launch.once(inputs, ArrayShape(1, 0, self._room), {"n": n}, blocks, threads)
        )

    def _written(self, n: int, grid: _Blocks) -> tuple[Mask, bool]:
        """Which outputs a launch writes, and whether they depend on what was there."""
        if self._launch.in_place:  # a function such as relu leaves some inputs as they are
            tried = (self._x, *(self._launch.fmt.narrow(widen(self._x) * k) for k in (-1, 16)))
            changes = [_changed(x, self._outputs(x, n, grid, 0)) for x in tried]
            return np.any(changes, axis=0), False
        blanks = (3.0, 6.0)
        ys = [self._outputs(self._x, n, grid, blank) for blank in blanks]
        written = np.logical_or(
            *map(_changed, self._launch.out.narrow(np.array(blanks)[:, None]), ys)
        )
        return written, bool(_changed(*ys)[written].any())

    def _count(self, n: int, grid: _Blocks) -> int:
        return int(self._written(n, grid)[0].sum())

    def _races(self, n: int, grid: _Blocks) -> bool:
        usual = self._outputs(self._x, n, grid, 0)
        with watching.thread_order("reversed"):
            return bool(_changed(usual, self._outputs(self._x, n, grid, 0)).any())

    def _repeats(self) -> bool:
        """Whether two blocks, each with a row, give the same outputs for the same inputs."""
        y = widen(self._outputs(self._x, self._size, 2, 0)[: 2 * self._size])
        return np.allclose(y[len(POINTS) :], y[: -len(POINTS)], rtol=1 / 16, atol=0, equal_nan=True)

    def _mixes(self, n: int, grid: _Blocks) -> bool:
        """Whether most outputs change when their own input stays, and most of the others do not."""
        kept = np.random.PCG64(0).random_raw(self._room) % 8 == 0
        ys = (
            self._outputs(x, n, grid, 0)
            for x in (self._x, np.where(kept, self._x, np.roll(self._x, 1)))
        )
        a, b = (widen(y[: self._whole][kept[: self._whole]]) for y in ys)
        return bool(np.mean(abs(a - b) > abs(a) / 16) > 0.5)


def _changed(before: HostArray, after: HostArray) -> Mask:
    bits = f"u{before.itemsize}"
    return np.asarray(before.view(bits) != after.view(bits))
