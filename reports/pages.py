"""The server's pages: the shared views, and those that list what a store holds."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any

from ulpwatch.engine.gate import compare
from ulpwatch.engine.history.database import FILTERS
from ulpwatch.engine.history.queries import History
from ulpwatch.engine.model.ranges import SWEEPS
from ulpwatch.reference import formats, functions
from ulpwatch.reference.errors import NotFoundError, StoreError
from ulpwatch.reference.forms import FORMS
from ulpwatch.reports import figures
from ulpwatch.reports.links import Served
from ulpwatch.reports.views import View, Views, render

ASSETS = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
ASSETS["plotly.min.js"] = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
A_PAGE = 50
_VERDICTS = ("worse", "better", "same", "first", "failed", "passed", "not judged", "damaged")
_MOST_LEADERS, _MOST_OFFERED, _ALERTS = 2000, 100, 5


def page(view: View, unindexed: int = 0) -> str:
    return render("page", view=view, unindexed=unindexed)


def problem(status: int, detail: str) -> str:
    return page(View(str(status), render("problem", status=status, detail=detail)))


class Pages(Views):
    history: History

    def __init__(self, history: History) -> None:
        super().__init__(Served(), history)

    def home(
        self, jobs: Sequence[Any], subjects: Sequence[str], query: Mapping[str, str], number: int
    ) -> View:
        words, branch, verdict = (query.get(name, "") for name in ("q", "branch", "verdict"))
        runs = self.history.runs(words, branch, verdict, A_PAGE + 1, (number - 1) * A_PAGE)
        front, latest = number == 1 and not (words or branch or verdict), None
        if runs and front:
            with suppress(StoreError, NotFoundError):  # its own row says what is wrong
                latest = self.history.store.load(runs[0].id)
        alerts = self.history.series({}, _ALERTS) if front else []
        offer = {"subjects": subjects, "functions": functions.BASES, "dtypes": formats.FORMATS}
        return self.view(
            "home",
            "Runs",
            jobs=jobs,
            latest=latest,
            empty=front and not runs,
            regressed=[each for each in alerts if each.first_bad],
            **_paged(runs, query, number),
            choices={"branch": self.history.choices("branch"), "verdict": _VERDICTS},
            offer=offer,
            sweeps=SWEEPS,
            forms=FORMS.values(),
        )

    def job(self, state: Any) -> View:
        return self.view("job", f"Job {state.id}", state=state)

    def leaderboard(self, branch: str) -> View:
        """A table for each function, with the subject whose worst dtype is best first."""
        leaders = sorted(self.history.leaders(branch, _MOST_LEADERS), key=lambda s: s.function)
        boards = {}
        for function, group in groupby(leaders, lambda series: series.function):
            rows: dict[tuple[str, str], dict[str, Any]] = {}
            for series in group:
                rows.setdefault((series.subject, series.device), {})[series.key.dtypes] = (
                    series.last
                )
            shared = set.intersection(*map(set, rows.values()))
            boards[function] = dict(sorted(rows.items(), key=lambda row: _rank(row[1], shared)))
        dtypes = figures.dtypes(series.key for series in leaders)
        values = {"boards": boards, "dtypes": dtypes, "query": {"branch": branch}}
        choices = {"branch": self.history.choices("branch")}
        return self.view("leaderboard", "Leaderboard", choices=choices, **values)

    def trends(self, query: Mapping[str, str], number: int) -> View:
        found = self.history.series(query, A_PAGE + 1, (number - 1) * A_PAGE)
        choices = {name: self.history.choices(name) for name in FILTERS}
        return self.view("trends", "Trends", **_paged(found, query, number), choices=choices)

    def compare(self, baseline: str, run: str, number: int | None) -> View:
        if not (baseline and run):
            runs = [each for each in self.history.runs("", "", "", _MOST_OFFERED, 0) if each.head]
            return self.view("picker", "Compare", runs=runs, baseline=baseline, run=run)
        before, after = map(self.history.store.load, (baseline, run))
        return self.comparison(compare.runs(before, after), after, before, number)


def _paged(rows: Sequence[Any], query: Mapping[str, str], number: int) -> dict[str, Any]:
    kept = {name: value for name, value in query.items() if name != "page"}
    return {"rows": rows[:A_PAGE], "more": len(rows) > A_PAGE, "query": kept, "page": number}


def _rank(points: Mapping[str, Any], dtypes: set[str]) -> tuple[bool, float]:
    cells = [points[name].cell for name in dtypes or points]
    return any(c.severity == "error" for c in cells), max(c.max_ulp or 0 for c in cells)
