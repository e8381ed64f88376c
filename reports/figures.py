"""How figures are written, the same in the terminal and on the pages."""

import math
from collections.abc import Sequence

from ulpwatch.engine.environment import flat as flat
from ulpwatch.engine.findings import REPRODUCE
from ulpwatch.engine.history.records import Cell, Point
from ulpwatch.engine.models import FaultRange, Finding, Result, Tolerance, Witness
from ulpwatch.engine.probes import LARGE
from ulpwatch.reference import formats
from ulpwatch.reference.formats import short_hex as short_hex

_VERDICTS = {"same": "same bits", "differs": "other bits", "skipped": "not possible"}


def number(value: float | None) -> str:
    """An error in ULP, to the 1e-4 that it is good for, or to four digits when large."""
    if value is None or math.isnan(value):
        return "-"
    return (
        f"{value:.4f}" if abs(value) < 100 else f"{value:.4g}".replace("e+0", "e").replace("+", "")
    )


def small(value: float | None) -> str:
    """An absolute error."""
    return "-" if value is None or math.isnan(value) else f"{value:.3g}"


def maximum(result: Result | Cell, field: str = "max_ulp") -> str:
    """A sampled maximum is only a lower bound, and says so."""
    value = getattr(result, field)
    text = small(value) if field == "max_abs" else number(value)
    return "\N{GREATER-THAN OR EQUAL TO}" * (value is not None and not result.exhaustive) + text


def grade(cell: Cell) -> str:
    """A cell's shade. A fault that has no ULP figure is as bad as any figure."""
    if cell.status != "ok":
        return cell.status
    if cell.severity == "error":
        return "bad"
    if cell.misrounded == 0 and not cell.faults and cell.severity != "warning":
        return "exact"
    largest = cell.max_ulp or 0
    fair = largest > 1 or cell.faults or cell.severity == "warning"
    return "bad" if largest > 16 else "fair" if fair else "good"


def grid(results: Sequence[Result]) -> dict[str, dict[str, dict[str, int]]]:
    """Each result's number, by function, subject and dtype."""
    found: dict[str, dict[str, dict[str, int]]] = {}
    for number, result in enumerate(results):
        found.setdefault(result.function, {}).setdefault(result.subject, {})[result.dtype] = number
    return found


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def share(count: int, total: int) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < count < total / 1e4:
        return "<0.01%"
    return f"{count * 10_000 // total / 100:g}%"


def revision(point: Point) -> str:
    """Its commit, or else the run's time."""
    run = point.run
    return (
        point.commit[:10]
        if point.commit
        else f"{run[4:6]}-{run[6:8]} {run[9:11]}:{run[11:13]}:{run[13:15]}"
    )


def decimal(dtype: str, value: str | float) -> str:
    return formats.lookup(dtype).show(float.fromhex(value) if isinstance(value, str) else value)


def point(dtype: str, witness: Witness) -> str:
    return ",".join(decimal(dtype, x) for x in (witness.x, witness.x2) if x is not None)


def extent(result: Result, fault: FaultRange) -> str:
    """`x = 3` or `x from 3 to 5`."""
    two = fault.witness.x2 is not None
    low, high = _end(result, fault.low), _end(result, fault.high)
    span = f"= {low} and {high}" if result.faults[fault.fault] == 2 else f"from {low} to {high}"
    return ("x + x2 " if two else "x ") + (f"= {low}" if low == high else span)


def where(result: Result) -> str:
    """The device, and how far an emulated figure can be trusted."""
    if result.device == "recorded":
        return "the device that recorded it"
    how = {
        "native": "",
        "exact": ", emulated exactly (IEEE instructions only)",
        "modelled": ", modelled (an estimate)",
    }
    return (
        f"{result.device} ({result.device_name}){how[result.fidelity]}" if result.fidelity else ""
    )


def assumptions(result: Result) -> str:
    listed = "; ".join(f"{each.instruction} ({each.bound})" for each in result.approximations)
    return f"Modelled, not measured on a GPU. The model has to assume: {listed}."


def provenance(result: Result) -> list[str]:
    """What was swept, and how the subject was built."""
    facts = [
        f"sweep {result.sweep}",
        *[f"range {result.range}"] * bool(result.range),
        *[f"budget {result.budget or 0:,}", f"seed {result.seed}"] * bool(result.budget),
        *result.flags,
    ]
    facts += [f"signature {result.signature}"] * bool(result.signature)
    facts += [f"{name} {version[:40]}" for name, version in result.versions.items()]
    files = ("source", "includes", "function", "inputs")
    hashes = {name: getattr(result, f"{name}_sha256") for name in files}
    return facts + [f"{name} sha256 {digest[:12]}" for name, digest in hashes.items() if digest]


def prose(finding: Finding) -> str:
    """Its message, for a view that sets the command apart."""
    return finding.message.removesuffix(f"{REPRODUCE}{finding.command}")


def search(result: Result) -> str:
    return f"Searched {result.budget or 0:,} inputs past the standard sweep, seed {result.seed}."


def probes(result: Result) -> str:
    names: dict[str, list[str]] = {}
    for probe in result.probes:
        names.setdefault(_VERDICTS.get(probe.verdict, probe.verdict), []).append(probe.name)
    text = "; ".join(f"{verdict} ({', '.join(each)})" for verdict, each in names.items())
    missed = (p for p in result.probes if p.name in LARGE and p.verdict in ("skipped", "refused"))
    return text + "." + "".join(f" {probe.name}: {probe.detail}" for probe in missed)


def parity(result: Result) -> str:
    found, dtype = result.parity, result.dtype
    assert found is not None
    other = found.against + " (modelled)" * (found.fidelity == "modelled")
    if found.inputs is None or found.equal is None:
        return f"No comparison with {other}: {found.status}. {found.reason}"
    if not (found.witness and found.against_y):
        return f"The same bits as {other} on all {found.inputs:,} inputs."
    ours, theirs, right = (
        decimal(dtype, y) for y in (found.witness.y, found.against_y, found.witness.expected)
    )
    differing = found.inputs - found.equal
    distance = (
        f"They are up to {found.max_distance:,.0f} {dtype} steps apart"
        if differing != found.unordered
        else "For one"
    )
    return (
        f"The same bits as {other} on {share(found.equal, found.inputs)} of "
        f"{found.inputs:,} inputs. "
        f"Of the other {differing:,}, {result.subject} is nearer the truth on "
        f"{found.subject_nearer:,} and {found.against} on {found.against_nearer:,}"
        + f"; on {found.unordered:,} only one gives NaN"
        * bool(found.unordered)
        + f". {distance}: {result.function}({point(dtype, found.witness)}) gives {ours} "
        f"against {theirs}, and should give {right}."
    )


def uncovered(tolerance: Tolerance) -> str:
    return f"No tolerance covers the faults at NaNs and infinities ({tolerance.uncovered:,})."


def within(result: Result) -> list[tuple[int, str]]:
    """Each bound with its ranges, unless they are those of the bound before."""
    name = "x + x2" if result.arity == 2 else "x"
    lines: dict[str, int] = {}
    for each in result.within:
        ends = ([_end(result, end) for end in (part.low, part.high)] for part in each.ranges)
        spans = ", ".join(low if low == high else f"{low} to {high}" for low, high in ends)
        lines.setdefault(f"{name} {spans}" if spans else "nowhere", each.ulp)
    return [(bound, text) for text, bound in lines.items()]


def _end(result: Result, end: str) -> str:
    """A sum of two inputs need not be a value of the dtype."""
    return f"{float.fromhex(end):.9g}" if result.arity == 2 else decimal(result.dtype, end)
