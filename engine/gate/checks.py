"""Measuring a suite for the gate, on fixed inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ulpwatch.engine import pool, results, runner, sampling
from ulpwatch.engine.cases import Case, Outcome
from ulpwatch.engine.gate import budgets, entries
from ulpwatch.engine.gate.budgets import Budget, Ranged
from ulpwatch.engine.gate.entries import Key, Measured, Row
from ulpwatch.engine.gate.rules import Terms
from ulpwatch.engine.gate.verdict import Change
from ulpwatch.engine.models import Result
from ulpwatch.engine.settings import Settings
from ulpwatch.engine.tally import FAULTS
from ulpwatch.kernels import gpu
from ulpwatch.reference import formats


@dataclass(frozen=True)
class Check:
    """A case, and what the suite demands of it."""

    case: Case
    budget: Budget = field(default_factory=Budget)
    within: Sequence[Ranged] = ()
    allow: tuple[str, ...] = ()
    slack: float = 0.0

    @property
    def key(self) -> Key:
        return self.case.spec.typed, self.case.function.name, self.case.fmt.name


class Checked(NamedTuple):
    outcome: Outcome  # as it is stored: allowed faults count in its figures
    stored: Result
    measured: Measured
    terms: Terms
    over: list[Change]


def measure(
    checks: Sequence[Check], settings: Settings, progress: runner.Progress | None = None
) -> list[Checked]:
    """Allowed faults and ranged budgets each take a sweep of their own, so that both are exact."""
    if not checks:
        return []
    plans = [[check.case, *_further(check)] for check in checks]
    sources = results.sources([check.case for check in checks])
    every = [case for plan in plans for case in plan]
    with pool.local(settings.workers, settings.limits) as crew:
        done = iter(runner.run(every, crew, progress, settings.case_timeout))
    return [
        _checked(check, [next(done) for _ in plan], made_from)
        for check, plan, made_from in zip(checks, plans, sources, strict=True)
    ]


def _further(check: Check) -> list[Case]:
    excused = tuple(name for name in check.allow if name in FAULTS)
    bare = check.case._replace(excused=excused, diagnose=False, against=None)
    return [bare] * bool(excused) + [bare._replace(range=str(each.range)) for each in check.within]


def _checked(check: Check, outcomes: list[Outcome], made_from: dict[str, Any]) -> Checked:
    whole, *ranged = outcomes[len(outcomes) - len(check.within) - 1 :]
    made = {id(outcome): results.result(outcome, made_from) for outcome in outcomes}
    stored = made[id(outcomes[0])]
    failed = next((each for each in made.values() if each.status != "ok"), None)
    if failed:
        if failed is not stored:
            cause = f"In a sweep for its budgets: {failed.reason}"
            failed = stored.model_copy(update={"status": "error", "reason": cause})
        found = entries.measured(failed, sampling.VERSION, ())
        place = (check.case.spec.device or ("cuda" if gpu.count() else "cpu")).partition(":")[0]
        bare = entries.Entry(
            **found.entry.model_dump(include={"subject", "function", "dtype"}), device=place
        )
        return Checked(outcomes[0], stored, found._replace(entry=bare), Terms(), [])

    tables = {id(outcome): _rows(outcome) for outcome in outcomes}
    true, judged = tables[id(outcomes[0])], tables[id(whole)]
    regions = [
        {**row, **{name: counted[name] for name in FAULTS}}
        for row, counted in zip(judged["regions"], true["regions"], strict=True)
    ]
    over = [
        change
        for budget, each in zip((check.budget, *check.within), (whole, *ranged), strict=True)
        for change in budgets.broken(budget, made[id(each)], tables[id(each)]["bins"])
    ]
    terms = Terms(check.allow, check.slack, _ulps(judged["bins"], check.case.fmt))
    found = entries.measured(stored, sampling.VERSION, regions, true["faults"])
    return Checked(outcomes[0], stored, found, terms, over)


def _rows(outcome: Outcome) -> dict[str, list[Any]]:
    return {name: table.to_dict("records") for name, table in results.tables([outcome]).items()}


def _ulps(bins: Sequence[Row], fmt: formats.Format) -> dict[str, float]:
    """For each region, the ULP of the binade above its largest witness."""
    ulps: dict[str, float] = {}
    for row in bins:
        if row["measured"]:
            binade = math.frexp(max(abs(row["worst_expected"]), fmt.least_normal))[1]
            ulp = math.ldexp(1, binade + 1 - fmt.precision)
            ulps[row["region"]] = max(ulps.get(row["region"], 0), ulp)
    return ulps
