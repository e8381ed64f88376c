"""The routes of the pages and of their scripts and styles."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse

from ulpwatch.engine.history.queries import History
from ulpwatch.reference.errors import NotFoundError, StoreError
from ulpwatch.reports import pages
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
Number = Annotated[int, Query(alias="page", ge=1, le=10**9)]


def page(html: str, status: int = 200, headers: Mapping[str, str] | None = None) -> HTMLResponse:
    body = html.encode(errors="replace")
    return HTMLResponse(body, status, {"Content-Security-Policy": _POLICY, **(headers or {})})


def router(history: History, queue: Queue, settings: ServiceSettings) -> APIRouter:
    site, views, store = APIRouter(include_in_schema=False), pages.Pages(history), history.store

    def unindexed() -> int:
        with suppress(StoreError):  # a page that needs the index will say so itself
            return history.catch_up(_PATIENCE)
        return 0

    @site.get("/")
    def home(request: Request, number: Number = 1) -> Response:
        left, offered = unindexed(), [*BUILT_IN, *settings.subjects] * request.state.may_write
        jobs = queue.noteworthy(_JOBS_SHOWN)
        return page(pages.page(views.home(jobs, offered, request.query_params, number), left))

    @site.get("/jobs/{job_id}")
    def job(job_id: str) -> Response:
        state = queue.get(job_id)
        return (
            RedirectResponse(f"/runs/{state.run}")
            if state.run
            else page(pages.page(views.job(state)))
        )

    @site.get("/runs/{run_id}")
    def run(run_id: str, function: str | None = None, dtype: str | None = None) -> Response:
        unindexed()
        return page(pages.page(views.run(store.load(run_id), function, dtype)))

    @site.get("/runs/{run_id}/cases/{number}")
    def case(run_id: str, number: int) -> Response:
        unindexed()
        return page(pages.page(views.case(store.load(run_id), number)))

    @site.get("/leaderboard")
    def leaderboard(branch: str = "") -> Response:
        left = unindexed()
        return page(pages.page(views.leaderboard(branch), left))

    @site.get("/compare")
    def compare(baseline: str = "", run: str = "", case: int | None = None) -> Response:
        unindexed()
        return page(pages.page(views.compare(baseline, run, case)))

    @site.get("/trends")
    def trends(request: Request, number: Number = 1) -> Response:
        left = unindexed()
        return page(pages.page(views.trends(request.query_params, number), left))

    @site.get("/trends/{series}")
    def trend(
        series: str, by: Literal["commit", "version"] = "commit", until: str = ""
    ) -> Response:
        left = unindexed()
        return page(pages.page(views.trend(history.one(series), by, until), left))

    @site.get("/static/{name}")
    def asset(name: str) -> Response:
        if name not in pages.ASSETS:
            raise NotFoundError(f"There is no file {name[:80]!r}.")
        return FileResponse(pages.ASSETS[name])

    return site
