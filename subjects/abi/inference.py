"""Infers how to launch a compiled routine, by trying it.

No language declares which array is the output, or how many elements a block takes. So the routine
is launched on arrays with much room to spare, and we look at which elements it changed.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference.formats import Format, Mask
from ulpwatch.reference.forms import ARGUMENTS, Function
from ulpwatch.subjects.abi import signatures
from ulpwatch.subjects.abi.launch import EVERYTHING, ROOM, SIZE, CompiledRoutine, Launch

POINTS = np.array([-0.875, 0.625, -0.375, 0.75, -0.625, 0.875, 0.375])  # exact in every format


def infer_launch(
    routine: CompiledRoutine, stated: Sequence[str] | None, function: Function, fmt: Format
) -> Launch:
    """The first way to launch it that writes every output."""
    roles, memory = stated or _infer_roles(routine, fmt), routine.memory(fmt)
    x = fmt.narrow(np.resize(POINTS, ROOM))
    inputs = [memory.put(x) for _ in function.arguments]

    def written_by(launch: Launch, n: int, grid: int | None = None) -> tuple[Mask, bool]:
        """Which outputs are written, and whether they depend on what was there."""
        blanks = (3.0, 6.0)
        launches = (replace(launch, blank=blank) for blank in blanks)
        heads = [each[:n] for each in inputs]
        done = (way.once(inputs, n, grid, ROOM) if grid else way.run(*heads) for way in launches)
        ys = list(map(memory.get, done))
        if "xy" in roles:
            return _changed(x[: len(ys[0])], ys[0]), False
        written = np.logical_or(*map(_changed, fmt.narrow(np.array(blanks)[:, None]), ys))
        return written, bool(_changed(*ys)[written].any())

    failed: list[Launch] = []
    for block in routine.blocks:
        launch = Launch(routine, roles, fmt, block)
        reach = int(written_by(launch, SIZE, 1)[0].sum())
        if not reach:
            continue
        loops = reach >= SIZE and written_by(launch, 2 * SIZE, 1)[0].sum() == 2 * reach
        per_block = EVERYTHING if loops and block == 1 else reach
        launch = replace(launch, per_block=per_block, per_count=reach // SIZE if loops else 1)
        # With a gap between two blocks, a whole launch could run far past the arrays.
        written, adds = written_by(launch, SIZE, 2)
        if written[: written.sum()].all():
            written, adds = written_by(launch, 4 * SIZE)
        if adds:
            note = "It adds to its output, which started as -0."
            launch = replace(launch, blank=-0.0, notes=(note,))
        if written.all():
            return launch
        failed.append(launch)
    if not failed:
        raise signatures.unclear("In a trial it wrote no output", routine.parameters)
    launch = max(failed, key=lambda each: each.block == 256)
    gaps = "In a trial it left outputs unwritten, however it was launched. Those count as NaN."
    return replace(launch, notes=(*launch.notes, gaps))


def _infer_roles(routine: CompiledRoutine, fmt: Format) -> list[str]:
    """Name the parameters: the array that changes is the output, and the others are inputs."""
    kinds, memory = [parameter.kind for parameter in routine.parameters], routine.memory(fmt)
    arrays = (k for k, kind in enumerate(kinds) if kind == "pointer")
    before = {k: fmt.narrow(np.resize(np.roll(POINTS, k), ROOM)) for k in arrays}
    after = {k: memory.padded(memory.put(x), ROOM, x[:1]) for k, x in before.items()}
    routine.launch([after.get(k, SIZE) for k in range(len(kinds))], 1, routine.blocks[0])
    written = [k for k in before if _changed(before[k], memory.get(after[k])).any()]
    if len(written) != 1:
        raise signatures.unclear(f"In a trial it wrote {len(written)} arrays", routine.parameters)
    roles = dict(zip((k for k in before if k not in written), ARGUMENTS, strict=False))
    roles[written[0]] = "y" if roles else "xy"
    return [roles.get(k, "n") for k in range(len(kinds))]


def _changed(before: NDArray[Any], after: NDArray[Any]) -> Mask:
    bits = f"u{before.itemsize}"
    return np.asarray(before.view(bits) != after.view(bits))
