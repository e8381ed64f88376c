"""A case, and its outcome as the workers' answers come in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ulpwatch.engine.model import tally
from ulpwatch.engine.model.parts import NO_PARITY, Basis, Finding, Parity, Probe, Status
from ulpwatch.engine.model.ranges import Axis, Bounds, checked_axis, parse_range
from ulpwatch.engine.model.tally import PartialTally, Tally
from ulpwatch.reference import regions
from ulpwatch.reference.errors import SubjectError, UnconfirmedError, UnsupportedError, UsageError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function, Point
from ulpwatch.subjects.base import RuntimeInfo, Spec

FAILURES = (SubjectError, UnsupportedError, UsageError)  # the last from a user's function


class Key(NamedTuple):
    """What tells a case from the others of a run, or of a baseline."""

    subject: str
    function: str
    dtype: str
    out_dtype: str | None = None  # where it is not `dtype`

    def __str__(self) -> str:
        return f"{self.subject} {self.function} {self.dtypes}"

    @property
    def dtypes(self) -> str:
        return f"{self.dtype} to {self.out_dtype}" if self.out_dtype else self.dtype

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Key":
        """The key in a stored row. An old one has no `out_dtype`, and pandas gives NaN for none."""
        out = row.get("out_dtype")
        return cls(
            row["subject"], row["function"], row["dtype"], out if isinstance(out, str) else None
        )


class Case(NamedTuple):
    spec: Spec
    function: Function
    fmt: Format
    sweep: str = "standard"
    range: str | None = None
    inputs: Path | None = None
    inputs_sha256: str | None = None
    against: Spec | None = None
    budget: int = 0  # of a search
    seed: int = 0
    probe_large: bool = False
    probe: bool = True
    diagnose: bool = True
    advise: bool = True  # try further inputs, for a tolerance that holds beyond the sweep
    replay: tuple[Point, ...] = ()  # inputs to judge beside the sweep's
    allowed: tuple[str, ...] = ()  # fault classes whose outputs count as right, and probes' kinds

    def __str__(self) -> str:
        return str(self.key)

    def bare(self) -> "Case":
        """The sweep alone."""
        return self._replace(probe=False, diagnose=False, advise=False)

    @property
    def key(self) -> Key:
        out = self.function.out
        return Key(self.spec.label, self.function.name, self.fmt.name, out.name if out else None)

    @property
    def out(self) -> Format:
        return self.function.output(self.fmt)

    @property
    def content(self) -> list[str | None]:
        """The hashes of all the user's files that it is made from."""
        specs = filter(None, (self.spec, self.against))
        hashes = [each for spec in specs for each in (spec.source_sha256, spec.includes_sha256)]
        return [*hashes, self.function.sha256, self.inputs_sha256]

    @property
    def axis(self) -> Axis:
        return checked_axis(self.function, self.fmt, "standard", parse_range(self.range))


@dataclass
class SubjectStatus:
    """Whether a subject has run so far, and on what."""

    status: Status = "ok"
    reason: str | None = None
    runtime: RuntimeInfo | None = None
    needs_declaration: bool = False

    def ran_on(self, runtime: RuntimeInfo) -> None:
        """Fail it if another worker's differed: figures from unlike devices are never added up.

        What the calls themselves showed may differ, and is kept from all.
        """
        before = self.runtime or runtime
        a, b = (replace(each, notes=(), stray=None) for each in (before, runtime))
        if a.fidelity != "native" or b.fidelity != "native":
            a, b = a.emulating(b.approximations), b.emulating(a.approximations)
        if a != b:
            self.fail(SubjectError("Its workers differ in their device or their versions."))
        self.runtime = replace(b, notes=runtime.notes, stray=before.stray or runtime.stray)

    def fail(self, error: Exception) -> None:
        if self.status == "ok":
            self.status = "unsupported" if isinstance(error, UnsupportedError) else "error"
            self.reason, self.needs_declaration = str(error), isinstance(error, UnconfirmedError)


class Mismatch(NamedTuple):
    """The clearest of the outputs that differed in a probe, and where the others lie."""

    point: Point = ()
    y: float = math.nan
    usual: float = math.nan  # the output for the same input in the base call
    low: float = math.nan  # the least and greatest location that differed
    high: float = math.nan
    size: float = -1.0  # of the difference, as a share of the output or of 1
    always_unwritten: bool = False  # the base call too leaves outputs unwritten
    faulted: bool = False  # the call ended in a fault on the GPU, or one that it would have there
    elements: int = 0  # in the call


ProbeResults = dict[Probe, Mismatch]


@dataclass(eq=False)
class Outcome:
    """All that was learnt of a case. Its figures count only while `subject.status` is `ok`."""

    case: Case
    bins: Tally = field(init=False)
    further: Tally = field(init=False)  # of outputs beside the sweep's, from probes and for advice
    subject: SubjectStatus = field(default_factory=SubjectStatus)
    against: SubjectStatus = field(default_factory=SubjectStatus)
    exhaustive: bool = False
    basis: Basis = "sample"  # what the two tallies together rest on
    extent: Bounds = (0.0, 0.0)  # the least and greatest location swept
    notes: tuple[str, ...] = ()
    parity: Parity = NO_PARITY
    probes: ProbeResults = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.bins, self.further = (
            tally.empty(len(regions.layout(self.case.fmt))) for _ in range(2)
        )

    @property
    def seen(self) -> Tally:
        """Every output that was judged. Budgets and advice go by this."""
        return tally.combine(np.stack([self.bins, self.further]))

    @property
    def consistent(self) -> bool:
        """Whether no probe got other bits for the same input here."""
        return not any(p.differing for p in self.probes if p.name != "portability")

    def add_further(self, part: PartialTally) -> None:
        tally.absorb(self.further, part, self.case.function, None)
