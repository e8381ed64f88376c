"""A case, and the steps that turn it into an outcome.

Each piece of work is a generator. It yields a step for a worker, and gets back the step's result or
its error. The runner decides only where and when.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ulpwatch.engine import parity, probes, regions, replay, sweeps, tally, tasks
from ulpwatch.engine.diagnosis.found import Found
from ulpwatch.engine.sweeps import Batch, Listed
from ulpwatch.engine.tally import FAULTS, Point
from ulpwatch.engine.worker import Task
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import SubjectError, UnsupportedError, UsageError
from ulpwatch.reference.formats import Format, widen
from ulpwatch.subjects.base import Setting, Spec

Status = Literal["ok", "unsupported", "error"]
INPUTS, RECORDED = "inputs", "recorded"  # the sweeps that come from a file
FAILURES = (SubjectError, UnsupportedError, UsageError)  # the last from a user's function


class Step(NamedTuple):
    spec: Spec | None
    code: Callable[..., Any]
    arguments: tuple[Any, ...]
    peer: "Step | None" = None  # taken first and in another process; a file passes between the two
    retried: bool = True  # if its process is killed from outside


Steps = Generator[Step, Any, None]


class Case(NamedTuple):
    spec: Spec
    function: Function
    fmt: Format
    sweep: str = "standard"
    range: str | None = None
    inputs: Path | None = None
    against: Spec | None = None
    budget: int = 0  # of a search
    seed: int = 0
    probe_large: bool = False
    diagnose: bool = True
    replay: tuple[tuple[float, ...], ...] = ()  # inputs to judge beside the sweep's
    excused: tuple[str, ...] = ()  # fault classes whose outputs count as right

    def __str__(self) -> str:
        return f"{self.spec.typed} {self.function.name} {self.fmt.name}"

    def plan(self) -> sweeps.Sweep:
        interval = sweeps.parse_range(self.range)
        if self.sweep == RECORDED:
            return replay.of_outputs(self.spec, self.function, self.fmt, interval)
        if self.inputs:
            return replay.of_inputs(self.inputs, self.function, self.fmt, interval)
        return sweeps.plan(self.function, self.fmt, self.sweep, interval)

    @property
    def axis(self) -> sweeps.Span:
        return sweeps.check(self.function, self.fmt, "standard", sweeps.parse_range(self.range))

    @property
    def replayed(self) -> Listed:
        points = np.array(self.replay, np.float64).reshape(-1, self.function.inputs)
        ordinals, axis = self.fmt.ordinals(points.T.copy()), self.axis
        inside = (ordinals >= axis.first) & (ordinals <= axis.first + axis.size - 1)
        return Listed(ordinals[:, inside.all(axis=0)])

    def step(self, code: Callable[..., Any], *arguments: Any) -> Step:
        return Step(self.spec, code, (Task.of(self.spec, self.function, self.fmt), *arguments))


@dataclass(eq=False)
class Standing:
    """How one subject has fared."""

    status: Status = "ok"
    reason: str | None = None
    setting: Setting | None = None

    def meet(self, setting: Setting) -> None:
        """Figures from unlike devices or builds are never added up."""
        if self.setting and replace(self.setting, notes=()) != replace(setting, notes=()):
            self.fail(SubjectError("Its workers differ in their device or their versions."))
        self.setting = setting

    def fail(self, error: Exception) -> None:
        if self.status == "ok":
            self.status = "unsupported" if isinstance(error, UnsupportedError) else "error"
            self.reason = str(error)


class Outcome(Standing):
    """A case's tally by bin and what was made of it, or why it has none."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case, self.bins = case, tally.empty(len(regions.layout(case.fmt)))
        self.exhaustive, self.extent = False, (0.0, 0.0)
        self.notes: tuple[str, ...] = ()
        self.other, self.comparison = Standing(), parity.Comparison()
        self.reports: list[probes.Report] = []
        self.found: list[Found] = []
        self._chunks, self._absorbed = 1, 0
        self._early: dict[int, tasks.Judged] = {}
        self._last: Point | None = None
        self._sample: Listed | None = None
        self._values: Listed | None = None

    @property
    def share(self) -> float:
        return self._absorbed / self._chunks if self.status == "ok" else 1.0

    def sweep(self) -> Iterator[Steps]:
        """Work that can be done in any order. The piece that ends last also diagnoses."""
        case = self.case
        try:
            plan = case.plan()
        except (SubjectError, UnsupportedError) as error:
            self.fail(error)
            return
        chunks: list[Batch | Step] = list(plan.chunks)
        if case.budget and not plan.exhaustive:
            hunts = sweeps.hunts(plan, case.axis, case.budget, case.seed)
            chunks += [case.step(tasks.hunt, case.excused, hunt) for hunt in hunts]
        self.exhaustive, self.notes, self.extent = plan.exhaustive, plan.notes, plan.extent
        if not plan.exhaustive and (again := case.replayed).size:
            chunks.append(case.step(tasks.replay, case.excused, again))
            self.notes += (f"{again.size} inputs from the baseline's search were replayed.",)
        self._chunks, self._sample = len(chunks), plan.sample
        for number, chunk in enumerate(chunks):
            if self.status == "ok":
                yield self._judge(number, chunk)

    def large_probes(self) -> Iterator[Steps]:
        """Work that must have the machine's memory to itself."""
        if self.case.probe_large and self._values:
            yield self._probe(probes.LARGE)

    def _judge(self, number: int, chunk: Batch | Step) -> Steps:
        case = self.case
        step = chunk if isinstance(chunk, Step) else case.step(tasks.judge, case.excused, chunk)
        if case.against and self.other.status == "ok" and step is not chunk:
            step = step._replace(peer=case._replace(spec=case.against).step(tasks.record, chunk))
        try:
            answer = yield step
        except FAILURES as error:
            self.fail(error)
            return
        if step.peer:
            theirs, answer = answer
            if isinstance(theirs, Exception):
                self.other.fail(theirs)
            else:
                self.other.meet(theirs)
        self._early[number] = answer
        while self._absorbed in self._early:
            setting, part, comparison = self._early.pop(self._absorbed)
            self.meet(setting)
            tally.absorb(self.bins, part, case.function, case.fmt, self._last)
            self.comparison += comparison
            self._absorbed, self._last = self._absorbed + 1, part.last
        if self._absorbed == self._chunks and case.diagnose and self._sample:
            sample, self._sample = self._sample, None
            yield from self._examine(sample)

    def _examine(self, sample: Listed) -> Steps:
        case, live = self.case, sample.outputs is None
        if live:
            self._values = probes.values(sample, case.fmt)
            yield from self._probe(probes.USUAL)
        if not (
            self.bins["misrounded"].any()
            or self.bins["faults"]["count"][:, FAULTS.index("zero_sign")].any()
        ):
            return
        gaps = [report for report in self.reports if report.verdict == "unwritten"]
        if any(report.always for report in gaps):
            self.notes += ("Its errors were not diagnosed, as it leaves outputs unwritten.",)
            return
        for call in dict.fromkeys((live, False)):
            try:
                self.found = yield case.step(
                    tasks.diagnose, case.axis, self.bins, sample, call, not gaps
                )
                return
            except FAILURES as error:
                self.notes += (f"Its errors were not fully diagnosed. {error}",)

    def _probe(self, names: Sequence[str]) -> Steps:
        assert self._values is not None
        self.reports += yield from probed(self.case, self._values, names)


def probed(
    case: Case, values: Listed, names: Sequence[str], *watched: Any
) -> Generator[Step, Any, list[probes.Report]]:
    """All in one step. If that costs the process, then one by one, to tell which did it."""
    try:
        step = case.step(tasks.probe, values, names, *watched)
        reports: list[probes.Report] = yield step._replace(retried=not {*names} & {*probes.LARGE})
    except FAILURES as error:
        if len(names) == 1:
            return [
                probes.lost(
                    names[0], str(error), [float(widen(x)[0]) for x in values.inputs(case.fmt)]
                )
            ]
        reports = []
        for name in names:
            reports += yield from probed(case, values, [name], *watched)
    return reports
