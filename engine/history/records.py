"""What the index keeps, and gives back."""

from typing import Literal, Self

from pydantic import BaseModel

from ulpwatch.engine.gate import verdict
from ulpwatch.engine.gate.verdict import Change
from ulpwatch.engine.model.case import Key
from ulpwatch.engine.model.parts import Severity, Status
from ulpwatch.engine.model.result import Result, RunHead
from ulpwatch.kernels.fidelity import Fidelity

Move = Literal["first", "same", "better", "worse"]


class Cell(BaseModel):
    """A result at a glance."""

    status: Status
    max_ulp: float | None
    exhaustive: bool
    misrounded: int | None
    faults: int
    fidelity: Fidelity | None
    severity: Severity | None  # of its gravest finding
    versions: dict[str, str]

    @classmethod
    def of(cls, result: Result) -> Self:
        shared = {name: getattr(result, name) for name in cls.model_fields if hasattr(result, name)}
        gravest = next((finding.severity for finding in result.findings), None)
        return cls.model_validate(
            shared | {"faults": sum(result.faults.values()), "severity": gravest}
        )


class TrendPoint(BaseModel):
    """One case of one run, and how it stands to the one before it in its series."""

    series: str
    run: str
    number: int  # among the run's results
    commit: str | None
    cell: Cell
    digest: str  # of its figures by region
    move: Move
    previous: str | None  # a run
    changes: list[Change]  # the leading ones


class Series(BaseModel):
    """The runs in which a case had the same inputs, device and branch."""

    id: str
    subject: str
    function: str
    dtype: str
    out_dtype: str | None
    device: str
    sweep: str
    branch: str
    repository: str
    runs: int
    last: TrendPoint
    first_bad: TrendPoint | None  # the earliest regression that the last run still has

    @property
    def key(self) -> Key:
        return Key(self.subject, self.function, self.dtype, self.out_dtype)

    @property
    def place(self) -> str:
        return verdict.place(self.device, self.last.cell.fidelity)


class Listing(BaseModel):
    id: str
    head: RunHead | None
    damage: str | None
    verdict: str  # the gate's, or else the gravest move of its cases
    severity: Severity | None
