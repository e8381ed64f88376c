"""What a worker process is asked to do."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine import parity, probes, worker
from ulpwatch.engine.diagnosis.found import Found
from ulpwatch.engine.sweeps import Batch, Hunt, Listed, Span
from ulpwatch.engine.tally import Part, Tally
from ulpwatch.engine.worker import Task
from ulpwatch.reference.formats import Floats, widen
from ulpwatch.subjects import recorded
from ulpwatch.subjects.base import Setting

# Numba is slow to import, so what uses it is imported late. The parent needs none of it, nor does a
# subject that fails at once.


class Judged(NamedTuple):
    setting: Setting
    part: Part
    comparison: parity.Comparison = parity.Comparison()


def judge(task: Task, excused: Sequence[str], chunk: Batch, others: Path | None = None) -> Judged:
    """`others` is the file in which `record` left another subject's outputs for this chunk."""
    setting, batches = _outputs(task, chunk)
    first = next(batches)
    from ulpwatch.engine.ledger import Ledger

    function, fmt = task.definition, task.fmt
    ledger, comparison = Ledger(function, fmt, excused), parity.Comparison()
    with ExitStack() as stack:
        file = stack.enter_context(others.open("rb")) if others else None
        for batch, y in chain([first], batches):
            ledger.add(batch, y)
            if file:
                theirs = np.frombuffer(file.read(y.nbytes), fmt.dtype)
                comparison += parity.compare(function, fmt, batch, y, theirs)
    return Judged(setting, ledger.part(), comparison)


def record(task: Task, chunk: Batch, path: Path) -> Setting:
    setting, batches = _outputs(
        task, Listed(chunk.ordinals) if isinstance(chunk, Listed) else chunk
    )
    with path.open("wb") as file:
        file.writelines(y.tobytes() for _, y in batches)
    return setting


def hunt(task: Task, excused: Sequence[str], plan: Hunt) -> Judged:
    kernel = worker.load(task)
    from ulpwatch.engine.hunt import run

    return Judged(
        kernel.setting,
        run(plan, task.definition, task.fmt, excused, partial(_ask, task, plan.batch)),
    )


def replay(task: Task, excused: Sequence[str], inputs: Listed) -> Judged:
    """Inputs beside the sweep's, which have no neighbours in it."""
    setting, y = outputs(task, inputs)
    from ulpwatch.engine.ledger import Ledger

    ledger = Ledger(task.definition, task.fmt, excused)
    ledger.add_scattered(*inputs.widened(task.fmt), y)
    return Judged(setting, ledger.part())


def probe(
    task: Task, values: Listed, names: Sequence[str], watched: NDArray[np.bool_] | None = None
) -> list[probes.Report]:
    return probes.run(worker.load(task), task.fmt, values, names, watched)


def diagnose(
    task: Task, axis: Span, bins: Tally, sample: Listed, call: bool, trusted: bool
) -> list[Found]:
    """`call` allows calling the subject. `trusted` says that it wrote every output."""
    from ulpwatch.engine.diagnosis import diagnose, profile

    ask = partial(_ask, task, probes.SIZE) if call else None
    with np.errstate(all="ignore"):
        evidence = profile.build(task.definition, task.fmt, axis, bins, sample, ask, trusted)
    return diagnose.diagnose(evidence, call or sample.outputs is not None)


def outputs(task: Task, inputs: Listed) -> tuple[Setting, Floats]:
    return worker.load(task).setting, _ask(task, probes.SIZE, inputs)


def _ask(task: Task, length: int, inputs: Listed) -> Floats:
    """In calls of one length, as some libraries take another code path for a short array, and
    others compile again for each length."""
    code, fmt = worker.load(task).run, task.fmt
    return np.concatenate(
        [
            widen(worker.call(code, [np.resize(x, length) for x in part.inputs(fmt)])[: part.size])
            for part in inputs.split(length)
        ]
    )


def _outputs(task: Task, chunk: Batch) -> tuple[Setting, Iterator[tuple[Batch, NDArray[Any]]]]:
    fmt = task.fmt
    if isinstance(chunk, Listed) and chunk.outputs is not None:
        return recorded.SETTING, iter([(chunk, fmt.narrow(chunk.outputs))])
    kernel = worker.load(task)
    batches = chunk.split(chunk.BATCH)
    return kernel.setting, ((each, worker.call(kernel.run, each.inputs(fmt))) for each in batches)
