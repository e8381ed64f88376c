"""Finds how a routine covers matrices.

A few values are scattered over the inputs. A layout holds if the routine keeps inside its arrays
and gives equal outputs wherever the inputs are equal, in several shapes. No true value is used, so
a wrong kernel is laid out as surely as a right one.
"""

from dataclasses import replace

import numpy as np

from ulpwatch.kernels import watching
from ulpwatch.reference.errors import MisalignedError, RefusedError, SubjectError
from ulpwatch.reference.formats import Floats, widen
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import extents, signatures
from ulpwatch.subjects.abi.flat_trial import Inferred
from ulpwatch.subjects.abi.launch import Launch
from ulpwatch.subjects.abi.roles import POINTS, ROOM
from ulpwatch.subjects.base import Placement

_SMALL, _WIDE = (3, 64), (5, 4608)  # rows and columns
_LEVELS = (POINTS * 2, np.array([0.5, -1.5, 2.5]), np.array([1, -0.5]))  # for x, x2 and x3


class MatrixTrial:
    def __init__(self, launch: Launch, function: Function, is_guess: bool) -> None:
        """`is_guess` says that the roles are ours, and not the user's."""
        is_checked = launch.routine.checks_accesses and launch.routine.has_grid
        self._launch, self._is_guess = (
            replace(launch, least_room=0 if is_checked else ROOM),
            is_guess,
        )
        self._failures: dict[object, str | None] = {}
        self._levels = _LEVELS[: len(function.arguments)]

    def fit(self, grid: str | None, declared: bool) -> Inferred:
        """Raises SubjectError unless a launch holds, or is `declared` in full."""
        launch = replace(self._launch, grid=grid or "1")
        if not declared:
            launch = self._covering([grid] if grid else self._grids())
        if self._is_guess and not self._uses_each_size(launch):
            raise SubjectError(
                "In a trial one of its integers made no difference, so it may be no size."
            )
        adds = not launch.in_place and self._adds(launch)
        if adds and not declared and (failure := self._tried(replace(launch, adds=True), *_SMALL)):
            raise SubjectError(f"In a trial {failure}")
        facts = {"output": "added to" if adds else "overwritten"}
        facts |= {"grid": launch.grid} if launch.routine.has_grid and not grid else {}
        facts |= {"widest row": str(launch.widest)} if launch.widest < self._launch.widest else {}
        is_narrow = "widest row" in facts and len(launch.routine.blocks) > 1 and launch.widest < 256
        return Inferred(replace(launch, adds=adds, least_room=0), facts, is_narrow)

    def _grids(self) -> list[str]:
        """Those that a caller would write. Of two that hold, the one with fewer blocks is meant."""
        if not self._launch.routine.has_grid:
            return ["1"]
        threads = int(self._launch.block) if self._launch.block.isdigit() else 1
        each = [max(threads, 32) << k for k in (5, 4, 3, 2, 1, 0)]
        tiled = (form.format(k) for form in ("n/{}", "rows,cols/{}", "cols/{},rows") for k in each)
        return ["rows", *tiled, *(f"rows/{k}" for k in (threads, threads // 32) if k)]

    def _covering(self, grids: list[str]) -> Launch:
        launches = [replace(self._launch, grid=grid) for grid in grids]
        failures = [self._failure(launch, *_SMALL) for launch in launches[:1]]
        for launch in launches:
            if not any(self._failure(launch, *shape) for shape in (_SMALL, _WIDE, (67, 192))):
                return launch
        # A block that takes a row, and does not loop, can take only so many columns.
        for width in (4096, 2048, 1024, 512, 256, 128, 64) if not failures[0] else ():
            if not any(self._failure(launches[0], rows, width) for rows in (5, 19)):
                return replace(launches[0], widest=width)
        raise SubjectError(f"In a trial {failures[0] or self._failure(launches[0], 19, 64)}")

    def _outputs(
        self, launch: Launch, rows: int, columns: int, blank: float
    ) -> tuple[Floats, Floats]:
        """The inputs, each as its level's number, and the outputs."""
        memory, count = (
            launch.routine.memory(launch.fmt, launch.out),
            rows * launch.rounded_up(columns),
        )
        random = np.random.PCG64(0)
        picks = np.array([random.random_raw(count) % len(each) for each in self._levels], int)
        inputs = (
            launch.fmt.narrow(each[pick]) for each, pick in zip(self._levels, picks, strict=True)
        )
        y = launch.placed(Placement(blank, columns=columns))(*map(memory.put, inputs))
        return picks, widen(memory.output(y))

    def _failure(self, launch: Launch, rows: int, columns: int) -> str | None:
        """Why it does not hold in this shape. In a small one, many grids are the same."""
        values = {
            "n": rows * launch.rounded_up(columns),
            "rows": rows,
            "cols": launch.rounded_up(columns),
        }
        key = (*launch.roles, (*extents.sizes(launch.grid, values), 1, 1)[:3], rows, columns)
        if key not in self._failures:
            self._failures[key] = self._tried(launch, rows, columns)
        return self._failures[key]

    def _tried(self, launch: Launch, rows: int, columns: int) -> str | None:
        log, blank = watching.LaunchLog(), 96.0
        try:
            with watching.logging_to(log):
                picks, y = self._outputs(launch, rows, columns, blank)
        except (MisalignedError, RefusedError):
            raise
        except SubjectError as error:
            return f"it failed. {error}"
        if log.stray:
            return f"it went outside its arrays. {log.stray}"
        if (y == blank).all() or (launch.in_place and self._is_an_input(picks, y)):
            return "it wrote no output."
        table = np.full([len(each) for each in self._levels], np.nan)
        table[tuple(picks)] = y
        if not np.allclose(y, table[tuple(picks)], rtol=1 / 16, atol=2**-10, equal_nan=True):
            what = "left outputs unwritten" if blank in y else "gave unlike outputs for like inputs"
            return f"it {what}."
        spreads = (np.fmax.reduce(table, k) - np.fmin.reduce(table, k) for k in range(table.ndim))
        if self._is_guess and not all((each > 0).any() for each in spreads):
            return "its outputs did not depend on each input."
        return None

    def _is_an_input(self, picks: Floats, y: Floats) -> bool:
        return any((each[pick] == y).all() for each, pick in zip(self._levels, picks, strict=True))

    def _adds(self, launch: Launch) -> bool:
        first, second = (self._outputs(launch, *_SMALL, blank)[1] for blank in (3.0, 6.0))
        is_written = (first != 3) | (second != 6)
        return bool((abs(first - second) > 1)[is_written].any())

    def _uses_each_size(self, launch: Launch) -> bool:
        """An integer that we took for a size must spoil the outputs when it is too small."""
        rows, columns = 5, launch.rounded_up(_SMALL[1])
        values = {"n": rows * columns, "rows": rows, "cols": columns}
        for k, role in enumerate(launch.roles):
            if signatures.size(role):
                (right,) = extents.sizes(role, values)
                roles = [*launch.roles[:k], str(right // 2), *launch.roles[k + 1 :]]
                changed = replace(launch, roles=roles, widest=columns)
                try:
                    if not self._failure(changed, rows, columns):
                        return False
                except SubjectError:
                    continue
        return True
