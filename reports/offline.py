"""A run's views as one HTML file, which needs no server and makes no request."""

from collections.abc import Sequence
from contextlib import suppress

from markupsafe import Markup

from ulpwatch.engine.gate import compare
from ulpwatch.engine.gate.entries import Entry
from ulpwatch.engine.gate.verdict import Verdict
from ulpwatch.engine.history.queries import History
from ulpwatch.engine.history.records import Series
from ulpwatch.engine.storage.store import Run, Store
from ulpwatch.reference.errors import StoreError
from ulpwatch.reports.links import Embedded
from ulpwatch.reports.pages import ASSETS
from ulpwatch.reports.views import View, Views, render

_PATIENCE = 600.0  # seconds to index a large store


def report(run: Run, before: Run | None) -> str:
    history = History(Store(run.folder.parents[1]))
    trends: list[Series] = []
    with suppress(StoreError):  # a store that cannot be written gives a report without trends
        history.catch_up(_PATIENCE)
        trends = [series for series, _ in history.of_run(run.id).values() if series.runs > 1]
    views = Views(Embedded(run.id, before.id if before else None, {s.id for s in trends}), history)
    first = {"compare": views.comparison(compare.runs(before, run), run, before)} if before else {}
    last = {f"trend-{series.id}": views.trend(series, until=run.id) for series in trends}
    return _file(first | _of_run(views, run) | last)


def gated(verdict: Verdict, run: Run | None, known: Sequence[Entry]) -> str:
    views = Views(Embedded(verdict.run, verdict.baseline, set()))
    first = {"compare": views.comparison(verdict, run, known)}
    return _file(first | (_of_run(views, run) if run else {}))


def _of_run(views: Views, run: Run) -> dict[str, View]:
    cases = {f"case-{number}": view for number, view in enumerate(views.cases(run))}
    return {"run": views.run(run), **cases}


def _file(views: dict[str, View]) -> str:
    def asset(name: str) -> Markup:
        return Markup(ASSETS[name].read_text(encoding="utf-8").replace("</script", r"<\/script"))

    return render("file", views=views, asset=asset)
