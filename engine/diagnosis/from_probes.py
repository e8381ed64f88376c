"""Findings from the probes' results."""

from collections.abc import Callable, Iterator

from ulpwatch.engine.diagnosis.probes import LARGE, SIZE
from ulpwatch.engine.model.case import ProbeResults
from ulpwatch.engine.model.parts import GROSS, AffectedRange, Finding, Probe, Severity, Witness
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function, Point

_KINDS = {
    "unwritten": ("unwritten", "Part of the output is never written,"),
    "unstable": ("nondeterministic", "A repeated call gives other bits,"),
    "differs": ("layout_dependent", "The same value gives other bits in another layout,"),
}


def find(
    results: ProbeResults, function: Function, fmt: Format, command: Callable[[Point, str], str]
) -> Iterator[Finding]:
    """`command` makes the `explain` command for an input, with one more option."""

    def having(verdict: str) -> ProbeResults:
        return {probe: found for probe, found in results.items() if probe.verdict == verdict}

    def reproducible(finding: Finding, probe: Probe) -> Finding:
        option = "--probe-large" if probe.name in LARGE else "--probes"
        return finding.with_command(command(results[probe].point, option))

    # Stale memory varies with the call and with the length, and would pass for the other two.
    for verdict in filter(having, ["unwritten"] if having("unwritten") else _KINDS):
        (kind, what), these = _KINDS[verdict], having(verdict)
        probe, found = max(these.items(), key=lambda each: each[1].size)
        severity: Severity = "error" if found.size > GROSS else "warning" if found.size else "note"
        counts = ", ".join(f"{each.name} {each.differing:,} of {each.compared:,}" for each in these)
        why = f"It was passed {probe.detail}"
        if verdict != "unwritten":
            why += f"; in a plain array of {SIZE:,} it gives {fmt.show(found.usual)}"
        why += f". Outputs that differ: {counts}."
        extent = AffectedRange.of(
            min(m.low for m in these.values()), max(m.high for m in these.values())
        )
        witness = Witness.of(function, fmt, found.point, found.y)
        yield reproducible(
            Finding(kind, severity, what).shown(function, fmt, [extent], witness, why), probe
        )
    if (crashed := list(having("crashed"))) and not having("differs"):
        names = ", ".join(probe.name for probe in crashed)
        message = f"It does not survive a probe ({names}). {crashed[0].detail}"
        yield reproducible(Finding("layout_dependent", "warning", message), crashed[0])
