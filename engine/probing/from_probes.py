"""Findings from the probes' results."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ulpwatch.engine.model.case import ProbeResults
from ulpwatch.engine.model.parts import (
    GROSS,
    PROBED,
    AffectedRange,
    Finding,
    Probe,
    Severity,
    Witness,
)
from ulpwatch.engine.probing.probe_calls import LARGE, SIZE
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function, Point

_OF_OUTPUTS = {
    "unwritten": "Part of the output is never written,",
    "nondeterministic": "A repeated call gives other bits,",
    "layout_dependent": "The same value gives other bits in another layout,",
    "neighbour_dependent": "An output depends on the values of other elements,",
    "portability": "A driver that keeps to the specification may lose the result,",
}
_OF_CALLS: dict[str, tuple[Severity, str]] = {
    "out_of_bounds": ("error", "It goes outside its arrays. {}."),
    "input_changed": (
        "warning",
        "It writes to an input. {}. If it is meant to, say so with the signature xy.",
    ),
    "layout_dependent": (
        "warning",
        (
            "It does not survive a probe ({name}). {}. If it is never called so, declare --aligned "
            "or --multiple."
        ),
    ),
}
_FENCED = "It touched the memory just before or just past an array, which ended its process"


def find(
    results: ProbeResults, function: Function, fmt: Format, command: Callable[[Point, str], str]
) -> Iterator[Finding]:
    """`command` makes the `explain` command for an input, with one more option."""
    # Stale memory varies with the call and with the length, and would pass for the other kinds.
    stale = any(probe.kind == "unwritten" for probe in results)
    for kind in PROBED:
        these = {probe: found for probe, found in results.items() if probe.kind == kind}
        compared = {probe: found for probe, found in these.items() if probe.differing}
        if any(found.faulted for found in these.values()):  # that outranks any difference
            these, compared = {probe: m for probe, m in these.items() if m.faulted}, {}
        if not these or (stale and compared and kind != "unwritten"):
            continue
        probe = max(compared or these, key=lambda each: these[each].size)
        if compared:
            finding = _of_outputs(kind, probe, compared, function, fmt)
        else:
            has_crashed = (probe.name, probe.verdict) == ("fenced", "crashed")
            finding = of_call(kind, _FENCED if has_crashed else str(probe.detail), probe.name)
            finding = replace(finding, severity="error") if these[probe].faulted else finding
        option = "--probe-large" if probe.name in LARGE else "--probes"
        yield finding.with_command(command(results[probe].point, option))


def of_call(kind: str, detail: str, probe: str = "") -> Finding:
    severity, message = _OF_CALLS[kind]
    return Finding(kind, severity, message.format(detail.rstrip("."), name=probe))


def _of_outputs(
    kind: str, probe: Probe, these: ProbeResults, function: Function, fmt: Format
) -> Finding:
    found = these[probe]
    gross = found.size > GROSS and kind != "portability"
    severity: Severity = "error" if gross else "warning" if found.size else "note"
    counts = ", ".join(f"{each.name} {each.differing:,} of {each.compared:,}" for each in these)
    why = f"It was passed {probe.detail}"
    if kind == "portability":
        why = (
            f"It was run {probe.detail}; on this driver it gives "
            f"{function.output(fmt).show(found.usual)}"
        )
    elif kind != "unwritten":
        why += f"; in a plain array of {SIZE:,} it gives {function.output(fmt).show(found.usual)}"
    why += f". Outputs that differ: {counts}."
    is_by_size = probe.name in ("alone", "lengths") and not found.always_unwritten
    if kind == "unwritten" and is_by_size and found.elements < 2**16:  # no grid is too small there
        why += " If it is never given such a size, declare --multiple."
    extent = AffectedRange.of(
        min(m.low for m in these.values()), max(m.high for m in these.values())
    )
    witness = Witness.of(function, fmt, found.point, found.y)
    return Finding(kind, severity, _OF_OUTPUTS[kind]).shown(function, fmt, [extent], witness, why)
