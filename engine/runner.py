"""Running cases: chunks go to the workers, and their tallies are added up in sweep order."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from ulpwatch.engine import pool, regions, replay, sweeps, tally, worker
from ulpwatch.engine.sweeps import Batch
from ulpwatch.engine.tally import Part, Point, Tally
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import SubjectError, UnsupportedError, UsageError
from ulpwatch.reference.formats import Format
from ulpwatch.subjects.base import Setting, Spec

Status = Literal["ok", "unsupported", "error"]
Progress = Callable[[float, str], None]
"""Given the share done and the case in hand, several times a second. It may raise to stop."""
DEFAULT_TIMEOUT = 60.0
INPUTS, RECORDED = "inputs", "recorded"  # the sweeps that come from a file
_GPU_SLOTS = 4  # each process holds its own CUDA context, some hundred MB of the card's memory


class Case(NamedTuple):
    spec: Spec
    function: Function
    fmt: Format
    sweep: str = "standard"
    range: str | None = None
    inputs: Path | None = None

    def __str__(self) -> str:
        return f"{self.spec.typed} {self.function.name} {self.fmt.name}"

    def plan(self) -> sweeps.Sweep:
        interval = sweeps.parse_range(self.range)
        if self.sweep == RECORDED:
            return replay.of_outputs(self.spec, self.function, self.fmt, interval)
        if self.inputs:
            return replay.of_inputs(self.inputs, self.function, self.fmt, interval)
        return sweeps.plan(self.function, self.fmt, self.sweep, interval)


@dataclass
class Outcome:
    """A case's tally by bin, or why it has none."""

    case: Case
    bins: Tally
    status: Status = "ok"
    reason: str | None = None
    setting: Setting | None = None
    exhaustive: bool = False
    notes: tuple[str, ...] = ()
    _chunks: int = 1
    _absorbed: int = 0
    _early: dict[int, Part] = field(default_factory=dict)
    _last: Point | None = None

    @property
    def share(self) -> float:
        return self._absorbed / self._chunks if self.status == "ok" else 1.0

    def chunks(self) -> Iterator[tuple[int, Batch]]:
        """Its chunks, until one fails."""
        try:
            sweep = self.case.plan()
        except (SubjectError, UnsupportedError) as error:
            self.fail(error)
            return iter(())
        self.exhaustive, self.notes, self._chunks = sweep.exhaustive, sweep.notes, len(sweep.chunks)
        return (item for item in enumerate(sweep.chunks) if self.status == "ok")

    def fail(self, error: Exception) -> None:
        if self.status == "ok":
            self.status = "unsupported" if isinstance(error, UnsupportedError) else "error"
            self.reason = str(error)

    def receive(self, number: int, part: Part) -> None:
        self._early[number] = part
        while self._absorbed in self._early:
            part = self._early.pop(self._absorbed)
            tally.absorb(self.bins, part, self.case.function, self.case.fmt, self._last)
            self._absorbed, self._last = self._absorbed + 1, part.last


class _Running(NamedTuple):
    future: Future[tuple[Setting, Part]]
    outcome: Outcome
    number: int


def run(
    cases: Sequence[Case],
    workers: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress | None = None,
) -> list[Outcome]:
    outcomes = [Outcome(case, tally.empty(len(regions.layout(case.fmt)))) for case in cases]
    queue = ((outcome, *chunk) for outcome in outcomes for chunk in outcome.chunks())
    upcoming = next(queue, None)
    running: dict[pool.Slot, _Running] = {}
    on_cpu: set[Spec] = set()
    with pool.slots(workers, timeout) as slots:
        while upcoming or running:
            while upcoming:
                outcome, number, chunk = upcoming
                spec, function, fmt, *_ = outcome.case
                allowed = slots if spec in on_cpu else slots[:_GPU_SLOTS]
                slot = next((slot for slot in allowed if slot not in running), None)
                if slot is None:
                    break
                if outcome.status == "ok":
                    task = worker.Task.of(spec, function, fmt)
                    future = slot.submit(spec, worker.judge_chunk, task, chunk)
                    running[slot] = _Running(future, outcome, number)
                upcoming = next(queue, None)

            wait([job.future for job in running.values()], pool.POLL, FIRST_COMPLETED)
            for slot, job in list(running.items()):
                if slot.finished(job.future):
                    _collect(slot, running.pop(slot))
                    if job.outcome.setting and job.outcome.setting.device == "cpu":
                        on_cpu.add(job.outcome.case.spec)
            for slot, job in list(running.items()):
                if job.outcome.status == "error":  # do not wait for it to hang here too
                    slot.close()
                    del running[slot]
            if progress:
                current = next((o for o in outcomes if o.share < 1), outcomes[-1])
                progress(sum(o.share for o in outcomes) / len(outcomes), str(current.case))
    return outcomes


def _collect(slot: pool.Slot, job: _Running) -> None:
    outcome = job.outcome
    try:
        outcome.setting, part = slot.result(job.future)
    except (SubjectError, UnsupportedError, UsageError) as error:  # the last from a user's function
        outcome.fail(error)
    else:
        outcome.receive(job.number, part)
