"""Measuring a suite for the gate, on fixed inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ulpwatch.engine.execution import executors, runner
from ulpwatch.engine.execution.settings import Settings
from ulpwatch.engine.gate import budgets, entries
from ulpwatch.engine.gate.budgets import Budget, Ranged
from ulpwatch.engine.gate.entries import MeasuredCase, Row
from ulpwatch.engine.gate.rules import STRICT, Allowances
from ulpwatch.engine.model.case import Case, Outcome
from ulpwatch.engine.model.result import Result
from ulpwatch.engine.model.tally import FAULTS
from ulpwatch.engine.storage import results, tables
from ulpwatch.kernels import gpu
from ulpwatch.reference import formats, sampling


@dataclass(frozen=True)
class Check:
    """A case, and what the suite demands of it."""

    case: Case
    budget: Budget = field(default_factory=Budget)
    within: Sequence[Ranged] = ()
    allow: tuple[str, ...] = ()
    slack: float = 0.0


@dataclass(frozen=True, eq=False)
class CheckResult:
    outcome: Outcome  # as it is stored: allowed faults count in its figures
    stored: Result
    measured: MeasuredCase
    allowances: Allowances = STRICT


def measure(
    checks: Sequence[Check], settings: Settings, progress: runner.Progress | None = None
) -> list[CheckResult]:
    """Run the checks. Allowed faults and ranged budgets get sweeps of their own, to be exact."""
    if not checks:
        return []
    plans = [[check.case, *_further(check)] for check in checks]

    every = [case for plan in plans for case in plan]
    with executors.local(settings.workers, settings.limits) as executor:
        done = iter(runner.run(every, executor, progress, settings.case_timeout))
    return [_checked(c, [next(done) for _ in plan]) for c, plan in zip(checks, plans, strict=True)]


def _further(check: Check) -> list[Case]:
    allowed = tuple(name for name in check.allow if name in FAULTS)
    bare = check.case._replace(allowed=allowed, diagnose=False, against=None)
    ranged = [bare._replace(range=str(each.range)) for each in check.within]
    return [bare, *ranged] if allowed else ranged


def _checked(check: Check, outcomes: list[Outcome]) -> CheckResult:
    whole, *ranged = outcomes[len(outcomes) - len(check.within) - 1 :]
    made = {outcome: results.result(outcome) for outcome in outcomes}
    stored = made[outcomes[0]]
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
        return CheckResult(outcomes[0], stored, found._replace(entry=bare))

    rows = {outcome: _rows(outcome) for outcome in outcomes}
    true, judged = rows[outcomes[0]], rows[whole]
    regions = [
        {**row, **{name: counted[name] for name in FAULTS}}
        for row, counted in zip(judged["regions"], true["regions"], strict=True)
    ]
    over = [
        change
        for budget, each in zip((check.budget, *check.within), (whole, *ranged), strict=True)
        for change in budgets.broken(budget, made[each], rows[each]["bins"])
    ]
    allowances = Allowances(check.allow, check.slack, _ulps(judged["bins"], check.case.fmt))
    found = entries.measured(stored, sampling.VERSION, regions, true["faults"])
    return CheckResult(outcomes[0], stored, found._replace(over=over), allowances)


def _rows(outcome: Outcome) -> dict[str, list[Any]]:
    frames = tables.of_cases([(outcome.case, outcome.bins)])
    return {name: frame.to_dict("records") for name, frame in frames.items()}


def _ulps(bins: Sequence[Row], fmt: formats.Format) -> dict[str, float]:
    """For each region, the ULP of the binade above its largest witness."""
    ulps: dict[str, float] = {}
    for row in bins:
        if row["measured"]:
            binade = math.frexp(max(abs(row["worst_expected"]), fmt.least_normal))[1]
            ulp = math.ldexp(1, binade + 1 - fmt.precision)
            ulps[row["region"]] = max(ulps.get(row["region"], 0), ulp)
    return ulps
