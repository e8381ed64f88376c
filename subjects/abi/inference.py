"""Infers how to launch a compiled routine, by trying it.

No language declares which array is the output, or how many elements a block takes. So the routine
is launched on arrays with much room to spare, and we look at which elements it changed. Only
launches that a caller would write are tried, and one is taken only if it writes every output, each
from that element's own inputs. Anything else is an error, since its figures would be of our guess.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ulpwatch.kernels import watching
from ulpwatch.reference.errors import SubjectError, UnconfirmedError, UnsupportedError
from ulpwatch.reference.formats import Format, Mask, widen
from ulpwatch.reference.forms import ARGUMENTS, Function
from ulpwatch.subjects.abi import signatures
from ulpwatch.subjects.abi.launch import EVERYTHING, ROOM, SIZE, CompiledRoutine, Launch
from ulpwatch.subjects.base import Placement, Spec
from ulpwatch.subjects.memory import HostArray

POINTS = np.array([-0.875, 0.625, -0.375, 0.75, -0.625, 0.875, 0.375])  # exact in every format
DECLARE = (
    "Declare how it is called: its parameters with --signature, and a kernel's launch with "
    "--grid and --block, such as --grid n/1024 --block 256. It must take flat arrays of one length."
)
_WARP = 32
_WHOLE = 4 * SIZE  # elements in the trial that confirms a launch


class Inferred(NamedTuple):
    launch: Launch
    facts: dict[str, str]  # all that the trial decided, for the result and the gate


def infer(
    routine: CompiledRoutine,
    spec: Spec,
    stated: Sequence[str] | None,
    function: Function,
    fmt: Format,
) -> Inferred:
    if (spec.grid or spec.block) and not routine.has_grid:
        raise SubjectError(f"{spec.name} is no kernel, so it takes no grid and no block.")
    blocks = (spec.block,) if spec.block else routine.blocks
    with watching.logging_to(watching.LaunchLog()):
        roles = stated or _infer_roles(routine, blocks[0], fmt, function.output(fmt))
    declared = bool(stated and (not routine.has_grid or (spec.grid and len(blocks) == 1)))
    fitting, failures = list[Inferred](), []
    for block in blocks:
        trial = _Trial(Launch(routine, roles, fmt, function.output(fmt), block), function)
        try:
            with watching.logging_to(trial.log):
                launch, facts = trial.fit(spec.grid, declared)
        except SubjectError as error:
            failures.append(
                SubjectError(f"{error} {trial.log.stray}") if trial.log.stray else error
            )
            continue
        facts |= {"block": str(block)} if len(blocks) > 1 else {}
        fitting.append(Inferred(launch, facts | ({} if stated else {"signature": ",".join(roles)})))
        if not trial.is_flawed:
            return fitting[-1]
    if fitting:  # no block size avoids the flaw, so it is the kernel's. The probes will find it.
        return fitting[0]
    if declared:
        raise failures[0]
    raise UnconfirmedError(f"Its launch could not be confirmed. {failures[0]} {DECLARE}")


class _Trial:
    def __init__(self, launch: Launch, function: Function) -> None:
        self._launch, self._memory = launch, launch.routine.memory(launch.fmt, launch.out)
        self._x, self._function = launch.fmt.narrow(np.resize(POINTS, ROOM)), function
        self.log = watching.LaunchLog()
        self.is_flawed = False
        """Whether it strays or races in this launch, as it may do with the wrong block size."""

    def fit(self, grid: str | None, declared: bool) -> Inferred:
        """Raises SubjectError unless the launch is sound, or is `declared` in full."""
        launch, reach = self._launch, self._count(SIZE, 1)
        if not reach:
            raise SubjectError("In a trial it wrote no output.")
        per_count, facts = self._per_count(-(-SIZE // reach)), {}
        loops = reach >= SIZE and self._count(2 * SIZE, 1) > 1.5 * reach
        if grid:
            fixed = grid.isdigit()
            per_block = EVERYTHING if fixed else int(grid.partition("/")[2] or 1)
            launch = replace(launch, per_block=per_block, least_grid=int(grid) if fixed else 1)
        elif launch.routine.has_grid:
            both = self._count(SIZE, 2)
            by_rows = loops and both == 2 * reach  # then it gets one long row
            if reach < both < SIZE and (both - reach) % _WARP == 0:
                # Blocks may overlap, if by whole warps. With no count, the last then runs too far.
                self.is_flawed = both < 2 * reach and "n" not in launch.roles
                reach = min(reach, both - reach)
            launch = replace(launch, per_block=EVERYTHING if by_rows else reach)
            facts["grid"] = "1" if by_rows else "any" if loops else f"n/{reach}"
            if by_rows:  # the sweep runs one block only, so note here what a second one does
                facts["second block"] = "takes the next row" if self._repeats() else "differs"
            # With a gap between two blocks, a whole launch could run far past the arrays.
            if not (written := self._written(SIZE, 2)[0])[: written.sum()].all():
                raise SubjectError("In a trial it left outputs unwritten.")
        n, blocks = _WHOLE // per_count, launch.grid(_WHOLE)
        strays, (written, adds) = self.log.strays, self._written(n, blocks)
        if not declared and self.log.strays - strays >= _WHOLE:
            raise SubjectError("In a trial it went far outside its arrays for most elements.")
        if launch.routine.checks_accesses and len(launch.routine.blocks) > 1:
            self.is_flawed |= bool(self.log.strays) or self._races(n, blocks)
        if not (declared or written[:_WHOLE].all()):
            raise SubjectError("In a trial it left outputs unwritten.")
        if not declared and self._mixes(n, blocks):
            raise SubjectError(
                "In a trial its outputs depended on other elements' inputs, as they do where "
                "one array packs two operands."
            )
        unit = f"groups of {per_count}" if per_count > 1 else "elements"
        facts["output"] = "added to" if adds else "overwritten"
        facts |= {"n counts": unit} if "n" in launch.roles else {}
        return Inferred(replace(launch, per_count=per_count, adds=adds), facts)

    def _per_count(self, grid: int) -> int:
        """The elements for each that `n` counts. A missing or rounded guard gives no one ratio."""
        ratios = {self._count(n, grid) // n for n in (32, 64) if "n" in self._launch.roles}
        return max(ratios.pop(), 1) if len(ratios) == 1 else 1

    def _outputs(self, x: HostArray, n: int, grid: int, blank: float) -> HostArray:
        launch = replace(self._launch, placement=Placement(blank))
        inputs = [self._memory.put(x) for _ in self._function.arguments]
        return self._memory.output(launch.once(inputs, n, grid, ROOM))

    def _written(self, n: int, grid: int) -> tuple[Mask, bool]:
        """Which outputs a launch writes, and whether they depend on what was there."""
        if self._launch.output == "xy":  # a function such as relu leaves some inputs as they are
            tried = (self._x, *(self._launch.fmt.narrow(widen(self._x) * k) for k in (-1, 16)))
            changes = [_changed(x, self._outputs(x, n, grid, 0)) for x in tried]
            return np.any(changes, axis=0), False
        blanks = (3.0, 6.0)
        ys = [self._outputs(self._x, n, grid, blank) for blank in blanks]
        written = np.logical_or(
            *map(_changed, self._launch.out.narrow(np.array(blanks)[:, None]), ys)
        )
        return written, bool(_changed(*ys)[written].any())

    def _count(self, n: int, grid: int) -> int:
        return int(self._written(n, grid)[0].sum())

    def _races(self, n: int, grid: int) -> bool:
        usual = self._outputs(self._x, n, grid, 0)
        with watching.thread_order("reversed"):
            return bool(_changed(usual, self._outputs(self._x, n, grid, 0)).any())

    def _repeats(self) -> bool:
        """Whether two blocks, each with a row, give the same outputs for the same inputs."""
        y = widen(self._outputs(self._x, SIZE, 2, 0)[: 2 * SIZE])
        return np.allclose(y[len(POINTS) :], y[: -len(POINTS)], rtol=1 / 16, atol=0, equal_nan=True)

    def _mixes(self, n: int, grid: int) -> bool:
        """Whether most outputs change when their own input stays, and most of the others do not."""
        kept = np.random.PCG64(0).random_raw(ROOM) % 8 == 0
        ys = (
            self._outputs(x, n, grid, 0)
            for x in (self._x, np.where(kept, self._x, np.roll(self._x, 1)))
        )
        a, b = (widen(y[:_WHOLE][kept[:_WHOLE]]) for y in ys)
        return bool(np.mean(abs(a - b) > abs(a) / 16) > 0.5)


def _infer_roles(routine: CompiledRoutine, block: int, fmt: Format, out: Format) -> list[str]:
    """Name the parameters: the array that changes is the output, and the others are inputs."""
    kinds = [parameter.kind for parameter in routine.parameters]
    wide = max(fmt, out, key=lambda each: each.bits)  # so that any array has room to be the output
    memory = routine.memory(wide)
    arrays = (k for k, kind in enumerate(kinds) if kind == "pointer")
    before = {k: wide.narrow(np.resize(np.roll(POINTS, k), ROOM)) for k in arrays}
    after = {
        k: memory.padded(memory.put(x), SIZE, SIZE + ROOM, x[:1])[SIZE:] for k, x in before.items()
    }
    routine.launch([after.get(k, SIZE) for k in range(len(kinds))], 1, block)
    written = [k for k in before if _changed(before[k], memory.get(after[k])).any()]
    if len(written) != 1:
        raise signatures.unclear(f"In a trial it wrote {len(written)} arrays", routine.parameters)
    if routine.parameters[written[0]].dtype not in (None, out.name):
        raise UnsupportedError(f"It writes {routine.parameters[written[0]].dtype}, not {out.name}.")
    roles = dict(zip((k for k in before if k not in written), ARGUMENTS, strict=False))
    roles[written[0]] = "y" if roles else "xy"
    return [roles.get(k, "n") for k in range(len(kinds))]


def _changed(before: HostArray, after: HostArray) -> Mask:
    bits = f"u{before.itemsize}"
    return np.asarray(before.view(bits) != after.view(bits))
