"""The HTML pages. Jinja escapes everything that it is given."""

from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from ulpwatch.engine.findings import reproduce
from ulpwatch.engine.models import Result
from ulpwatch.engine.store import TABLES, Run, Store
from ulpwatch.reference import formats, functions
from ulpwatch.reference.errors import NotFoundError, StoreError
from ulpwatch.reports import chart, figures

_HERE = Path(__file__).parent
ASSETS = {path.name: path for path in (_HERE / "static").iterdir()}
ASSETS["plotly.min.js"] = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
RUNS_A_PAGE = 50
_WORST_SHOWN = 5

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _render(name: str, **values: Any) -> str:
    return _TEMPLATES.get_template(name).render(figures=figures, grade=_grade, **values)


def home(store: Store, jobs: list[dict[str, Any]], page: int, address: str) -> str:
    heads, damaged = store.heads(RUNS_A_PAGE, (page - 1) * RUNS_A_PAGE)
    latest = None
    if heads and page == 1:
        with suppress(StoreError):  # its own page says what is wrong
            latest = store.load(heads[0].id)
    return _render(
        "home.html",
        jobs=jobs,
        heads=heads,
        damaged=damaged,
        latest=latest,
        page=page,
        more=len(store.ids()) > page * RUNS_A_PAGE,
        address=address,
    )


def run(stored: Run, function: str | None, dtype: str | None) -> str:
    """The page, with one function and dtype in detail: by default the first with figures."""
    matching = [
        result
        for result in stored.results
        if function in (None, result.function) and dtype in (None, result.dtype)
    ]
    if not matching:
        raise NotFoundError(f"Run {stored.id} has no such function and dtype.")
    first = next((result for result in matching if result.status == "ok"), matching[0])
    chosen = [r for r in stored.results if (r.function, r.dtype) == (first.function, first.dtype)]
    bins, worst = (
        table[(table["function"] == first.function) & (table["dtype"] == first.dtype)]
        for table in (stored.bins, stored.worst)
    )
    subjects, fmt = [result.subject for result in chosen], formats.lookup(first.dtype)
    return _render(
        "run.html",
        run=stored,
        chosen=first,
        formula=getattr(functions.FUNCTIONS.get(first.function), "formula", ""),
        cases=[(result, _worst(worst, result)) for result in chosen],
        figure=chart.figure(bins, subjects, fmt) if len(bins) else None,
        floor=chart.FLOOR,
        tables=TABLES,
    )


def problem(status: int, detail: str) -> str:
    return _render("problem.html", status=status, detail=detail)


def _grade(result: Result) -> str:
    """The cell's shade. A fault that has no ULP figure is as bad as any figure."""
    if result.status != "ok":
        return result.status
    if any(finding.severity == "error" for finding in result.findings):
        return "bad"
    if result.misrounded == 0 and not result.faults:
        return "exact"
    largest = result.max_ulp or 0
    return "bad" if largest > 16 else "fair" if largest > 1 or result.faults else "good"


def _worst(table: pd.DataFrame, result: Result) -> list[dict[Any, Any]]:
    arity = 2 if result.worst and result.worst.x2 else 1
    rows = table[table["subject"] == result.subject].head(_WORST_SHOWN).to_dict("records")
    for row in rows:
        row["inputs"] = [row["x"], row["x2"]][:arity]
        row["command"] = reproduce(result, row["inputs"])
    return rows
