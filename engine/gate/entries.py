"""What the gate keeps of one case on one device."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from ulpwatch.engine import sweeps
from ulpwatch.engine.diagnosis.found import Severity
from ulpwatch.engine.models import Result
from ulpwatch.engine.store import Run
from ulpwatch.engine.tally import FAULTS
from ulpwatch.reference.formats import short_hex
from ulpwatch.subjects.base import Fidelity

Row = Mapping[str, Any]
Figure = Annotated[float, Field(ge=0, allow_inf_nan=False)] | None
Key = tuple[str, str, str]
FIGURES = ("max_ulp", "mean_ulp", "max_scaled_ulp", "max_abs")
DIGITS = 7


class Region(NamedTuple):
    inputs: int
    misrounded: int
    max_ulp: Figure
    mean_ulp: Figure
    max_scaled_ulp: Figure
    max_abs: Figure
    worst: str | None  # X, or X,X2
    faults: dict[str, int]


class Entry(BaseModel):
    """Without a `fidelity` it records that the case is unsupported on this kind of device."""

    model_config = ConfigDict(extra="forbid")

    subject: str
    function: str
    dtype: str
    device: str
    fidelity: Fidelity | None = None
    sweep: str = ""  # all that decides the inputs
    environment: dict[str, str] = {}
    approximations: list[str] = []
    findings: dict[str, Severity] = {}
    replay: list[str] = []  # the worst inputs that a search found
    regions: dict[str, Region] = {}

    @property
    def key(self) -> Key:
        return self.subject, self.function, self.dtype

    @property
    def place(self) -> str:
        return self.device.partition(" ")[0]


class Measured(NamedTuple):
    """A case that was just run or loaded, with the witnesses that a baseline leaves out."""

    result: Result
    entry: Entry
    regions: dict[str, Row]
    faults: dict[tuple[str, str], Row]


def key_of(result: Result) -> Key:
    return result.subject, result.function, result.dtype


def device_of(result: Result) -> str:
    """Without a card's number, which differs from machine to machine."""
    kind = (result.device or "").partition(":")[0]
    emulated = ", emulated" * (result.fidelity in ("exact", "modelled"))
    return f"{kind} ({result.device_name}{emulated})" if result.device_name else kind


def measured(
    result: Result, version: Any, regions: Iterable[Row], faults: Iterable[Row] = ()
) -> Measured:
    """`version` is that of the standard sweep."""
    rows = {row["region"]: row for row in regions}
    entry = Entry(
        subject=result.subject,
        function=result.function,
        dtype=result.dtype,
        device=device_of(result),
        fidelity=result.fidelity,
        sweep=_sweep(result, version),
        environment=_environment(result),
        approximations=sorted(each.instruction for each in result.approximations),
        findings={
            each.kind: each.severity for each in sorted(result.findings, key=lambda f: f.kind)
        },
    )
    entry.regions = {name: _region(row) for name, row in rows.items()}
    return Measured(result, entry, rows, {(row["region"], row["fault"]): row for row in faults})


def of_run(run: Run, witnesses: bool = True) -> Iterator[Measured]:
    regions, faults = (
        by_case(run.rows(t) if wanted else [])
        for t, wanted in (("regions", True), ("faults", witnesses))
    )
    version = run.document.environment.get("standard_sweep_version")
    for result in run.results:
        key = key_of(result)
        yield measured(result, version, regions.get(key, ()), faults.get(key, ()))


def by_case(rows: Iterable[Row]) -> dict[Key, list[Row]]:
    groups: dict[Key, list[Row]] = {}
    for row in rows:
        groups.setdefault((row["subject"], row["function"], row["dtype"]), []).append(row)
    return groups


def _sweep(result: Result, version: Any) -> str:
    parts = [
        f"{result.sweep} v{version}" if result.sweep in ("standard", "search") else result.sweep
    ]
    if result.exhaustive and result.sweep in sweeps.SWEEPS:
        parts = ["every input"]
    if interval := sweeps.parse_range(result.range):
        parts.append("in {!r}:{!r}".format(*interval))
    if result.inputs_sha256:
        parts.append(f"with inputs {result.inputs_sha256[:12]}")
    return " ".join(parts)


def _environment(result: Result) -> dict[str, str]:
    facts = {
        **result.versions,
        "flags": " ".join(result.flags),
        "signature": result.signature,
        "source": (result.source_sha256 or "")[:12],
        "included source": (result.includes_sha256 or "")[:12],
        "function's source": (result.function_sha256 or "")[:12],
    }
    return {name: facts[name] or "" for name in sorted(facts) if facts[name]}


def _region(row: Row) -> Region:
    faults = {name: int(row[name]) for name in FAULTS if row[name]}
    counts = int(row["inputs"]), int(row["misrounded"])
    if not row["measured"]:
        return Region(*counts, None, None, None, None, None, faults)
    ulp, mean, scaled, absolute = (
        min(float(f"{row[name]:.{DIGITS}g}"), 1.797e308) for name in FIGURES
    )
    return Region(
        *counts,
        ulp,
        mean,
        scaled,
        absolute,
        ",".join(map(short_hex, inputs(row, "worst_"))),
        faults,
    )


def inputs(row: Row, prefix: str = "") -> list[float]:
    """A table's missing x2 is null or NaN."""
    x, x2 = (math.nan if row[prefix + name] is None else row[prefix + name] for name in ("x", "x2"))
    return [x] if math.isnan(x2) else [x, x2]
