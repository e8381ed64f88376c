"""An assertion for any test framework."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from ulpwatch import api
from ulpwatch.engine import audit
from ulpwatch.engine.execution.settings import Settings
from ulpwatch.engine.gate import checks, entries
from ulpwatch.engine.gate.budgets import Allowed, Budget
from ulpwatch.engine.model.job import plain_validation
from ulpwatch.engine.model.parts import PROBED, excused, show_call
from ulpwatch.engine.model.result import Result
from ulpwatch.reports import figures, verdicts

__all__ = ["assert_accurate"]
_WORST_SHOWN = 5


def assert_accurate(
    fn: api.SubjectLike,
    function: str,
    dtype: Any,
    max_ulp: float | None = None,
    *,
    max_scaled_ulp: float | None = None,
    max_abs: float | None = None,
    allow: str | Sequence[str] = (),
    workers: int | None = None,
    timeout: float | None = None,
    **options: Any,
) -> list[Result]:
    """Raise AssertionError unless `fn` keeps these budgets; with none, correct rounding.

    Outputs beside the sweep's count too. A misplaced NaN or infinity fails, as does a zero of the
    wrong sign or a probe's finding of severity `error`, unless `allow` names it. The `options`
    are those of `ulpwatch.audit`, such as `range`, `sweep` and `framework`. Nothing is stored.
    """
    __tracebackhide__ = True
    with plain_validation():
        budget = Budget(max_ulp=max_ulp, max_scaled_ulp=max_scaled_ulp, max_abs=max_abs)
        allowed = TypeAdapter(tuple[Allowed, ...]).validate_python(api.several(allow))
    exactly = not budget.limits
    budget = Budget(max_ulp=0.5) if exactly else budget
    cases = audit.cases_of(*api.described(fn, function, dtype, **options))
    wanted = [
        checks.Check(case, budget, allow=tuple(sorted({*allowed})), beyond_sweep=True)
        for case in cases
    ]
    with checks.measuring(Settings.of(workers=workers, timeout=timeout)) as measure:
        done = measure(wanted)
    if failures := [text for each in done if (text := _failure(each, exactly))]:
        raise AssertionError("\n\n".join(failures))
    return [each.stored for each in done]


def _failure(done: checks.CheckResult, exactly: bool) -> str | None:
    result, entry = done.measured.result, done.measured.entry
    name = str(entry.key)
    if result.status != "ok":
        return f"{name} could not be judged ({result.status}). {result.reason}"
    probed = [kind for kind in PROBED if not excused(kind, True, done.allowances.allow)]
    misrounded = sum(region.misrounded for region in entry.regions.values()) if exactly else 0
    if not (
        done.measured.over
        or misrounded
        or any(entry.findings.get(kind) == "error" for kind in probed)
    ):
        return None
    fmt, lines = result.fmt, [f"{name} is not accurate enough."]
    for change in done.measured.over:
        _, what, limit, figure, at = verdicts.cells(change)
        place = f", at {at}" if at else ""
        lines.append(
            f"  The {what} is {limit}, and it has {figure}{place}. {change.remark or ''}".rstrip()
        )
    lines += [f"  {misrounded:,} outputs are not correctly rounded."] if misrounded else []
    rows = (row for row in done.measured.regions.values() if row["measured"])
    lines.append("Worst inputs:")
    for row in sorted(rows, key=lambda row: -row["max_ulp"])[:_WORST_SHOWN]:
        point = fmt.show_point(entries.point_of(row, result.in_form, "worst_"))
        lines.append(
            f"  {show_call(result.function, point)} gives {result.out.show(row['worst_y'])}, "
            f"not {result.out.show(row['worst_expected'])}: {figures.number(row['max_ulp'])} ULP"
        )
    lines += ["Findings:"] if result.findings else []
    lines += [f"  {each.severity}, {each.kind}: {each.message}" for each in result.findings]
    return "\n".join(lines)
