"""A verdict on each case against the baseline's entry for the same device."""

from collections.abc import Sequence
from typing import get_args

from ulpwatch.engine import environment
from ulpwatch.engine.findings import reproduce
from ulpwatch.engine.gate import entries, rules
from ulpwatch.engine.gate.entries import Entry, Key, Measured
from ulpwatch.engine.gate.rules import Terms
from ulpwatch.engine.gate.verdict import CaseStatus, CaseVerdict, Change, Verdict
from ulpwatch.engine.store import Run
from ulpwatch.reference import formats


def runs(baseline: Run, run: Run) -> Verdict:
    known = [
        each.entry for each in entries.of_run(baseline, False) if each.result.status != "error"
    ]
    cases = [case(each, known) for each in entries.of_run(run)]
    cases += vanished(known, {entries.key_of(result) for result in run.results})
    return Verdict(
        baseline=baseline.id,
        run=run.id,
        cases=ordered(cases),
        environment=rules.differences(
            *(environment.flat(each.document.environment) for each in (baseline, run))
        ),
    )


def ordered(cases: Sequence[CaseVerdict]) -> list[CaseVerdict]:
    return sorted(cases, key=lambda each: get_args(CaseStatus).index(each.status))


def vanished(known: Sequence[Entry], present: set[Key]) -> list[CaseVerdict]:
    gone = dict.fromkeys(e.key for e in known if e.key not in present and e.fidelity)
    reason = "The baseline has this case, and it was not run."
    return [
        CaseVerdict(
            subject=subject, function=function, dtype=dtype, status="unjudged", reason=reason
        )
        for subject, function, dtype in gone
    ]


def case(
    now: Measured, known: Sequence[Entry], terms: Terms | None = None, over: Sequence[Change] = ()
) -> CaseVerdict:
    """`over` lists the budgets that it breaks."""
    result, entry = now.result, now.entry
    same = [each for each in known if each.key == entry.key]

    def verdict(status: CaseStatus, reason: str | None = None) -> CaseVerdict:
        names = entry.model_dump(include={"subject", "function", "dtype", "device", "fidelity"})
        return CaseVerdict(**names, status=status, reason=reason)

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
        return verdict(
            "unjudged", cause if others else "The baseline has no figures for this case."
        )
    if unlike := rules.incomparable(before, entry):
        return verdict("unjudged", unlike)

    found = [*over, *(_witnessed(each, now) for each in rules.changes(before, entry, terms))]
    judged = verdict(rules.status(found))
    judged.changes = found
    judged.environment = rules.differences(
        *({**each.environment, "fidelity": each.fidelity} for each in (before, entry))
    )
    return judged


def _witnessed(change: Change, now: Measured) -> Change:
    result = now.result
    if change.what == "finding":
        found = (f for f in result.findings if str(change.after).startswith(f"{f.kind} "))
        change.command = next((finding.command for finding in found), None)
        return change
    if (change.where, change.what) in now.faults:
        inputs = entries.inputs(now.faults[change.where, change.what])
    elif change.where and now.regions[change.where]["measured"]:
        inputs = entries.inputs(now.regions[change.where], "worst_")
    else:
        return change
    # A second input that is NaN reads as a missing one.
    inputs += [float("nan")] * (result.arity - len(inputs))
    change.witness = ",".join(map(formats.lookup(result.dtype).show, inputs))
    change.command = reproduce(result, inputs)
    return change
