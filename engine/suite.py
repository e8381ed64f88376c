"""A suite file: `[[case]]` tables in TOML, with paths relative to the file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ulpwatch.engine.models import LocalJob, complaints
from ulpwatch.reference.errors import UsageError

Several = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
_MOST_BYTES = 2**20


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    subjects: Several = Field(alias="subject")
    functions: Several = Field(alias="function")
    dtypes: Several = Field(alias="dtype")
    sweep: str | None = None
    range: str | tuple[float, float] | None = None
    budget: int | float | None = None
    seed: int | None = None
    inputs: str | None = None
    against: str | None = None
    probe_large: bool | None = None
    device: str | None = None
    flags: Several | None = None
    signature: str | None = None


def load(path: Path, device: str | None, labels: dict[str, str]) -> list[LocalJob]:
    """A job for each table. `device` is for those that name none."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise UsageError("a suite may have 1 MiB")
        document: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    tables = document.pop("case", None)
    if document or not (tables and isinstance(tables, list)):
        stray = f", not {next(iter(document))[:80]!r}" if document else ""
        raise UsageError(f"{path} must hold [[case]] tables{stray}.")
    jobs = []
    for number, table in enumerate(tables, 1):
        try:
            fields = {"device": device} | _Entry.model_validate(table).model_dump(exclude_none=True)
            jobs.append(LocalJob.of(**fields, labels=labels, directory=str(path.parent)))
        except (ValidationError, UsageError) as error:
            cause = complaints(error.errors()) if isinstance(error, ValidationError) else error
            raise UsageError(f"{path}, case {number}: {cause}") from None
    return jobs
