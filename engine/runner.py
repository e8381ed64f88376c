"""Running cases: each free lane takes the next piece of work."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ulpwatch.engine import pool
from ulpwatch.engine.cases import FAILURES, Case, Outcome, Steps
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
    crew: pool.Crew,
    progress: Progress | None = None,
    case_timeout: float | None = None,
    finished: Callable[[int, Outcome], None] = lambda *_: None,
) -> list[Outcome]:
    """`finished` gets each case's number and outcome as soon as its sweep and diagnosis end."""
    outcomes = list(map(Outcome, cases))
    unfinished = dict(enumerate(outcomes))

    def report(busy: set[Outcome]) -> None:
        for number, outcome in list(unfinished.items()):
            if outcome.share == 1 and outcome not in busy:
                finished(number, unfinished.pop(number))
        if progress:
            current = next(iter(unfinished.values()), outcomes[-1])
            progress(sum(o.share for o in outcomes) / len(outcomes), str(current.case))

    driver = Driver(crew, report, case_timeout)
    driver.drive((outcome, steps) for outcome in outcomes for steps in outcome.sweep())
    for outcome in outcomes:
        driver.drive((outcome, steps) for steps in outcome.large_probes())
    return outcomes


@dataclass
class Driver:
    crew: pool.Crew
    report: Callable[[set[Outcome]], None] = lambda _: None  # given the cases under way
    case_timeout: float | None = None
    _running: dict[pool.Lane, _Running] = field(default_factory=dict)
    _on_cpu: set[Spec | None] = field(default_factory=lambda: {None})

    def drive(self, queue: Iterable[tuple[Outcome, Steps]]) -> None:
        queue, started = iter(queue), dict[Outcome, float]()
        upcoming = next(queue, None)
        while upcoming or self._running:
            while upcoming and self._start(*upcoming):
                started.setdefault(upcoming[0], time.monotonic())
                upcoming = next(queue, None)
            wait([job.future for job in self._running.values()], pool.POLL, FIRST_COMPLETED)
            for lane, job in list(self._running.items()):
                if job.future.done():
                    self._collect(lane, self._running.pop(lane))
            for lane, (outcome, *_) in list(self._running.items()):
                if self.case_timeout and time.monotonic() - started[outcome] > self.case_timeout:
                    limit = f"It passed the limit of {self.case_timeout:g} s. See --case-timeout."
                    outcome.fail(SubjectError(limit))
                if outcome.status == "error":  # do not wait for it to hang here too
                    lane.abort()
                    del self._running[lane]
            self.report({job.outcome for job in self._running.values()})

    def _start(self, outcome: Outcome, steps: Steps) -> bool:
        """False if it must wait for a lane."""
        if outcome.status != "ok":
            return True
        case = outcome.case
        try:
            lanes = self.crew.lanes(case.spec, {case.spec, case.against} <= self._on_cpu)
        except (SubjectError, UnsupportedError) as error:
            outcome.fail(error)
            return True
        lane = next((lane for lane in lanes if lane not in self._running), None)
        if lane:
            self._advance(lane, outcome, steps, steps.send, None)
        return lane is not None

    def _collect(self, lane: pool.Lane, job: _Running) -> None:
        outcome, steps, future = job
        try:
            value = future.result()
        except FAILURES as error:
            self._advance(lane, outcome, steps, steps.throw, error)
        else:
            self._advance(lane, outcome, steps, steps.send, value)
        for spec, standing in ((outcome.case.spec, outcome), (outcome.case.against, outcome.other)):
            if standing.setting and standing.setting.device == "cpu":
                self._on_cpu.add(spec)

    def _advance(
        self, lane: pool.Lane, outcome: Outcome, steps: Steps, move: Any, value: Any
    ) -> None:
        try:
            step = move(value)
        except StopIteration:
            return
        self._running[lane] = _Running(outcome, steps, lane.submit(step))
