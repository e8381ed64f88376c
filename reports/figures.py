"""How figures are written, the same in the terminal and on the pages."""

import math
import shlex
from collections.abc import Iterable, Sequence
from typing import get_args

from ulpwatch.engine.execution.environment import flat as flat
from ulpwatch.engine.history.records import Cell, TrendPoint
from ulpwatch.engine.model.case import Key
from ulpwatch.engine.model.parts import REPRODUCE, FaultRange, Finding, Witness, show_call
from ulpwatch.engine.model.result import Result
from ulpwatch.engine.probing.probe_calls import LARGE
from ulpwatch.reference import formats
from ulpwatch.reference.formats import short_hex as short_hex
from ulpwatch.subjects.base import DECLARED
from ulpwatch.subjects.views import ViewOutcome

_VERDICTS = {"same": "same bits", "differs": "other bits", "skipped": "not possible"}


_BASES = {
    "every input": "Every input was tried.",
    "search": "It comes from the sweep and a search for worse inputs.",
    "sample": "It comes from the inputs that were judged.",
}
_FIDELITIES = {
    "exact": ", emulated with a GPU's bits",
    "modelled": ", modelled (an estimate)",
}


def number(value: float | None) -> str:
    """An error in ULP, to the 1e-4 that it is good for, or to four digits when large."""
    if value is None or math.isnan(value):
        return "-"
    short = f"{value:.4g}".replace("e+0", "e").replace("+", "")
    return f"{value:.4f}" if abs(value) < 100 else short


def small(value: float | None) -> str:
    """An absolute error."""
    return "-" if value is None or math.isnan(value) else f"{value:.3g}"


def maximum(result: Result | Cell, field: str = "max_ulp") -> str:
    """A maximum as text. That of a sample is marked as a lower bound."""
    value = getattr(result, field)
    text = small(value) if field == "max_abs" else number(value)
    return text if value is None or result.exhaustive else f"\N{GREATER-THAN OR EQUAL TO}{text}"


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
        found.setdefault(result.function, {}).setdefault(result.subject, {})[result.key.dtypes] = (
            number
        )
    return found


def dtypes(keys: Iterable[Key]) -> list[str]:
    """The columns of a table of these cases, from the narrowest dtype to the widest."""
    order = [None, *formats.FORMATS]
    ranked = sorted(keys, key=lambda key: (order.index(key.dtype), order.index(key.out_dtype)))
    return list(dict.fromkeys(key.dtypes for key in ranked))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(count: int, total: int) -> str:
    """A percentage that reads 100% only for all, and 0% only for none."""
    if 0 < count < total / 1e4:
        return "<0.01%"
    return f"{count * 10_000 // total / 100:g}%"


def revision(point: TrendPoint) -> str:
    """The name of a point of a trend: its commit, or else its run's time."""
    run = point.run
    time = f"{run[4:6]}-{run[6:8]} {run[9:11]}:{run[11:13]}:{run[13:15]}"
    return point.commit[:10] if point.commit else time


def decimal(dtype: str, value: str | float) -> str:
    return formats.lookup(dtype).show(float.fromhex(value) if isinstance(value, str) else value)


def point(dtype: str, witness: Witness) -> str:
    return formats.lookup(dtype).show_point(witness.point, ",")


def extent(result: Result, fault: FaultRange) -> str:
    """Where a fault occurs, such as `x = 3` or `x from 3 to 5`."""
    low, high = _end(result, fault.low), _end(result, fault.high)
    span = f"= {low} and {high}" if result.faults[fault.fault] == 2 else f"from {low} to {high}"
    return f"{result.in_form.location_name} {f'= {low}' if low == high else span}"


def where(result: Result) -> str:
    """The device, and how far an emulated figure can be trusted."""
    if result.device == "recorded":
        return "the device that recorded it"
    how = _FIDELITIES.get(result.fidelity or "", "")
    return f"{result.device} ({result.device_name}){how}" if result.fidelity else ""


def assumptions(result: Result) -> str:
    listed = "; ".join(f"{each.instruction} ({each.bound})" for each in result.approximations)
    return f"Modelled, not measured on a GPU. The model has to assume: {listed}."


def provenance(result: Result) -> list[str]:
    """What was swept, and how the subject was built."""
    swept = result.model_dump(include={"sweep", "range", "budget", "seed", *DECLARED})
    swept |= {"subject": result.named_subject, "budget": result.budget and f"{result.budget:,}"}
    facts = [f"{name} {value}" for name, value in swept.items() if value is not None] + result.flags
    facts += [f"{name} {version[:40]}" for name, version in result.versions.items()]
    files = ("source", "includes", "function", "inputs")
    hashes = {name: getattr(result, f"{name}_sha256") for name in files}
    return facts + [f"{name} sha256 {digest[:12]}" for name, digest in hashes.items() if digest]


