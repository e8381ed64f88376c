"""How a verdict is worded, the same in the terminal, in CI and on the pages."""

from collections import Counter

from ulpwatch.engine.gate.entries import FIGURES
from ulpwatch.engine.gate.verdict import CaseVerdict, Change, Verdict

COLUMNS = ("where", "what", "before", "after", "witness")
_NAMES = dict(zip(FIGURES, ("max ULP", "mean ULP", "scaled ULP", "absolute error"), strict=True))
_NAMES |= {"stray": "stray writes", "probed": "outputs", "probe_ulp": "mean ULP"}


def headline(verdict: Verdict, updated: bool = False) -> str:
    counts = Counter(case.status for case in verdict.cases)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    if verdict.status == "error":
        opening = "The baseline was not written" if updated else "Could not judge"
        stale = not verdict.of_runs and any(case.needs_update for case in verdict.cases)
        hint = " If that is intended, run: ulpwatch gate --update" if stale else ""
        return f"{opening}: {verdict.problem or tally + '.'}{hint}"
    if updated:
        over = any(change.budget for case in verdict.cases for change in case.changes)
        warning = " A budget is broken, so the gate will fail." if over else ""
        return f"Wrote {verdict.baseline}.{warning}"
    unlike = sum(case.needs_update for case in verdict.cases)
    note = f" Measured in another way before, and so not compared: {unlike}." if unlike else ""
    return f"{'Failed' if verdict.status == 'fail' else 'Passed'}: {tally}.{note}"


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
    return shown, f"Further figures: {listed}." if rest else ""


def cells(change: Change) -> list[str]:
    name = change.budget or change.what
    before, after = _sides(change, name in (*FIGURES, "probe_ulp"))
    what = _NAMES.get(name, name) + (" budget" if change.budget else "")
    return [change.where, what, before, after, change.witness or ""]


def sentence(change: Change) -> str:
    where, what, before, after, _ = cells(change)
    return f"{what} {before} \N{RIGHTWARDS ARROW} {after}" + (f" in {where}" if where else "")


def _sides(change: Change, figure: bool) -> list[str]:
    """The values before and after, with as many digits as it takes to tell them apart."""
    sides = (change.before, change.after)
    for style in (f".{digits}g" for digits in range(4, 10)) if figure else [",.0f"]:
        spelt = [format(s, style) if isinstance(s, float) else s or "none" for s in sides]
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
    return [f"Changed: {changed}", *([f"Reproduce: {command(case)}"] if command(case) else [])]


def text(case: CaseVerdict) -> str:
    shown, more = digest(case)
    lines = [
        f"{each.direction}: {sentence(each)}"
        + (f", at {each.witness}" if each.witness else "")
        + (f". {each.remark}" if each.remark else "")
        for each in shown
    ]
    estimate = "The figures are modelled." if case.fidelity == "modelled" else ""
    return "\n".join(
        filter(None, [case.reason, *lines, more, *advice(case), case.covered or estimate])
    )
