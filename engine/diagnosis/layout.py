"""Findings from the probes' reports."""

from collections.abc import Iterator, Sequence

from ulpwatch.engine.diagnosis.found import Found, Severity, Stretch
from ulpwatch.engine.probes import LARGE, SIZE, Report
from ulpwatch.reference.formats import Format

_KINDS = {
    "unwritten": ("unwritten", "Part of the output is never written"),
    "unstable": ("nondeterministic", "A repeated call gives other bits"),
    "differs": ("layout_dependent", "The same value gives other bits in another layout"),
}


def find(reports: Sequence[Report], fmt: Format) -> Iterator[Found]:
    unwritten = any(report.verdict == "unwritten" for report in reports)
    for verdict, (kind, what) in _KINDS.items():
        these = [report for report in reports if report.verdict == verdict]
        # Stale memory varies with the call and with the length, and would pass for both.
        if not these or (unwritten and verdict != "unwritten"):
            continue
        first = max(these, key=lambda report: report.worst)
        severity: Severity = "error" if first.gross else "warning" if first.worst else "note"
        counts = ", ".join(f"{r.name} {r.differing:,} of {r.compared:,}" for r in these)
        why = f"It was passed {first.detail}"
        if verdict != "unwritten":
            why += f"; in a plain array of {SIZE:,} it gives {fmt.show(first.usual)}"
        yield Found(
            kind,
            severity,
            f"{what},",
            f"{why}. Outputs that differ: {counts}.",
            (Stretch(min(r.low for r in these), max(r.high for r in these)),),
            first.witness,
            options=_options(first),
        )
    crashed = [report for report in reports if report.verdict == "crashed"]
    if crashed and not any(report.verdict == "differs" for report in reports):
        first = crashed[0]
        names = ", ".join(report.name for report in crashed)
        yield Found(
            "layout_dependent",
            "warning",
            f"It does not survive a probe ({names})",
            str(first.detail),
            (),
            first.witness,
            options=_options(first),
        )


def _options(report: Report) -> tuple[str, ...]:
    return ("--probe-large",) if report.name in LARGE else ("--probes",)
