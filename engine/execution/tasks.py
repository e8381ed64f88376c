"""What a worker process is asked to do.

Numba is slow to import, so each task imports what uses it late. The parent process needs none of
it, and neither does a subject that fails at once.
"""

import timeit
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ulpwatch.engine.execution import worker
from ulpwatch.engine.execution.steps import Task
from ulpwatch.engine.inputs.batches import Batch, InputList
from ulpwatch.engine.inputs.sweeps import SearchPlan
from ulpwatch.engine.model.case import ProbeResults
from ulpwatch.engine.model.parts import NO_PARITY, Finding, Parity
from ulpwatch.engine.model.tally import PartialTally, Tally
from ulpwatch.engine.probing import probe_calls, probes
from ulpwatch.reference.formats import Floats, Mask, widen
from ulpwatch.subjects.base import RuntimeInfo
from ulpwatch.subjects.files import recorded
from ulpwatch.subjects.memory import HostArray


class Judged(NamedTuple):
    runtime: RuntimeInfo
    part: PartialTally
    parity: Parity = NO_PARITY


def judge_chunk(
    task: Task, allowed: Sequence[str], chunk: Batch, others: Path | None = None
) -> Judged:
    """Judge a chunk. `others` is the file in which `record` left another subject's outputs."""
    batches = _outputs(task, chunk)
    first = next(batches)
    from ulpwatch.engine.judging import builder, parity

    function, fmt = task.function, task.fmt
    tallies, compared = builder.TallyBuilder(function, fmt, allowed), NO_PARITY
    with others.open("rb") if others else nullcontext() as file:
        for batch, y in chain([first], batches):
            tallies.add(batch, y)
            if file:
                theirs = np.frombuffer(file.read(y.nbytes), y.dtype)
                compared += parity.compare(function, fmt, batch, y, theirs)
    runtime = worker.runtime(task) if _recorded_outputs(chunk) is None else recorded.RUNTIME
    return Judged(runtime, tallies.part(), compared)


def judge_strided(task: Task, allowed: Sequence[str], chunk: Batch) -> Judged:
    from ulpwatch.engine.judging.builder import TallyBuilder

    kernel, tallies = worker.load(task), TallyBuilder(task.function, task.fmt, allowed)
    for batch in chunk.split(chunk.BATCH):
        tallies.add(batch, worker.call(kernel, [*map(probe_calls.strided, batch.arrays(task.fmt))]))
    return Judged(worker.runtime(task), tallies.part())


def pace(task: Task, inputs: InputList) -> float:
    """The seconds that the subject takes for each input, once it is warm."""
    call = partial(_call, task, InputList.BATCH, inputs)
    return min(timeit.repeat(call, number=1, repeat=2)) / InputList.BATCH


def record(task: Task, chunk: Batch, path: Path) -> RuntimeInfo:
    unanswered = InputList(chunk.ordinals) if isinstance(chunk, InputList) else chunk
    batches = _outputs(task, unanswered)
    with path.open("wb") as file:
        file.writelines(y.tobytes() for _, y in batches)
    return worker.runtime(task)


def search(task: Task, allowed: Sequence[str], plan: SearchPlan) -> Judged:
    worker.load(task)
    from ulpwatch.engine.judging.search import run

    part = run(plan, task.case._replace(allowed=tuple(allowed)), partial(_call, task, plan.batch))
    return Judged(worker.runtime(task), part)


def replay(task: Task, allowed: Sequence[str], inputs: InputList) -> Judged:
    """Judge inputs beside the sweep's, which have no neighbours in it."""
    runtime, y = outputs(task, inputs)
    from ulpwatch.engine.judging.builder import TallyBuilder

    tallies = TallyBuilder(task.function, task.fmt, allowed)
    tallies.add_scattered(inputs.values(task.fmt), y)
    return Judged(runtime, tallies.part())


def probe(
    task: Task,
    range_: str | None,
    allowed: tuple[str, ...],
    values: InputList,
    names: Sequence[str],
    watched: Mask | None,
) -> tuple[ProbeResults, PartialTally | None]:
    """The probes' results and, where outputs differ and all are watched, a tally of those."""
    case = task.case._replace(range=range_, allowed=allowed)
    found, outputs = probes.run(worker.call, worker.load(task), case, values, names, watched)
    if watched is not None or not any(probe.differing for probe in found):
        return found, None
    from ulpwatch.engine.probing import probe_errors

    return probe_errors.judged(case, values, found, outputs)


def diagnose(
    task: Task, range_: str | None, bins: Tally, sample: InputList, may_call: bool, trusted: bool
) -> list[Finding]:
    """`trusted` says that the subject wrote every output in the sweep."""
    from ulpwatch.engine.diagnosis import diagnose, evidence

    call = partial(_call, task, probe_calls.SIZE) if may_call else None
    with np.errstate(all="ignore"):
        gathered = evidence.gather(task.case._replace(range=range_), bins, sample, call, trusted)
        return diagnose.diagnose(gathered, may_call or sample.outputs is not None)


def outputs(task: Task, inputs: InputList) -> tuple[RuntimeInfo, Floats]:
    y = _call(task, probe_calls.SIZE, inputs)
    return worker.runtime(task), y


def _call(task: Task, length: int, inputs: InputList) -> Floats:
    """Call at one length, as a library may take another path, or compile again, for another."""
    kernel, fmt = worker.load(task), task.fmt
    padded = ((p, [np.resize(x, length) for x in p.arrays(fmt)]) for p in inputs.split(length))
    return np.concatenate([widen(worker.call(kernel, xs)[: part.size]) for part, xs in padded])


def _recorded_outputs(chunk: Batch) -> Floats | None:
    return chunk.outputs if isinstance(chunk, InputList) else None


def _outputs(task: Task, chunk: Batch) -> Iterator[tuple[Batch, HostArray]]:
    fmt = task.fmt
    if (given := _recorded_outputs(chunk)) is not None:
        return iter([(chunk, task.case.out.narrow(given))])
    kernel, batches = worker.load(task), chunk.split(chunk.BATCH)
    return ((each, worker.call(kernel, each.arrays(fmt))) for each in batches)
