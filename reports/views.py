"""The views that the server and a one-file report share. Jinja escapes all that it is given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from markupsafe import Markup

from ulpwatch.engine.gate import entries
from ulpwatch.engine.gate.entries import Entry
from ulpwatch.engine.gate.verdict import Verdict
from ulpwatch.engine.history.queries import History
from ulpwatch.engine.history.records import Cell, Series, TrendPoint
from ulpwatch.engine.model.case import Key
from ulpwatch.engine.model.parts import severity_rank
from ulpwatch.engine.model.result import Result
from ulpwatch.engine.model.tally import BUCKETS, FAULTS
from ulpwatch.engine.storage.store import Run
from ulpwatch.reference import functions
from ulpwatch.reference.errors import NotFoundError, StoreError, UsageError
from ulpwatch.reports import chart, figures, verdicts
from ulpwatch.reports.links import Served

RowsOfCase = Callable[[Key], pd.DataFrame]
POINTS = 200  # runs in one trend chart
_WORST_SHOWN, _OVERLAID, _REGION_LINES, _COMPARED = 8, 6, 5, 4
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"figures": figures, "verdicts": verdicts, "cell_of": Cell.of}
_TEMPLATES.filters["sentence"] = verdicts.sentence


class View(NamedTuple):
    title: str
    body: Markup


def render(template: str, **values: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(f"{template}.html").render(**values))


@dataclass(frozen=True)
class Views:
    links: Served
    history: History | None = None

    def view(self, template: str, title: str, **values: Any) -> View:
        return View(title, render(template, links=self.links, **values))

    def run(self, run: Run, function: str | None = None, dtype: str | None = None) -> View:
        """A run, with a chart of one function and dtype: by default those of the gravest case."""
        past, numbered = self._past(run), list(enumerate(run.results))

        def rank(case: tuple[int, Result]) -> tuple[bool, bool, int, float]:
            number, result = case
            regressed = number in past and past[number][1].move == "worse"
            severity = -severity_rank(Cell.of(result).severity)
            return result.status != "ok", not regressed, severity, -(result.max_scaled_ulp or 0)

        ranked = sorted(numbered, key=rank)
        fits = (
            r
            for _, r in ranked
            if function in (None, r.function) and dtype in (None, r.dtype, r.key.dtypes)
        )
        if (chosen := next(fits, None)) is None:
            raise NotFoundError(f"Run {run.id} has no such function and dtype.")
        found = [(n, r) for n, r in ranked if Cell.of(r).severity in ("error", "warning")]
        values = {"run": run, "past": past, "found": found, "chosen": chosen}
        figure = _overlay(run, chosen, _rows_by_case(run.bins))
        return self.view("run", f"Run {run.id}", **values, figure=figure)

    def case(self, run: Run, number: int) -> View:
        if not 0 <= number < len(run.results):
            raise NotFoundError(f"Run {run.id} has no case {number}.")
        return next(self.cases(run, [number]))

    def cases(self, run: Run, numbers: Iterable[int] | None = None) -> Iterator[View]:
        """The views of some cases, or by default of all. The run's tables are read once."""
        past, bins = self._past(run), _rows_by_case(run.bins)
        worst = entries.by_case(run.rows("worst"))
        bounds = [f"{bound:,.0f}" for bound in BUCKETS[1:]]
        names = ["correctly rounded", *(f"up to {each}" for each in bounds), f"above {bounds[-1]}"]
        for number in range(len(run.results)) if numbers is None else numbers:
            result = run.results[number]
            rows = worst.get(result.key, [])[:_WORST_SHOWN]
            points = ((row, entries.point_of(row, result.in_form)) for row in rows)
            yield self.view(
                "case",
                str(result.key),
                run=run,
                number=number,
                result=result,
                formula=_formula(result),
                past=past.get(number),
                figure=_overlay(run, result, bins) if result.status == "ok" else None,
                histogram=list(zip(names, result.histogram, strict=False)),
                worst=[dict(row, inputs=x, command=result.command(x)) for row, x in points],
            )

    def comparison(
        self,
        verdict: Verdict,
        run: Run | None,
        before: Run | Sequence[Entry],
        number: int | None = None,
    ) -> View:
        """A verdict against a run or a baseline's entries, with the case `number` first."""
        numbers = {r.key: n for n, r in enumerate(run.results)} if run else {}
        cases = [(c, numbers.get(c.key)) for c in verdict.cases]
        cases.sort(key=lambda c: (c[1] != number or number is None, c[0].status != "worse"))
        moved = [n for case, n in cases if n is not None and (case.changes or n == number)]
        charts = {
            n: _before_and_after(run, run.results[n], before)
            for n in moved[: _COMPARED if self.links.live else 4 * _COMPARED]
            if run
        }
        values = {"verdict": verdict, "run": run, "cases": cases, "charts": charts}
        earlier = before if isinstance(before, Run) else None
        return self.view("comparison", "Comparison", **values, before=earlier)

    def trend(self, series: Series, by: str = "commit", until: str = "") -> View:
        assert self.history is not None
        points = self.history.points(series.id, POINTS, until)
        moved = sorted(points, key=lambda point: (point.move == "worse", point.run), reverse=True)
        regions = [*dict.fromkeys(c.where for point in moved for c in point.changes if c.where)]
        digests = [point.digest for point in points]
        lines = {r: self.history.region_maxima(digests, r) for r in regions[:_REGION_LINES]}
        links = [p.previous and self.links.compare(p.previous, p.run, p.number) for p in points]
        figure = chart.trend(points, _names(points, by), lines, links)
        title = f"Trend of {series.key}"
        return self.view("trend", title, series=series, points=points, figure=figure, by=by)

    def _past(self, run: Run) -> dict[int, tuple[Series, TrendPoint]]:
        with suppress(StoreError):  # a run can be read without the index
            return self.history.of_run(run.id) if self.history else {}
        return {}


