"""A verdict on each case against the baseline's entry for the same device."""

from collections.abc import Sequence
from typing import get_args

from ulpwatch.engine.execution.environment import flat
from ulpwatch.engine.gate import entries, rules
from ulpwatch.engine.gate.entries import Entry, MeasuredCase
from ulpwatch.engine.gate.rules import STRICT, Allowances
from ulpwatch.engine.gate.verdict import CaseStatus, CaseVerdict, Change, Verdict
from ulpwatch.engine.model.case import Key
from ulpwatch.engine.storage.store import Run

_VANISHED = "The baseline has this case, and it was not run."


def runs(baseline: Run, run: Run) -> Verdict:
    known = [e.entry for e in entries.of_run(baseline, False) if e.result.status != "error"]
    cases = [case(each, known) for each in entries.of_run(run)]
    cases += vanished(known, {result.key for result in run.results})
    changed = rules.differences(*(flat(each.document.environment) for each in (baseline, run)))
    return Verdict(
        baseline=baseline.id, of_runs=True, run=run.id, cases=ordered(cases), environment=changed
    )


def ordered(cases: Sequence[CaseVerdict]) -> list[CaseVerdict]:
    return sorted(cases, key=lambda each: get_args(CaseStatus).index(each.status))


def vanished(known: Sequence[Entry], present: set[Key]) -> list[CaseVerdict]:
    gone = dict.fromkeys(e.key for e in known if e.key not in present and e.fidelity)
    return [CaseVerdict.of(key, "unjudged", _VANISHED, stale=True) for key in gone]


def case(now: MeasuredCase, known: Sequence[Entry], allowed: Allowances = STRICT) -> CaseVerdict:
    result, entry = now.result, now.entry
    same = [each for each in known if each.key == entry.key]

    def verdict(status: CaseStatus, reason: str | None = None, stale: bool = False) -> CaseVerdict:
        found = CaseVerdict.of(entry.key, status, reason, stale)
        return found.model_copy(update={"device": entry.device, "fidelity": entry.fidelity})

    if result.status != "ok":
        here = [each for each in same if each.place == entry.place]
        if result.status == "unsupported" and here and not any(each.fidelity for each in here):
            return verdict("skipped", f"Unsupported, as in the baseline. {result.reason}")
        opening = "It ended in an error." if result.status == "error" else "It is unsupported here."
        return verdict("unjudged", f"{opening} {result.reason}")
    before = next((each for each in same if each.device == entry.device and each.fidelity), None)
    if before is None:
        others = "; ".join(each.device for each in same if each.fidelity)
        cause = f"The baseline has it on {others}, and not on {entry.device}."
        cause = cause if others else "The baseline has no figures for this case."
        return verdict("unjudged", cause, stale=True)
    if unlike := rules.incomparable(before, entry):
        return verdict("unjudged", unlike, stale=True)

    found = [*now.over, *(_witnessed(each, now) for each in rules.changes(before, entry, allowed))]
    judged = verdict(rules.status(found))
    judged.changes = found
    judged.environment = rules.differences(
        *({**each.environment, "fidelity": each.fidelity} for each in (before, entry))
    )
    return judged


def _witnessed(change: Change, now: MeasuredCase) -> Change:
    result = now.result
    if change.finding:
        commands = (each.command for each in result.findings if each.kind == change.finding)
        change.command = next(commands, None)
        return change
    if (change.where, change.what) in now.faults:
        inputs = entries.point_of(now.faults[change.where, change.what], result.form)
    elif change.where and now.regions[change.where]["measured"]:
        inputs = entries.point_of(now.regions[change.where], result.form, "worst_")
    else:
        return change
    change.witness, change.command = result.fmt.show_point(inputs, ","), result.command(inputs)
    return change
