"""Measuring a suite for the gate, on fixed inputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from ulpwatch.engine.execution import environment, executors, runner
from ulpwatch.engine.execution.settings import Settings
from ulpwatch.engine.gate import budgets, entries
from ulpwatch.engine.gate.budgets import Budget, Ranged
from ulpwatch.engine.gate.entries import MeasuredCase, Row
from ulpwatch.engine.gate.rules import STRICT, Allowances
from ulpwatch.engine.gate.verdict import Change
from ulpwatch.engine.model.case import Case, Key, Outcome
from ulpwatch.engine.model.result import Result
from ulpwatch.engine.model.tally import FAULTS
from ulpwatch.engine.storage import results, tables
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
    widened: bool = False  # the gate runs its every input, unless its code is the baseline's
    beyond_sweep: bool = False  # try the further inputs that advice rests on, for the budget too

    def with_case(self, **fields: Any) -> "Check":
        return replace(self, case=self.case._replace(**fields))


@dataclass(frozen=True, eq=False)
class CheckResult:
    outcome: Outcome  # as it is stored: allowed faults count in its figures
    stored: Result
    measured: MeasuredCase
    allowances: Allowances = STRICT


Measure = Callable[[Sequence[Check]], list[CheckResult]]


@contextmanager
def measuring(settings: Settings, progress: runner.Progress | None = None) -> Iterator[Measure]:
    """Gives a function that runs checks, always on the same workers."""

    def measure(checks: Sequence[Check]) -> list[CheckResult]:
        plans = list(map(_cases, checks))
        every = [case for plan in plans for case in plan]
        done = iter(runner.run(every, executor, progress, settings.case_timeout) if every else ())
        return [
            _checked(c, [next(done) for _ in plan]) for c, plan in zip(checks, plans, strict=True)
        ]

    with executors.local(settings.workers, settings.limits) as executor:
        yield measure


def _cases(check: Check) -> list[Case]:
    """Allowed faults and ranged budgets get sweeps of their own, to be exact."""
    kinds = tuple(name for name in check.allow if name not in FAULTS)
    stored = check.case._replace(allowed=kinds, advise=check.beyond_sweep)
    excused = stored._replace(allowed=check.allow, diagnose=False, against=None)
    ranged = [excused._replace(range=str(each.range)) for each in check.within]
    return [stored, *([excused] if kinds != check.allow else []), *ranged]


def _checked(check: Check, outcomes: list[Outcome]) -> CheckResult:
    whole, *ranged = outcomes[len(outcomes) - len(check.within) - 1 :]
    made = {outcome: results.result(outcome) for outcome in outcomes}
    stored = made[outcomes[0]]
    failed = next((each for each in made.values() if each.status != "ok"), None)
    if failed:
        if failed is not stored:
            cause = f"In a sweep for its budgets: {failed.reason}"
            failed = stored.model_copy(update={"status": "error", "reason": cause})
        found = entries.measured(failed, environment.OUR_VERSIONS, ())
        place = (check.case.spec.device or ("cuda" if gpu.count() else "cpu")).partition(":")[0]
        bare = entries.Entry(
            **found.entry.model_dump(include={*Key._fields, "method"}),
            device=place,
        )
        return CheckResult(outcomes[0], stored, found._replace(entry=bare))

    rows = {outcome: _rows(outcome) for outcome in outcomes}
    true, judged = rows[outcomes[0]], rows[whole]
    regions = [
        {**row, **{name: counted[name] for name in (*FAULTS, "saturated")}}
        for row, counted in zip(judged["regions"], true["regions"], strict=True)
    ]
    over = [
        change
        for budget, each in zip((check.budget, *check.within), (whole, *ranged), strict=True)
        for change in _broken(budget, each, made[each], rows[each])
    ]
    allowances = Allowances(check.allow, check.slack, _ulps(judged["bins"], check.case.out))
    found = entries.measured(stored, environment.OUR_VERSIONS, regions, true["faults"])
    return CheckResult(outcomes[0], stored, found._replace(over=over), allowances)


def _broken(
    budget: Budget, outcome: Outcome, result: Result, rows: dict[str, list[Any]]
) -> list[Change]:
    """The limits that the sweep passes, or else those that an output in a probe does."""
    over = list(budgets.broken(budget, result, rows["bins"]))
    if not (budget.limits and outcome.further["inputs"].any()):
        return over
    probed, known = copy(outcome), {(each.what, each.remark) for each in over}
    probed.bins = outcome.further
    found = budgets.broken(budget, results.result(probed), _rows(probed)["bins"], "--probes")
    remark = {"remark": "It was seen outside the sweep: in a probe, or at a further input."}
    return over + [
        c.model_copy(update=remark) for c in found if c.witness and (c.what, None) not in known
    ]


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