def _rows_by_case(table: pd.DataFrame) -> RowsOfCase:
    names = [name for name in Key._fields if name in table]
    groups = table.groupby(names, dropna=False).indices
    places = {Key.of(dict(zip(names, key, strict=True))): rows for key, rows in groups.items()}  # type: ignore[call-overload]
    return lambda key: table.take(list(places.get(key, ())))


def _formula(result: Result) -> str:
    """That of a built-in function. A user's is never run here, and a newer release's is unknown."""
    with suppress(UsageError):
        return functions.lookup(result.function).formula
    return ""


def _overlay(run: Run, first: Result, bins: RowsOfCase) -> dict[str, Any] | None:
    """One case, and the run's other subjects on the same function and dtype."""
    beside = (r.subject for r in run.results if r.key[1:] == first.key[1:])
    subjects = [*dict.fromkeys([first.subject, *beside])][:_OVERLAID]
    named = [(subject, bins(first.key._replace(subject=subject))) for subject in subjects]
    return chart.errors(named, first)


def _before_and_after(run: Run, result: Result, before: Run | Sequence[Entry]) -> Any:
    key = result.key
    if isinstance(before, Run):
        old, new = (_rows_by_case(each.bins)(key) for each in (before, run))
    else:  # a baseline file has regions only
        new, here = _rows_by_case(run.regions)(key), (key, entries.device_of(result))
        kept = next((entry.regions for entry in before if (entry.key, entry.device) == here), {})
        old = new[new["region"].isin(list(kept))].assign(worst_x=float("nan"))
        regions = [kept[name] for name in old["region"]]
        old = old.assign(
            **{name: [getattr(each, name) for each in regions] for name in entries.FIGURES},
            **{name: [each.faults.get(name, 0) for each in regions] for name in FAULTS},
        )
    return chart.errors([("after", new), ("before", old)], result)


def _names(points: Sequence[TrendPoint], by: str) -> list[str]:
    if by != "version":
        return [figures.revision(point) for point in points]
    versions = [point.cell.versions for point in points]
    every = [*dict.fromkeys(name for each in versions for name in each)]
    shown = [name for name in every if len({each.get(name) for each in versions}) > 1] or every[:1]
    return [", ".join(f"{name} {each.get(name, '-')[:24]}" for name in shown) for each in versions]
