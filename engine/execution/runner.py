"""Runs cases: each free worker takes the next piece of work.

A piece of work is a generator of steps (see `case_run`). The scheduler sends each step to a worker
and passes the answer back. Nothing here, or below, needs pydantic, so it runs on a bare machine.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ulpwatch.engine.execution import executors, processes
from ulpwatch.engine.execution.case_run import CaseRun
from ulpwatch.engine.execution.steps import Steps
from ulpwatch.engine.model.case import FAILURES, Case, Outcome
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.subjects.base import Spec

Progress = Callable[[float, str], None]
"""Given the share done and the case in hand, several times a second. It may raise to stop."""


class _Running(NamedTuple):
    outcome: Outcome
    steps: Steps
    future: Future[Any]


def run(
    cases: Sequence[Case],
    executor: executors.Executor,
    progress: Progress | None = None,
    case_timeout: float | None = None,
    finished: Callable[[int, Outcome], None] = lambda *_: None,
) -> list[Outcome]:
    """Run cases. `finished` gets each one's number and outcome as soon as it is diagnosed."""
    runs = list(map(CaseRun, cases))
    unfinished = dict(enumerate(runs))

    def report(busy: set[Outcome]) -> None:
        for number, each in list(unfinished.items()):
            if each.progress == 1 and each.outcome not in busy:
                finished(number, unfinished.pop(number).outcome)
        if progress:
            current = next(iter(unfinished.values()), runs[-1])
            progress(sum(each.progress for each in runs) / len(runs), str(current.case))

    scheduler = StepScheduler(executor, report, case_timeout)
    scheduler.run((each.outcome, steps) for each in runs for steps in each.sweep())
    for each in runs:
        scheduler.run((each.outcome, steps) for steps in each.large_probes())
    return [each.outcome for each in runs]


@dataclass
class StepScheduler:
    executor: executors.Executor
    report: Callable[[set[Outcome]], None] = lambda _: None  # given the cases under way
    case_timeout: float | None = None
    _running: dict[executors.Worker, _Running] = field(default_factory=dict)
    _on_cpu: set[Spec | None] = field(default_factory=lambda: {None})

    def run(self, queue: Iterable[tuple[Outcome, Steps]]) -> None:
        queue, started = iter(queue), dict[Outcome, float]()
        upcoming = next(queue, None)
        while upcoming or self._running:
            while upcoming and self._start(*upcoming):
                started.setdefault(upcoming[0], time.monotonic())
                upcoming = next(queue, None)
            wait([job.future for job in self._running.values()], processes.POLL, FIRST_COMPLETED)
            for worker, job in list(self._running.items()):
                if job.future.done():
                    self._collect(worker, self._running.pop(worker))
            for worker, (outcome, *_) in list(self._running.items()):
                if self.case_timeout and time.monotonic() - started[outcome] > self.case_timeout:
                    limit = f"It passed the limit of {self.case_timeout:g} s. See --case-timeout."
                    outcome.subject.fail(SubjectError(limit))
                if outcome.subject.status == "error":  # do not wait for it to hang here too
                    worker.abort()
                    del self._running[worker]
            self.report({job.outcome for job in self._running.values()})

    def _start(self, outcome: Outcome, steps: Steps) -> bool:
        """Start a piece of work. False if it must wait for a worker."""
        if outcome.subject.status != "ok":
            return True
        case = outcome.case
        try:
            workers = self.executor.workers(case.spec, {case.spec, case.against} <= self._on_cpu)
        except (SubjectError, UnsupportedError) as error:
            outcome.subject.fail(error)
            return True
        worker = next((worker for worker in workers if worker not in self._running), None)
        if worker:
            self._advance(worker, outcome, steps, steps.send, None)
        return worker is not None

    def _collect(self, worker: executors.Worker, job: _Running) -> None:
        outcome, steps, future = job
        try:
            value = future.result()
        except FAILURES as error:
            self._advance(worker, outcome, steps, steps.throw, error)
        else:
            self._advance(worker, outcome, steps, steps.send, value)
        case = outcome.case
        for spec, status in ((case.spec, outcome.subject), (case.against, outcome.against)):
            if status.runtime and status.runtime.device == "cpu":
                self._on_cpu.add(spec)

    def _advance(
        self, worker: executors.Worker, outcome: Outcome, steps: Steps, move: Any, value: Any
    ) -> None:
        try:
            step = move(value)
        except StopIteration:
            return
        self._running[worker] = _Running(outcome, steps, worker.submit(step))
