"""The one model of a verdict, shared by the gate, `compare`, the REST API and the pages."""

from typing import Literal, Self

from pydantic import BaseModel, Field, computed_field

from ulpwatch.engine.model.case import Key
from ulpwatch.kernels.fidelity import Fidelity

Direction = Literal["worse", "noted", "better"]
CaseStatus = Literal["unjudged", "worse", "better", "new", "same", "skipped"]
GateStatus = Literal["pass", "fail", "error"]


def place(device: str, fidelity: Fidelity | None) -> str:
    return f"{device}, modelled" if fidelity == "modelled" else device


class Change(BaseModel):
    direction: Direction = Field(description="`noted` is reported and not gated")
    what: str = Field(
        description=(
            "A figure, a fault class, a budget, `finding`, `approximation`, `launch`, `view`, "
            "`saturated`, `stray`, `probed` "
            "or `probe_ulp`"
        )
    )
    where: str = Field(default="", description="A region, a probe, a view, or a budget's range")
    before: float | str | None = None
    after: float | str | None = None
    witness: str | None = Field(default=None, description="An input, as `explain` takes it")
    command: str | None = None
    remark: str | None = None
    budget: str | None = Field(default=None, description="The figure or fault that broke a budget")
    finding: str | None = Field(default=None, description="The kind of finding that changed")


class CaseVerdict(BaseModel):
    subject: str
    function: str
    dtype: str
    out_dtype: str | None = None
    device: str = ""
    fidelity: Fidelity | None = None
    status: CaseStatus
    reason: str | None = None
    covered: str | None = Field(default=None, description="What the verdict rests on")
    needs_update: bool = Field(default=False, description="A new baseline would let it be compared")
    changes: list[Change] = Field(default=[], description="The worse ones first")
    environment: list[str] = Field(default=[], description="What differs from the baseline's")

    @classmethod
    def of(cls, key: Key, status: CaseStatus, reason: str | None, stale: bool = False) -> Self:
        return cls(**key._asdict(), status=status, reason=reason, needs_update=stale)

    @property
    def key(self) -> Key:
        return Key(self.subject, self.function, self.dtype, self.out_dtype)

    @property
    def name(self) -> str:
        return str(self.key)

    @property
    def place(self) -> str:
        return place(self.device, self.fidelity)


class Verdict(BaseModel):
    baseline: str = Field(description="A file, or a run's id")
    of_runs: bool = Field(default=False, description="The baseline is a stored run")
    run: str | None = None
    problem: str | None = Field(default=None, description="Why no case could be judged")
    cases: list[CaseVerdict] = []
    environment: list[str] = Field(default=[], description="How the two runs' machines differ")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> GateStatus:
        """A case that could not be judged outranks one that got worse."""
        statuses = {case.status for case in self.cases} - {"skipped"}
        if self.problem or "unjudged" in statuses or not statuses:
            return "error"
        return "fail" if "worse" in statuses else "pass"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 1, "error": 2}[self.status]
