"""Running cases: each lane of worker processes takes the next piece of work."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

from ulpwatch.engine import pool
from ulpwatch.engine.cases import FAILURES, Case, Outcome, Steps, Work
from ulpwatch.subjects.base import Spec

Progress = Callable[[float, str], None]
"""Given the share done and the case in hand, several times a second. It may raise to stop."""
DEFAULT_TIMEOUT = 60.0
_GPU_LANES = 4  # each process holds its own CUDA context, some hundred MB of the card's memory


class _Running(NamedTuple):
    outcome: Outcome
    steps: Steps
    slot: pool.Slot
    future: Future[Any]


def run(
    cases: Sequence[Case],
    workers: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress | None = None,
    diagnose: bool = True,
) -> list[Outcome]:
    outcomes = [Outcome(case, diagnose) for case in cases]

    def report() -> None:
        if progress:
            current = next((o for o in outcomes if o.share < 1), outcomes[-1])
            progress(sum(o.share for o in outcomes) / len(outcomes), str(current.case))

    with pool.lanes(workers, timeout) as lanes:
        drive(lanes, ((o, work) for o in outcomes for work in o.sweep()), report)
        drive(lanes[:1], ((o, work) for o in outcomes for work in o.large_probes()), report)
    return outcomes


def drive(
    lanes: list[pool.Lane], queue: Iterable[tuple[Outcome, Work]], report: Callable[[], None]
) -> None:
    running: dict[pool.Lane, _Running] = {}
    on_cpu: set[Spec | None] = set()

    def advance(lane: pool.Lane, outcome: Outcome, steps: Steps, move: Any, value: Any) -> None:
        try:
            step = move(value)
        except StopIteration:
            return
        slot = lane.beside if step.beside else lane.own
        future = slot.submit(step.spec, step.code, *step.arguments)
        running[lane] = _Running(outcome, steps, slot, future)

    queue = iter(queue)
    upcoming = next(queue, None)
    while upcoming or running:
        while upcoming:
            outcome, work = upcoming
            specs = {outcome.case.spec, outcome.case.against or outcome.case.spec}
            allowed = lanes if specs <= on_cpu else lanes[:_GPU_LANES]
            lane = next((lane for lane in allowed if lane not in running), None)
            if lane is None:
                break
            if outcome.status == "ok":
                steps = work(lane.scratch)
                advance(lane, outcome, steps, steps.send, None)
            upcoming = next(queue, None)

        wait([job.future for job in running.values()], pool.POLL, FIRST_COMPLETED)
        for lane, (outcome, steps, slot, future) in list(running.items()):
            if slot.finished(future):
                del running[lane]
                try:
                    move, value = steps.send, slot.result(future)
                except FAILURES as error:
                    move, value = steps.throw, error
                advance(lane, outcome, steps, move, value)
                pairs = (
                    (outcome.case.spec, outcome.setting),
                    (outcome.case.against, outcome.other.setting),
                )
                on_cpu |= {spec for spec, setting in pairs if setting and setting.device == "cpu"}
        for lane, job in list(running.items()):
            if job.outcome.status == "error":  # do not wait for it to hang here too
                job.slot.close()
                del running[lane]
        report()
