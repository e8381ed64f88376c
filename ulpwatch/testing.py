"""An assertion for any test framework."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from ulpwatch import api
from ulpwatch.engine import audit
from ulpwatch.engine.execution.settings import Settings
from ulpwatch.engine.gate import checks, entries, rules
from ulpwatch.engine.gate.budgets import Allowed, Budget
from ulpwatch.engine.model.job import plain_validation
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

    A NaN or an infinity in the wrong place fails too, unless `allow` names its fault class, and so
    does a probe's finding of severity `error`. The `options` are those of `ulpwatch.audit`, such as
    `range`, `sweep` and `framework`. Nothing is stored.
    """
    __tracebackhide__ = True
    with plain_validation():
        budget = Budget(max_ulp=max_ulp, max_scaled_ulp=max_scaled_ulp, max_abs=max_abs)
        allowed = TypeAdapter(tuple[Allowed, ...]).validate_python(api.several(allow))
    budget = budget if budget.limits else Budget(max_ulp=0.5)
    cases = audit.cases_of(*api.described(fn, function, dtype, **options))
    wanted = [checks.Check(case, budget, allow=allowed) for case in cases]
    done = checks.measure(wanted, Settings.of(workers=workers, timeout=timeout))
    if failures := [text for text in map(_failure, done) if text]:
        raise AssertionError("\n\n".join(failures))
    return [each.stored for each in done]


def _failure(done: checks.CheckResult) -> str | None:
    result, entry = done.measured.result, done.measured.entry
    name = " ".join(entry.key)
    if result.status != "ok":
        return f"{name} could not be judged ({result.status}). {result.reason}"
    probed = set(rules.PROBED) - set(done.allowances.allow)
    if not (done.measured.over or any(entry.findings.get(kind) == "error" for kind in probed)):
        return None
    fmt, lines = result.fmt, [f"{name} is not accurate enough."]
    for change in done.measured.over:
        _, what, limit, figure, at = verdicts.cells(change)
        place = f", at {at}" if at else ""
        lines.append(f"  The {what} is {limit}, and it has {figure}{place}.")
    rows = (row for row in done.measured.regions.values() if row["measured"])
    lines.append("Worst inputs:")
    for row in sorted(rows, key=lambda row: -row["max_ulp"])[:_WORST_SHOWN]:
        point = fmt.show_point(entries.point_of(row, result.form, "worst_"))
        lines.append(
            f"  {result.function}({point}) gives {fmt.show(row['worst_y'])}, "
            f"not {fmt.show(row['worst_expected'])}: {figures.number(row['max_ulp'])} ULP"
        )
    lines += ["Findings:"] if result.findings else []
    lines += [f"  {each.severity}, {each.kind}: {each.message}" for each in result.findings]
    return "\n".join(lines)
