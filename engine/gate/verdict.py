"""The one model of a verdict, shared by the gate, `compare`, the REST API and the pages."""

from typing import Literal

from pydantic import BaseModel, Field, computed_field

from ulpwatch.subjects.base import Fidelity

Direction = Literal["worse", "noted", "better"]
CaseStatus = Literal["unjudged", "worse", "better", "new", "same", "skipped"]
Status = Literal["pass", "fail", "error"]


class Change(BaseModel):
    direction: Direction = Field(description="`noted` is reported and not gated")
    what: str = Field(description="A figure, a fault class, `finding`, `approximation` or a budget")
    where: str = Field(default="", description="A region, or a budget's range")
    before: float | str | None = None
    after: float | str | None = None
    witness: str | None = Field(default=None, description="An input, as `explain` takes it")
    command: str | None = None
    remark: str | None = None


class CaseVerdict(BaseModel):
    subject: str
    function: str
    dtype: str
    device: str = ""
    fidelity: Fidelity | None = None
    status: CaseStatus
    reason: str | None = None
    changes: list[Change] = Field(default=[], description="The worse ones first")
    environment: list[str] = Field(default=[], description="What differs from the baseline's")

    @property
    def name(self) -> str:
        return f"{self.subject} {self.function} {self.dtype}"

    @property
    def place(self) -> str:
        return self.device + ", modelled" * (self.fidelity == "modelled")


class Verdict(BaseModel):
    baseline: str = Field(description="A file, or a run's id")
    run: str | None = None
    problem: str | None = Field(default=None, description="Why no case could be judged")
    cases: list[CaseVerdict] = []
    environment: list[str] = Field(default=[], description="How the two runs' machines differ")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        """A case that could not be judged outranks one that got worse."""
        statuses = {case.status for case in self.cases} - {"skipped"}
        if self.problem or "unjudged" in statuses or not statuses:
            return "error"
        return "fail" if "worse" in statuses else "pass"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 1, "error": 2}[self.status]
