"""Budgets: limits that a case must keep, whatever its baseline says."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from ulpwatch.engine.gate import entries
from ulpwatch.engine.gate.entries import Row
from ulpwatch.engine.gate.verdict import Change
from ulpwatch.engine.model.parts import PROBED
from ulpwatch.engine.model.ranges import parse_range
from ulpwatch.engine.model.result import Result
from ulpwatch.engine.model.tally import FAULTS, UNMEASURED
from ulpwatch.reference.errors import UsageError, unknown

Limit = Annotated[float, Field(ge=0, allow_inf_nan=False)]
LIMITS = ("max_ulp", "max_scaled_ulp", "max_abs")


def _allowable(name: str) -> str:
    if name.strip().lower() not in (*FAULTS, *PROBED):
        raise unknown("fault class", name, (*FAULTS, *PROBED))
    return name.strip().lower()


Allowed = Annotated[str, AfterValidator(_allowable)]


class Budget(BaseModel):
    model_config = ConfigDict(extra="forbid")

    max_ulp: Limit | None = None
    max_scaled_ulp: Limit | None = None
    max_abs: Limit | None = None

    @property
    def limits(self) -> dict[str, float]:
        return {name: limit for name in LIMITS if (limit := getattr(self, name)) is not None}


class Ranged(Budget):
    range: str | tuple[float, float]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if isinstance(self.range, tuple):
            self.range = "{!r}:{!r}".format(*self.range)
        parse_range(self.range)
        if not self.limits:
            raise UsageError(f"The range {self.range} needs one of {', '.join(LIMITS)}.")
        return self


def broken(
    budget: Budget, result: Result, regions: Sequence[Row], *options: str
) -> Iterator[Change]:
    """Each limit that a result passes. `options` are for the command that shows the witness."""
    if not budget.limits:
        return

    def change(what: str, limit: float, after: float | str, inputs: Sequence[float] = ()) -> Change:
        return Change(
            direction="worse",
            what=f"{what} budget",
            budget=what,
            where=result.range or "",
            before=limit,
            after=after,
            witness=result.fmt.show_point(inputs, ",") or None,
            command=result.command(inputs, *options) if inputs else None,
        )

    for fault in result.fault_ranges:
        if fault.fault in (*UNMEASURED, "zero_sign"):  # no figure shows these
            yield change(fault.fault, 0.0, float(result.faults[fault.fault]), fault.witness.point)

    for name, limit in budget.limits.items():
        if (getattr(result, name) or 0) > limit:
            worst = max((row for row in regions if row["measured"]), key=lambda row: row[name])
            yield change(
                name,
                limit,
                getattr(result, name),
                entries.point_of(worst, result.in_form, "worst_"),
            )
        elif result.fidelity == "modelled":
            yield change(name, limit, "modelled").model_copy(
                update={"remark": "The emulator's estimate cannot vouch for a GPU. Gate it on one."}
            )
