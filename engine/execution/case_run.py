"""The steps that take a case to its outcome: the sweep, the probes and the diagnosis.

They are written as generators, so the logic reads from top to bottom here, while the runner decides
only where and when each step is taken.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ulpwatch.engine.execution import advice, tasks
from ulpwatch.engine.execution.steps import Step, Steps
from ulpwatch.engine.inputs import from_files, sweeps
from ulpwatch.engine.inputs.batches import InputList
from ulpwatch.engine.model import tally
from ulpwatch.engine.model.case import FAILURES, Case, Mismatch, Outcome, ProbeResults
from ulpwatch.engine.model.parts import GROSS, Probe
from ulpwatch.engine.model.ranges import INPUTS, RECORDED, SWEEPS, parse_range
from ulpwatch.engine.model.tally import FAULTS, EndPoint
from ulpwatch.engine.probing import probe_calls, probes
from ulpwatch.reference.errors import DeviceError, KilledError, SubjectError, UnsupportedError
from ulpwatch.reference.formats import Mask


class CaseRun:
    def __init__(self, case: Case) -> None:
        self.case, self.outcome = case, Outcome(case)
        self._chunks, self._added = 1, 0
        self._early: dict[int, tasks.Judged] = {}  # answers that wait for an earlier chunk's
        self._last: EndPoint | None = None
        self._probe_values: InputList | None = None

    @property
    def progress(self) -> float:
        return self._added / self._chunks if self.outcome.subject.status == "ok" else 1.0

    def sweep(self) -> Iterator[Steps]:
        """Work that can be done in any order. The piece that ends last also diagnoses."""
        case, outcome = self.case, self.outcome
        try:
            if case.sweep in (INPUTS, RECORDED):
                plan = from_files.plan(case)
            else:
                plan = sweeps.plan(case.function, case.fmt, case.sweep, parse_range(case.range))
        except (SubjectError, UnsupportedError) as error:
            outcome.subject.fail(error)
            return
        outcome.exhaustive, outcome.notes, outcome.extent = plan.exhaustive, plan.notes, plan.extent
        outcome.basis = "every input" if plan.exhaustive else "sample"
        steps = [Step.of(case, tasks.judge_chunk, case.allowed, chunk) for chunk in plan.chunks]
        if case.against:
            other = case._replace(spec=case.against)
            steps = [s._replace(peer=Step.of(other, tasks.record, s.arguments[-1])) for s in steps]
        if case.budget and not plan.exhaustive:
            searches = sweeps.searches(plan, case.axis, case.budget, case.seed)
            steps += [Step.of(case, tasks.search, case.allowed, each) for each in searches]
        if case.replay and not plan.exhaustive:
            ordinals = case.fmt.ordinals(np.array(case.replay).T.copy())
            if (again := InputList(ordinals)[case.axis.holds(ordinals)]).size:
                steps.append(Step.of(case, tasks.replay, case.allowed, again))
                outcome.notes += (f"{again.size} inputs from the baseline's search were replayed.",)
        self._chunks = len(steps)
        for number, step in enumerate(steps):
            if outcome.subject.status == "ok":
                yield self._judge(number, step, plan)

    def large_probes(self) -> Iterator[Steps]:
        """Work that must have the machine's memory to itself."""
        if self.case.probe_large and self._probe_values:
            yield self._probe(self._probe_values, probe_calls.LARGE)

    def _judge(self, number: int, step: Step, plan: sweeps.Sweep) -> Steps:
        case, outcome = self.case, self.outcome
        step = step if outcome.against.status == "ok" else step._replace(peer=None)
        try:
            answer = yield step
        except FAILURES as error:
            outcome.subject.fail(error)
            return
        if step.peer:
            theirs, answer = answer
            if isinstance(theirs, Exception):
                outcome.against.fail(theirs)
            else:
                outcome.against.ran_on(theirs)
        self._early[number] = answer
        while self._added in self._early:
            runtime, part, parity = self._early.pop(self._added)
            outcome.subject.ran_on(runtime)
            tally.absorb(outcome.bins, part, case.function, self._last)
            outcome.parity += parity
            self._added, self._last = self._added + 1, part.last
        if self._added < self._chunks:
            return
        if case.probe and plan.sample.outputs is None:
            self._probe_values = probes.values(plan.sample, case)
            yield from self._probe(self._probe_values, probe_calls.USUAL)
        if case.diagnose:
            yield from self._diagnose(plan.sample)
        if case.advise and case.sweep in SWEEPS:
            yield from advice.steps(outcome, plan)

    def _diagnose(self, sample: InputList) -> Steps:
        case, outcome, live = self.case, self.outcome, sample.outputs is None
        zero_signs = outcome.bins["faults"]["count"][:, FAULTS.index("zero_sign")]
        if not (outcome.bins["misrounded"].any() or zero_signs.any()):
            return
        gaps = [found for probe, found in outcome.probes.items() if probe.verdict == "unwritten"]
        if any(found.always_unwritten for found in gaps):
            outcome.notes += ("Its errors were not diagnosed, as it leaves outputs unwritten.",)
            return
        if any(
            p.verdict == "unstable" and found.size > GROSS for p, found in outcome.probes.items()
        ):
            outcome.notes += ("Its errors were not diagnosed, as they vary from call to call.",)
            return
        for call in dict.fromkeys((live, False)):  # if calling it fails, use the sweep's outputs
            try:
                arguments = (case.range, outcome.bins, sample, call, not gaps)
                outcome.findings = yield Step.of(case, tasks.diagnose, *arguments)
                return
            except FAILURES as error:
                outcome.notes += (f"Its errors were not fully diagnosed. {error}",)

    def _probe(self, values: InputList, names: Sequence[str]) -> Steps:
        self.outcome.probes |= yield from probed(self.outcome, values, names)


def probed(
    outcome: Outcome, values: InputList, names: Sequence[str], watched: Mask | None = None
) -> Generator[Step, Any, ProbeResults]:
    """Run the probes in one step. If that ends the process, run each alone to tell which did it."""
    case, found = outcome.case, ProbeResults()
    try:
        step = Step.of(case, tasks.probe, case.range, case.allowed, values, names, watched)
        found, part = yield step._replace(retried=not {*names} & {*probe_calls.LARGE})
        if part:
            outcome.add_further(part)
    except FAILURES as error:
        if len(names) == 1:
            too_large = isinstance(error, KilledError) and error.out_of_memory
            probe = Probe(names[0], "refused" if too_large else "crashed", detail=str(error))
            return {
                probe: Mismatch(
                    values.values(case.fmt)[:, 0], faulted=isinstance(error, DeviceError)
                )
            }
        for name in names:
            found |= yield from probed(outcome, values, [name], watched)
    # A kernel may demand aligned arrays. The defect is to allow for misalignment, but not for all.
    if len(names) > 1 and any(p.name == "offsets" and m.faulted for p, m in found.items()):
        return {
            replace(p, verdict="refused") if m.faulted and "offsets" in p.name else p: m
            for p, m in found.items()
        }
    return found
