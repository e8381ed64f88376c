"""A suite against its baseline, and a new baseline from a suite."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ulpwatch.engine import audit
from ulpwatch.engine.execution import environment, runner
from ulpwatch.engine.execution.settings import Settings
from ulpwatch.engine.gate import baseline, compare, lineage, unchanged
from ulpwatch.engine.gate.checks import Check, CheckResult, Measure, measuring
from ulpwatch.engine.gate.entries import Entry
from ulpwatch.engine.gate.verdict import CaseVerdict, Verdict
from ulpwatch.engine.model.case import Key
from ulpwatch.engine.storage.store import Run, Store
from ulpwatch.reference.errors import UsageError
from ulpwatch.subjects import cpus


class GateResult(NamedTuple):
    verdict: Verdict
    run: Run | None = None
    known: Sequence[Entry] = ()  # what the baseline held


def beside(suite: Path) -> Path:
    return suite.with_suffix(".baseline.json")


@dataclass(frozen=True)
class Gate:
    settings: Settings
    labels: dict[str, str] = field(default_factory=dict)  # of the run that it stores
    progress: runner.Progress | None = None

    def judge(self, checks: Sequence[Check], known: list[Entry]) -> dict[CheckResult, CaseVerdict]:
        with measuring(self.settings, self.progress) as measure:
            fixed = _fixed(checks, _recalled(checks, known, measure))
            done = unchanged.measured(fixed, known, measure)
        return {each: compare.case(each.measured, known, each.allowances) for each in done}

    def check(self, checks: Sequence[Check], path: Path) -> GateResult:
        known, store = baseline.read(path), Store(self.settings.store)
        with store.staging() as staging:
            done = self.judge(checks, known)
            gone = compare.vanished(known, {check.case.key for check in checks})
            verdict = _verdict(path, [*done.values(), *gone])
            run = _record(store, staging, done, self.labels | {"gate": verdict.status})
        return GateResult(verdict.model_copy(update={"run": run.id}), run, known)

    def update(self, checks: Sequence[Check], path: Path) -> GateResult:
        """Write a new baseline, unless a case is in error. The verdict tells what it accepts."""
        keys, store = {check.case.key for check in checks}, Store(self.settings.store)
        known = [e for e in (baseline.read(path) if path.exists() else []) if e.key in keys]
        with store.staging() as staging, measuring(self.settings, self.progress) as measure:
            replays = _searched(checks, measure)
            done = unchanged.measured(_fixed(checks, replays), known, measure)
            run = _record(store, staging, done, self.labels)
        verdict = _verdict(path, [_accepted(each, known) for each in done])
        if verdict.status != "error":
            fresh = [each.measured.entry for each in done]
            fresh = [e.model_copy(update={"replay": replays.get(e.key, [])}) for e in fresh]
            taken = {
                (e.key, device)
                for e in fresh
                for device in (e.device, e.place, cpus.without_vendor(e.device))
            }
            baseline.write(path, [*fresh, *(e for e in known if (e.key, e.device) not in taken)])
        return GateResult(verdict.model_copy(update={"run": run.id}), run, known)


def _recalled(
    checks: Sequence[Check], known: Sequence[Entry], measure: Measure
) -> dict[Key, list[str]]:
    """The inputs to replay for each search. A run of one input tells which device's apply."""
    replays, unsure = {}, []
    for check in (check for check in checks if check.case.budget):
        recorded = [each for each in known if each.key == check.case.key]
        if len(recorded) == 1:
            replays[check.case.key] = recorded[0].replay
        elif recorded:
            unsure.append(unchanged.one_input(check))
    here = (lineage.earlier(each.measured.entry, known) for each in measure(unsure))
    return replays | {each.key: each.replay for each in here if each}


def _searched(checks: Sequence[Check], measure: Measure) -> dict[Key, list[str]]:
    bare = (Check(c.case.bare()._replace(against=None), allow=c.allow) for c in checks)
    found = (each.measured for each in measure([c for c in bare if c.case.budget]))
    return {
        entry.key: [r.worst for r in entry.regions.values() if r.worst and r.misrounded]
        for result, entry, *_ in found
        if not result.exhaustive
    }


def _accepted(done: CheckResult, known: Sequence[Entry]) -> CaseVerdict:
    """A case's verdict in an update. One with figures on this device may not turn unsupported."""
    result, entry = done.measured.result, done.measured.entry
    case = compare.case(done.measured, known, done.allowances)
    had = any(e.fidelity and (e.key, e.place) == (entry.key, entry.place) for e in known)
    if result.status == "error":
        return case.model_copy(update={"status": "unjudged"})
    if not (case.status == "unjudged" or case.needs_update) or (result.status != "ok" and had):
        return case
    case = compare.case(done.measured, [entry], done.allowances)
    if case.status == "same":
        case.status = "new"
    case.reason = result.reason
    return case


def _verdict(path: Path, cases: list[CaseVerdict]) -> Verdict:
    nothing = all(case.status == "skipped" for case in cases)
    problem = "Every case is unsupported here, so nothing was measured." if nothing else None
    return Verdict(baseline=str(path), cases=compare.ordered(cases), problem=problem)


def _record(
    store: Store, staging: Path, done: Iterable[CheckResult], labels: dict[str, str]
) -> Run:
    cases = [(each.outcome.case, each.stored, each.outcome.bins) for each in done]
    return store.commit(audit.staged(store, staging, {}, labels, environment.describe(), cases))


def _fixed(checks: Sequence[Check], replays: dict[Key, list[str]]) -> list[Check]:
    """Replace each search by the standard sweep and the worst inputs that it once found."""

    def fixed(check: Check) -> Check:
        case, spelt = check.case, replays.get(check.case.key, [])
        if not case.budget:
            return check
        try:
            points = tuple(case.function.parse(case.fmt, each) for each in spelt)
        except UsageError as error:
            raise UsageError(f"The baseline's inputs do not fit {case}. {error}") from None
        return check.with_case(sweep="standard", budget=0, replay=points)

    return list(map(fixed, checks))
