"""How a verdict is worded, the same in the terminal, in CI and on the pages."""

from collections import Counter

from ulpwatch.engine.gate.entries import FIGURES
from ulpwatch.engine.gate.verdict import CaseVerdict, Change, Verdict

COLUMNS = ("where", "what", "before", "after", "witness")
_NAMES = {
    "max_ulp": "max ULP",
    "mean_ulp": "mean ULP",
    "max_scaled_ulp": "scaled ULP",
    "max_abs": "absolute error",
}


def headline(verdict: Verdict, updated: bool = False) -> str:
    counts = Counter(case.status for case in verdict.cases)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    if verdict.status == "error":
        opening = "The baseline was not written" if updated else "Could not judge"
        unknown = any(
            "baseline has" in (case.reason or "") or "inputs differ" in (case.reason or "")
            for case in verdict.cases
        )
        hint = " If that is intended, run: ulpwatch gate --update" * (
            unknown and verdict.baseline.endswith(".json")
        )
        return f"{opening}: {verdict.problem or tally + '.'}{hint}"
    if updated:
        over = any(c.what.endswith("budget") for case in verdict.cases for c in case.changes)
        return f"Wrote {verdict.baseline}." + " A budget is broken, so the gate will fail." * over
    return f"{'Failed' if verdict.status == 'fail' else 'Passed'}: {tally}."


def digest(case: CaseVerdict, most: int = 8) -> tuple[list[Change], str]:
    """The leading change of each place, and a line about the rest."""
    leading: dict[tuple[str, str, str], Change] = {}
    for change in case.changes:
        by_region = change.what in (*FIGURES, "misrounded")
        kind = "" if by_region else f"{change.what} {change.before} {change.after}"
        leading.setdefault((change.direction, change.where, kind), change)
    shown = list(leading.values())[:most]
    rest = Counter(c.direction for c in case.changes) - Counter(c.direction for c in shown)
    listed = ", ".join(f"{count} {direction}" for direction, count in rest.items())
    return shown, f"Further figures: {listed}." * bool(rest)


def cells(change: Change) -> list[str]:
    name, _, budget = change.what.partition(" ")
    before, after = _sides(change, name in FIGURES)
    what = f"{_NAMES.get(name, name)} {budget}".strip()
    return [change.where, what, before, after, change.witness or ""]


def sentence(change: Change) -> str:
    where, what, before, after, _ = cells(change)
    return f"{what} {before} \N{RIGHTWARDS ARROW} {after}" + f" in {where}" * bool(where)


def _sides(change: Change, figure: bool) -> list[str]:
    """With as many digits as it takes to tell the two apart."""
    sides = (change.before, change.after)
    for digits in range(4, 10):
        spelt = [
            (f"{side:.{digits}g}" if figure else f"{side:,.0f}")
            if isinstance(side, float)
            else side or "none"
            for side in sides
        ]
        if spelt[0] != spelt[1]:
            break
    return spelt


def command(case: CaseVerdict) -> str | None:
    return next((c.command for c in case.changes if c.direction == "worse" and c.command), None)


def advice(case: CaseVerdict) -> list[str]:
    """For a case that got worse: what else changed, and how to see it."""
    if case.status != "worse":
        return []
    changed = "; ".join(case.environment) or "no version, flag or source that is recorded"
    return [f"Changed: {changed}", *[f"Reproduce: {command(case)}"] * bool(command(case))]


def text(case: CaseVerdict) -> str:
    shown, more = digest(case)
    lines = [
        f"{each.direction}: {sentence(each)}"
        + f", at {each.witness}" * bool(each.witness)
        + f". {each.remark}" * bool(each.remark)
        for each in shown
    ]
    estimate = "The figures are modelled." * (case.fidelity == "modelled")
    return "\n".join(filter(None, [case.reason, *lines, more, *advice(case), estimate]))
