"""The baseline file: sorted JSON with one line for each region, so that a diff can be reviewed."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict, StrictInt, ValidationError

from ulpwatch.engine.gate.entries import Entry, Region
from ulpwatch.engine.model.job import plain_errors
from ulpwatch.reference import userfiles
from ulpwatch.reference.errors import UsageError

FORMAT_VERSION = 2
_MOST_BYTES = 2**26


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format_version: StrictInt
    columns: list[str]
    cases: list[Entry]


def read(path: Path) -> list[Entry]:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise UsageError("a baseline may have 64 MiB")
        document = json.loads(path.read_bytes())
        version = document.get("format_version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UsageError("a newer ulpwatch wrote it. Upgrade to read it")
        cases = _File.model_validate(document).cases
    except FileNotFoundError:
        raise UsageError(f"There is no baseline {path}. Make it: ulpwatch gate --update") from None
    except ValidationError as error:
        raise UsageError(f"{path} is not a baseline. {plain_errors(error.errors()[:1])}") from None
    except json.JSONDecodeError as error:
        hint = " It holds a merge conflict." if "\n<<<<<<<" in error.doc else ""
        raise UsageError(f"{path} is not JSON: {error}.{hint}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if len({(each.key, each.device) for each in cases}) < len(cases):
        raise UsageError(f"{path} has a case twice for one device. Remove one of the two.")
    return cases


def write(path: Path, cases: Sequence[Entry]) -> None:
    """Replace the file at one stroke, so that it is never half written."""
    listed = ",\n".join(
        _spelt(case)
        for case in sorted(cases, key=lambda c: (c.key[:3], c.out_dtype or "", c.device))
    )
    text = (
        f'{{\n "format_version": {FORMAT_VERSION},\n "columns": {json.dumps(Region._fields)},\n'
        f' "cases": [\n{listed}\n ]\n}}\n'
    )
    with userfiles.written_whole(path) as file:
        file.write(text.encode())


def _spelt(case: Entry) -> str:
    def block(lines: list[str], indent: str) -> str:
        return "\n" + ",\n".join(f"{indent} {line}" for line in lines) + f"\n{indent}"

    fields = case.model_dump(exclude={"regions", "replay"}, exclude_defaults=True)
    lines = [f'"{name}": {json.dumps(value)}' for name, value in fields.items()]
    if case.replay:
        lines.append(f'"replay": [{block(list(map(json.dumps, case.replay)), "   ")}]')
    if case.regions:
        rows = [f'"{name}": {json.dumps(region)}' for name, region in case.regions.items()]
        lines.append(f'"regions": {{{block(rows, "   ")}}}')
    return f"  {{{block(lines, '  ')}}}"
