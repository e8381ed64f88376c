"""A run's tables as CSV, in which no text can be taken for a formula."""

import io
import json
from csv import writer
from typing import Any

from ulpwatch.engine.storage.store import Run


def csv(run: Run, table: str) -> str:
    columns = run.columns(table)
    rows = [r.model_dump() for r in run.results] if table == "summary" else run.rows(table)
    text = io.StringIO()
    writer(text).writerows([columns, *([_cell(row.get(name)) for name in columns] for row in rows)])
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value)
    risky = isinstance(value, str) and (value.lstrip()[:1] in (*"=+-@",) or value[:1] in (*"\t\r",))
    return f"'{value}" if risky else value