def prose(finding: Finding) -> str:
    """A finding's message without its command, for a view that shows that apart."""
    return finding.message.removesuffix(f"{REPRODUCE}{finding.command}")


def search(result: Result) -> str:
    return f"Searched {result.budget or 0:,} inputs past the standard sweep, seed {result.seed}."


def probes(result: Result) -> str:
    names: dict[str, list[str]] = {}
    for probe in (
        each for each in result.probes if each.verdict != "skipped" or each.name in LARGE
    ):
        names.setdefault(_VERDICTS.get(probe.verdict, probe.verdict), []).append(probe.name)
    text = "; ".join(f"{verdict} ({', '.join(each)})" for verdict, each in names.items())
    missed = (p for p in result.probes if p.name in LARGE and p.verdict in ("skipped", "refused"))
    return text + "." + "".join(f" {probe.name}: {probe.detail}" for probe in missed)


def parity(result: Result) -> str:
    found, dtype = result.parity, result.dtype
    assert found is not None
    other = f"{found.against} (modelled)" if found.fidelity == "modelled" else found.against
    if found.inputs is None or found.equal is None:
        return f"No comparison with {other}: {found.status}. {found.reason}"
    if not (found.witness and found.against_y):
        return f"The same bits as {other} on all {found.inputs:,} inputs."
    ours, theirs, right = (
        decimal(result.out.name, y)
        for y in (found.witness.y, found.against_y, found.witness.expected)
    )
    differing = found.inputs - found.equal
    apart = f"They are up to {found.max_distance:,.0f} {result.out.name} steps apart"
    distance = "For one" if differing == found.unordered else apart
    nans = f"; on {found.unordered:,} only one gives NaN" if found.unordered else ""
    return (
        f"The same bits as {other} on {share(found.equal, found.inputs)} of {found.inputs:,} "
        f"inputs. Of the other {differing:,}, {result.subject} is nearer the truth on "
        f"{found.subject_nearer:,} and {found.against} on {found.against_nearer:,}{nans}. "
        f"{distance}: {show_call(result.function, point(dtype, found.witness))} gives {ours} "
        f"against {theirs}, and should give {right}."
    )


def basis(result: Result) -> str:
    """What a tolerance rests on, and what it does not cover."""
    found = result.tolerance
    assert found is not None
    words = [_BASES[found.basis]]
    if found.margin > 1:
        why = ", as outputs vary with the layout" if found.basis == "every input" else ""
        words.append(f"It allows {found.margin:g} times what was seen, and 1 ULP more{why}.")
    if result.in_form.factors and not result.range and found.rtol + found.atol > 0.125:
        words.append("Extreme operands make it wide. For a test, try --range=-16:16.")
    if found.uncovered:
        words.append(
            f"No tolerance covers the faults at NaNs and infinities ({found.uncovered:,})."
        )
    return " ".join(words + ["A GPU may need more."] * (result.fidelity == "modelled"))


def calling(result: Result) -> list[str]:
    """What was assumed in calling the subject."""
    facts = result.inferred.items()
    flags = {n: f"--{n} {shlex.quote(v)}" for n, v in facts if n in DECLARED and v != "any"}
    others = (f"{name} {value}" for name, value in facts if name not in flags)
    as_flags = " ".join(flags[name] for name in DECLARED if name in flags)
    inferred = "; ".join(filter(None, (as_flags, *others)))
    said = {"Inferred by a trial": inferred, "Held constant": ", ".join(result.held_constant)}
    for outcome in get_args(ViewOutcome)[1:]:
        views = (label for label, found in result.views.items() if found == outcome)
        said[f"Not probed on these views ({outcome})"] = "; ".join(views)
    return [f"{what}: {listed}." for what, listed in said.items() if listed]


def within(result: Result) -> list[tuple[int, str]]:
    """Each bound with its ranges, unless they are those of the bound before."""
    name = result.in_form.location_name
    lines: dict[str, int] = {}
    tried = result.exhaustive or (result.tolerance and result.tolerance.basis == "every input")
    for each in result.within if tried else ():
        ends = ([_end(result, end) for end in (part.low, part.high)] for part in each.ranges)
        spans = ", ".join(low if low == high else f"{low} to {high}" for low, high in ends)
        lines.setdefault(f"{name} {spans}" if spans else "nowhere", each.ulp)
    return [(bound, text) for text, bound in lines.items()]


def _end(result: Result, end: str) -> str:
    return result.in_form.show_location(result.fmt, float.fromhex(end))
