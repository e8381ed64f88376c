"""A verdict on each case against the baseline's entry for the same device."""

from collections.abc import Sequence
from typing import get_args

from ulpwatch.engine.execution.environment import flat
from ulpwatch.engine.gate import entries, lineage, rules
from ulpwatch.engine.gate.entries import Entry, MeasuredCase
from ulpwatch.engine.gate.rules import STRICT, Allowances
from ulpwatch.engine.gate.verdict import CaseStatus, CaseVerdict, Change, Verdict
from ulpwatch.engine.model.case import Key
from ulpwatch.engine.storage.store import Run

_UPDATE = "Run ulpwatch gate --update, so that its next change can be judged."
_UPGRADE = (
    "Check out the commit that wrote the "
    "baseline, run ulpwatch gate --update there, and gate this change against that baseline."
)
_FIDELITIES: dict[str | None, str] = {
    "native": "on the device itself",
    "exact": "emulated, with a GPU's bits",
    "modelled": "emulated, as an estimate of a GPU",
}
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
        found.device, found.fidelity = entry.device, entry.fidelity
        found.covered = _covered(now, allowed) if status in ("same", "better") else None
        return found

    if result.status != "ok":
        here = [each for each in same if each.place == entry.place]
        if result.status == "unsupported" and here and not any(each.fidelity for each in here):
            return verdict("skipped", f"Unsupported, as in the baseline. {result.reason}")
        if result.needs_declaration and any(e.inferred and e.method == entry.method for e in here):
            lost = verdict("worse", f"It no longer works as it was called before. {result.reason}")
            lost.changes = [Change(direction="worse", what="launch", before="confirmed")]
            return lost
        opening = "It ended in an error." if result.status == "error" else "It is unsupported here."
        return verdict("unjudged", f"{opening} {result.reason}")
    if (before := lineage.earlier(entry, same)) is None:
        others = "; ".join(each.device for each in same if each.fidelity)
        cause = f"The baseline has it on {others}, and not on {entry.device}."
        cause = cause if others else "The baseline has no figures for this case."
        return verdict("unjudged", cause, stale=True)
    how, found = lineage.other_way(before, entry), []
    if not how:
        if unlike := rules.incomparable(before, entry):
            return verdict("unjudged", unlike, stale=True)
        found = [_witnessed(each, now) for each in rules.changes(before, entry, allowed)]
        if _may_be_our_doing(found, before, entry):
            how, found = "by another version of ulpwatch", []
    opening = f"The baseline measured it {how}, so the figures were not compared."
    if how and not lineage.as_recorded(before, entry):
        return verdict("unjudged", f"{opening} Its source, flags or libraries differ. {_UPGRADE}")
    if how and before.device == entry.device and lineage.far_worse(before, entry):
        return verdict("unjudged", f"{opening} Yet its errors are far larger. {_UPGRADE}")

    found = [*now.over, *found]
    note = how and f"{opening} Its source, flags and libraries are as recorded. {_UPDATE}"
    judged = verdict(rules.status(found), note, stale=bool(how))
    judged.changes, judged.covered = found, None if how else judged.covered
    judged.environment = rules.differences(
        *({**each.environment, "fidelity": each.fidelity} for each in (before, entry))
    )
    return judged


def _may_be_our_doing(found: Sequence[Change], before: Entry, after: Entry) -> bool:
    """Whether all that got worse can come of new probes, or of a new way to run the same code."""
    worse = [each for each in found if each.direction == "worse"]
    rerun = after.fidelity != "native" and lineage.as_recorded(before, after)
    return (
        before.method != after.method and bool(worse) and (rerun or all(c.finding for c in worse))
    )


def _covered(now: MeasuredCase, allowed: Allowances) -> str:
    result, entry = now.result, now.entry
    inputs = (
        "every input" if entry.sweep_kind == "every" else f"a sample of {result.inputs:,} inputs"
    )
    each = f", with each of {' and '.join(result.arguments)}" if len(result.arguments) > 1 else ""
    parts = [inputs + (f"{each} in {result.range}" if result.range else "")]
    if entry.sweep_kind == "every" and not result.exhaustive:
        parts[0] += " (its compiled code is the baseline's, so only a sample was run again)"
    parts.append(
        "on the device that recorded it"
        if result.device == "recorded"
        else _FIDELITIES[entry.fidelity]
    )
    probes = [
        f"{p.name} ({p.detail})" if p.verdict == "same" and p.detail else p.name
        for p in result.probes
        if p.compared
    ]
    launch = ("signature", "grid", "block")
    listed = {
        "probes": probes or ["none"],
        "views not probed": [f"{k} ({v})" for k, v in result.views.items() if v != "right"],
        "held constant": result.held_constant,
        "launch": [f"{k} {v}" for k, v in entry.inferred.items() if k in launch],
        "allowed": [
            f"{k} ({result.faults[k]:,} inputs)" if k in result.faults else k for k in allowed.allow
        ],
    }
    parts += [f"{name}: {', '.join(each)}" for name, each in listed.items() if each]
    return f"Covered {'; '.join(parts)}."


def _witnessed(change: Change, now: MeasuredCase) -> Change:
    result = now.result
    if change.finding:
        commands = (each.command for each in result.findings if each.kind == change.finding)
        change.command = next(commands, None)
        return change
    if change.where in now.entry.probes or change.what == "probed":
        change.command = result.command(result.worst.point, "--probes") if result.worst else None
        return change
    fault = "missed_special" if change.what == "saturated" else change.what
    if (change.where, fault) in now.faults:
        inputs = entries.point_of(now.faults[change.where, fault], result.in_form)
    elif change.where in now.regions and now.regions[change.where]["measured"]:
        inputs = entries.point_of(now.regions[change.where], result.in_form, "worst_")
    else:
        return change
    change.witness, change.command = result.fmt.show_point(inputs, ","), result.command(inputs)
    return change
