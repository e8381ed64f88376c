"""A suite against its baseline, and a new baseline from a suite."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ulpwatch.engine import audit, environment, runner
from ulpwatch.engine.gate import baseline, compare
from ulpwatch.engine.gate.checks import Check, Checked, measure
from ulpwatch.engine.gate.entries import Entry, Key
from ulpwatch.engine.gate.verdict import CaseVerdict, Verdict
from ulpwatch.engine.settings import Settings
from ulpwatch.engine.store import Run, Store
from ulpwatch.reference.errors import UsageError


class Gated(NamedTuple):
    verdict: Verdict
    run: Run | None = None
    known: Sequence[Entry] = ()  # what the baseline held


def beside(suite: Path) -> Path:
    return suite.with_suffix(".baseline.json")


def judge(
    checks: Sequence[Check],
    known: Sequence[Entry],
    settings: Settings,
    progress: runner.Progress | None = None,
) -> tuple[list[Checked], list[CaseVerdict]]:
    done = measure(_fixed(checks, _recalled(checks, known, settings)), settings, progress)
    return done, [compare.case(each.measured, known, each.terms, each.over) for each in done]


def gate(
    checks: Sequence[Check],
    path: Path,
    labels: dict[str, str],
    settings: Settings,
    progress: runner.Progress | None = None,
) -> Gated:
    known, store = baseline.read(path), Store(settings.store)
    with store.staging() as staging:
        done, cases = judge(checks, known, settings, progress)
        verdict = _verdict(path, cases + compare.vanished(known, {check.key for check in checks}))
        run = _record(store, staging, done, labels | {"gate": verdict.status})
    return Gated(verdict.model_copy(update={"run": run.id}), run, known)


def update(
    checks: Sequence[Check],
    path: Path,
    labels: dict[str, str],
    settings: Settings,
    progress: runner.Progress | None = None,
) -> Gated:
    """The verdict tells what the new baseline accepts. With an `error`, none is written."""
    keys, store = {check.key for check in checks}, Store(settings.store)
    known = [each for each in (baseline.read(path) if path.exists() else []) if each.key in keys]
    with store.staging() as staging:
        replays = _searched(checks, settings, progress)
        done = measure(_fixed(checks, replays), settings, progress)
        run = _record(store, staging, done, labels)
    verdict = _verdict(path, [_accepted(each, known) for each in done])
    if verdict.status != "error":
        fresh = [each.measured.entry for each in done]
        fresh = [each.model_copy(update={"replay": replays.get(each.key, [])}) for each in fresh]
        taken = {(entry.key, device) for entry in fresh for device in (entry.device, entry.place)}
        baseline.write(path, [*fresh, *(e for e in known if (e.key, e.device) not in taken)])
    return Gated(verdict.model_copy(update={"run": run.id}), run, known)


def _accepted(done: Checked, known: Sequence[Entry]) -> CaseVerdict:
    """A case that has figures on this kind of device may not turn unsupported, even here."""
    result, entry = done.measured.result, done.measured.entry
    case = compare.case(done.measured, known, done.terms, done.over)
    had = any(e.fidelity and (e.key, e.place) == (entry.key, entry.place) for e in known)
    if case.status != "unjudged" or result.status == "error" or (result.status != "ok" and had):
        return case
    case = compare.case(done.measured, [entry], done.terms, done.over)
    if case.status == "same":
        case.status = "new"
    case.reason = result.reason
    return case


def _verdict(path: Path, cases: list[CaseVerdict]) -> Verdict:
    nothing = all(case.status == "skipped" for case in cases)
    problem = "Every case is unsupported here, so nothing was measured." if nothing else None
    return Verdict(baseline=str(path), cases=compare.ordered(cases), problem=problem)


def _record(store: Store, staging: Path, done: list[Checked], labels: dict[str, str]) -> Run:
    outcomes = [each.outcome for each in done]
    return store.commit(
        audit.staged(
            store,
            staging,
            {},
            labels,
            environment.describe(),
            outcomes,
            [each.stored for each in done],
        )
    )


def _recalled(
    checks: Sequence[Check], known: Sequence[Entry], settings: Settings
) -> dict[Key, list[str]]:
    """Each search's inputs. Among several devices, a run of one input tells which this is."""
    replays, unsure = {}, []
    for check in (check for check in checks if check.case.budget):
        case, own = check.case, [each for each in known if each.key == check.key]
        if len(own) == 1:
            replays[check.key] = own[0].replay
        elif own:
            x = case.axis.value_at(case.fmt, case.axis.size // 2).hex()
            unsure.append(Check(case._replace(range=f"{x}:{x}", diagnose=False, against=None)))
    here = {(e.measured.entry.key, e.measured.entry.device) for e in measure(unsure, settings)}
    return replays | {each.key: each.replay for each in known if (each.key, each.device) in here}


def _searched(
    checks: Sequence[Check], settings: Settings, progress: runner.Progress | None
) -> dict[Key, list[str]]:
    searches = [
        Check(check.case._replace(diagnose=False, against=None), allow=check.allow)
        for check in checks
        if check.case.budget
    ]
    found = (each.measured for each in measure(searches, settings, progress))
    return {
        entry.key: [each.worst for each in entry.regions.values() if each.worst and each.misrounded]
        for result, entry, *_ in found
        if not result.exhaustive
    }


def _fixed(checks: Sequence[Check], replays: dict[Key, list[str]]) -> list[Check]:
    """A search gives way to the standard sweep and the worst inputs that it once found."""

    def fixed(check: Check) -> Check:
        case, spelt = check.case, replays.get(check.key, [])
        if not case.budget:
            return check
        points = tuple(tuple(map(case.fmt.parse, each.split(","))) for each in spelt)
        if any(len(point) != case.function.inputs for point in points):
            raise UsageError(f"The baseline's inputs to replay do not fit {case}.")
        return replace(check, case=case._replace(sweep="standard", budget=0, replay=points))

    return list(map(fixed, checks))
