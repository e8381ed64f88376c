"""What the gate keeps of one case on one device."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from ulpwatch.engine.gate.verdict import Change
from ulpwatch.engine.model.case import Key
from ulpwatch.engine.model.parts import Severity
from ulpwatch.engine.model.ranges import SWEEPS, parse_range
from ulpwatch.engine.model.result import Result
from ulpwatch.engine.model.tally import FAULTS
from ulpwatch.engine.probing.probe_calls import LARGE
from ulpwatch.engine.storage.store import Run
from ulpwatch.kernels.fidelity import Fidelity
from ulpwatch.reference.formats import short_hex
from ulpwatch.reference.forms import Form
from ulpwatch.subjects.base import DECLARED
from ulpwatch.subjects.views import ViewOutcome

Row = Mapping[str, Any]
Figure = Annotated[float, Field(ge=0, allow_inf_nan=False)] | None
FIGURES = ("max_ulp", "mean_ulp", "max_scaled_ulp", "max_abs")
DIGITS = 7
HASH = 12  # digits of a file's hash


class Region(NamedTuple):
    inputs: int
    misrounded: int
    max_ulp: Figure
    mean_ulp: Figure
    max_scaled_ulp: Figure
    max_abs: Figure
    worst: str | None  # X, X,X2 or X,X2,X3
    faults: dict[str, int]  # and how many of the `missed_special` outputs are `saturated`


class ProbeFigures(NamedTuple):
    compared: int
    mean_ulp: Figure
    stray: int


class Entry(BaseModel):
    """A case's figures by region. One with no `fidelity` says that it is unsupported there."""

    model_config = ConfigDict(extra="forbid")

    subject: str
    function: str
    dtype: str
    out_dtype: str | None = None
    device: str
    fidelity: Fidelity | None = None
    sweep: str = ""  # all that decides the inputs
    method: int = 1  # the version of our own way of measuring
    environment: dict[str, str] = {}
    code: str | None = (
        None  # a hash of all that the figures depend on, where they need no new sweep
    )
    inferred: dict[str, str] = {}
    views: dict[str, ViewOutcome] = {}
    approximations: list[str] = []
    findings: dict[str, Severity] = {}
    probes: dict[str, ProbeFigures] = {}
    replay: list[str] = []  # the worst inputs that a search found
    regions: dict[str, Region] = {}

    @property
    def key(self) -> Key:
        return Key(self.subject, self.function, self.dtype, self.out_dtype)

    @property
    def place(self) -> str:
        """The kind of device, such as `cpu`, without its name."""
        return self.device.partition(" ")[0]

    @property
    def sweep_kind(self) -> str:
        """The first word of `sweep`: `standard`, `search`, `every`, `inputs` or `recorded`."""
        return self.sweep.partition(" ")[0]


class MeasuredCase(NamedTuple):
    """A case that was just run or loaded, with the witnesses that a baseline leaves out."""

    result: Result
    entry: Entry
    regions: dict[str, Row]
    faults: dict[tuple[str, str], Row]
    over: Sequence[Change] = ()  # the budgets that it breaks


def device_of(result: Result) -> str:
    """The device's name in a baseline. It has no card number, as that differs between machines."""
    kind = (result.device or "").partition(":")[0]
    emulated = ", emulated" if result.fidelity in ("exact", "modelled") else ""
    return f"{kind} ({result.device_name}{emulated})" if result.device_name else kind


def measured(
    result: Result, environment: Row, regions: Iterable[Row], faults: Iterable[Row] = ()
) -> MeasuredCase:
    """A result and its rows as the gate sees them. `environment` is that of its run."""
    rows = {row["region"]: row for row in regions}
    entry = Entry(
        **result.model_dump(include={*Key._fields, "fidelity", "views"}),
        device=device_of(result),
        sweep=_sweep(result, environment.get("standard_sweep_version")),
        method=environment.get("method_version", 1),
        inferred=dict(sorted(result.inferred.items())),
        probes={
            p.name: ProbeFigures(p.compared, p.mean_ulp and _cut(p.mean_ulp), p.stray)
            for p in result.probes
            if (p.compared or p.stray) and p.name not in LARGE
        },
        environment=_environment(result),
        approximations=sorted(each.instruction for each in result.approximations),
        findings={f.kind: f.severity for f in sorted(result.findings, key=lambda f: f.kind)},
        regions={name: _region(row, result.in_form) for name, row in rows.items()},
    )
    return MeasuredCase(result, entry, rows, {(row["region"], row["fault"]): row for row in faults})


def of_run(run: Run, witnesses: bool = True) -> Iterator[MeasuredCase]:
    regions, faults = by_case(run.rows("regions")), by_case(run.rows("faults") if witnesses else [])

    for result in run.results:
        key = result.key
        yield measured(result, run.document.environment, regions.get(key, ()), faults.get(key, ()))


def by_case(rows: Iterable[Row]) -> dict[Key, list[Row]]:
    groups: dict[Key, list[Row]] = {}
    for row in rows:
        groups.setdefault(Key.of(row), []).append(row)
    return groups


def _sweep(result: Result, version: Any) -> str:
    sampled = result.sweep in ("standard", "search")
    parts = [f"{result.sweep} v{version}" if sampled else result.sweep]
    if result.exhaustive and result.sweep in SWEEPS:
        parts = ["every input"]
    if interval := parse_range(result.range):
        parts.append("in {!r}:{!r}".format(*interval))
    if result.inputs_sha256:
        parts.append(f"with inputs {result.inputs_sha256[:HASH]}")
    return " ".join(parts)


def _environment(result: Result) -> dict[str, str]:
    facts = {
        **result.versions,
        "flags": " ".join(result.flags),
        **{name: str(getattr(result, name) or "") for name in DECLARED},
        "subject": result.named_subject,
        "source": (result.source_sha256 or "")[:HASH],
        "included source": (result.includes_sha256 or "")[:HASH],
        "function's source": (result.function_sha256 or "")[:HASH],
    }
    return {name: facts[name] or "" for name in sorted(facts) if facts[name]}


def _region(row: Row, form: Form) -> Region:
    faults = {name: int(row[name]) for name in (*FAULTS, "saturated") if row.get(name)}
    counts = int(row["inputs"]), int(row["misrounded"])
    if not row["measured"]:
        return Region(*counts, None, None, None, None, None, faults)
    ulp, mean, scaled, absolute = (_cut(row[name]) for name in FIGURES)
    worst = ",".join(map(short_hex, point_of(row, form, "worst_")))
    return Region(*counts, ulp, mean, scaled, absolute, worst, faults)


def _cut(figure: float) -> float:
    return min(float(f"{figure:.{DIGITS}g}"), 1.797e308)


def point_of(row: Row, form: Form, prefix: str = "") -> list[float]:
    """The inputs in a row of a stored table, where a NaN may have become a null."""
    return [math.nan if (x := row[prefix + name]) is None else x for name in form.arguments]
