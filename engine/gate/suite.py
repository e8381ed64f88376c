"""A suite file: `[[case]]` tables in TOML, with paths relative to the file."""

import tomllib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from ulpwatch.engine import audit
from ulpwatch.engine.gate.budgets import Allowed, Budget, Limit, Ranged
from ulpwatch.engine.gate.checks import Check
from ulpwatch.engine.model.case import Case
from ulpwatch.engine.model.job import Declarations, LocalJob, plain_validation
from ulpwatch.engine.model.ranges import checked_axis, is_judged_in_blocks, parse_range
from ulpwatch.reference.errors import UsageError, unknown
from ulpwatch.subjects import registry

_ONE_OR_MORE = BeforeValidator(lambda v: [v] if isinstance(v, str | dict) else v)
Several = Annotated[list[str], _ONE_OR_MORE]
_MOST_BYTES = 2**20


class _CaseTable(Declarations, Budget):
    name: str | None = None
    subjects: Several = Field(alias="subject")
    functions: Several = Field(alias="function")
    dtypes: Several = Field(alias="dtype")
    out_dtype: str | None = None
    sweep: str | None = None
    range: str | tuple[float, float] | None = None
    budget: int | float | None = None
    seed: int | None = None
    inputs: str | None = None
    against: str | None = None
    probe_large: bool | None = None
    device: str | None = None
    flags: Several | None = None
    compile_commands: str | None = None
    within: Annotated[list[Ranged], _ONE_OR_MORE] = Field([], max_length=64)
    allow: Annotated[list[Allowed], _ONE_OR_MORE] = Field([])
    slack: Limit = 0.0


def load(path: Path, device: str | None = None) -> list[Check]:
    """Read a suite. `device` overrides the one that the file names."""
    document = _read(path)
    if stray := next((key for key in document if key not in ("case", "device")), None):
        raise UsageError(f"{path}: {unknown('key', stray, ('case', 'device'))}")
    tables = document.get("case")
    if not (tables and isinstance(tables, list)):
        raise UsageError(f"{path} has no case. It must hold [[case]] tables.")
    checks = []
    for number, table in enumerate(tables, 1):
        try:
            with plain_validation():
                checks += _checks(table, str(path.parent), device, document.get("device"))
        except UsageError as error:
            raise UsageError(f"{path}, case {number}: {error}") from None
    name, count = Counter(str(check.case) for check in checks).most_common(1)[0]
    if count > 1:
        raise UsageError(
            f"{path} has {name} twice. For a budget on a range, use [[case.within]]. "
            "To audit it in two ways, give each case a `name`."
        )
    return checks


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise UsageError("a suite may have 1 MiB")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise UsageError(f"There is no suite {path}. To start one, run: ulpwatch init") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None


def _checks(table: Any, directory: str, device: str | None, fallback: Any) -> list[Check]:
    _spelling(table, _CaseTable)
    given = _CaseTable.model_validate(table)
    fields = given.model_dump(include=set(LocalJob.model_fields))
    fields["device"] = device or given.device or fallback
    budget, allow = Budget(**given.limits), tuple(sorted({*given.allow}))
    cases = audit.cases_of(LocalJob.of(**fields, directory=directory))
    for case in cases:
        for each in given.within:
            checked_axis(case.function, case.fmt, case.sweep, parse_range(str(each.range)))
    checks = [Check(case, budget, given.within, allow, given.slack) for case in cases]
    return [replace(each, widened=given.sweep is None and _can_widen(each.case)) for each in checks]


def _can_widen(case: Case) -> bool:
    """Whether every input takes only seconds, and a hash tells when its code has changed."""
    is_hashed = case.sweep == "standard" and case.spec.kind in registry.COMPILED
    return is_hashed and is_judged_in_blocks(case.function, case.fmt)


def _spelling(table: Any, model: type[BaseModel]) -> None:
    keys = [field.alias or name for name, field in model.model_fields.items()]
    for key, value in table.items() if isinstance(table, dict) else ():
        if key not in keys:
            raise unknown("key", key, keys)
        for inner in value if key == "within" and isinstance(value, list) else ():
            _spelling(inner, Ranged)
