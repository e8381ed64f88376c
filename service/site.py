"""The routes of the pages and of their scripts and styles."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse

from ulpwatch.engine.history.queries import History
from ulpwatch.reference.errors import NotFoundError, StoreError
from ulpwatch.reports import pages
from ulpwatch.reports.views import View
from ulpwatch.service.jobs import Queue
from ulpwatch.service.settings import ServiceSettings
from ulpwatch.service.submissions import BUILT_IN

# Plotly styles its charts inline, and saves them as images through blob and data addresses.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "frame-ancestors 'none'"
)
_JOBS_SHOWN = 10
_PATIENCE = 2.0  # seconds that a page waits for new runs to be indexed
PageNumber = Annotated[int, Query(alias="page", ge=1, le=10**9)]


def page(html: str, status: int = 200, headers: Mapping[str, str] | None = None) -> HTMLResponse:
    body = html.encode(errors="replace")
    return HTMLResponse(body, status, {"Content-Security-Policy": _POLICY, **(headers or {})})


def router(history: History, queue: Queue, settings: ServiceSettings) -> APIRouter:
    site, views, store = APIRouter(include_in_schema=False), pages.Pages(history), history.store

    def current(make: Callable[..., View], *arguments: Any) -> Response:
        """A page that is made once the index has caught up, or says how far it lags."""
        left = 0
        with suppress(StoreError):  # a page that needs the index will say so itself
            left = history.catch_up(_PATIENCE)
        return page(pages.page(make(*arguments), left))

    @site.get("/")
    def home(request: Request, number: PageNumber = 1) -> Response:
        offered = [*BUILT_IN, *settings.subjects] if request.state.may_write else []
        jobs = queue.needing_attention(_JOBS_SHOWN)
        return current(views.home, jobs, offered, request.query_params, number)

    @site.get("/jobs/{job_id}")
    def job(job_id: str) -> Response:
        state = queue.get(job_id)
        if state.run:
            return RedirectResponse(f"/runs/{state.run}")
        return page(pages.page(views.job(state)))

    @site.get("/runs/{run_id}")
    def run(run_id: str, function: str | None = None, dtype: str | None = None) -> Response:
        return current(views.run, store.load(run_id), function, dtype)

    @site.get("/runs/{run_id}/cases/{number}")
    def case(run_id: str, number: int) -> Response:
        return current(views.case, store.load(run_id), number)

    @site.get("/leaderboard")
    def leaderboard(branch: str = "") -> Response:
        return current(views.leaderboard, branch)

    @site.get("/compare")
    def compare(baseline: str = "", run: str = "", case: int | None = None) -> Response:
        return current(views.compare, baseline, run, case)

    @site.get("/trends")
    def trends(request: Request, number: PageNumber = 1) -> Response:
        return current(views.trends, request.query_params, number)

    @site.get("/trends/{series}")
    def trend(
        series: str, by: Literal["commit", "version"] = "commit", until: str = ""
    ) -> Response:
        return current(lambda: views.trend(history.one(series), by, until))

    @site.get("/static/{name}")
    def asset(name: str) -> Response:
        if name not in pages.ASSETS:
            raise NotFoundError(f"There is no file {name[:80]!r}.")
        return FileResponse(pages.ASSETS[name])

    return site
