"""The routes of the pages and of their scripts and styles."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import FileResponse, HTMLResponse

from ulpwatch.engine.store import Store
from ulpwatch.reference.errors import NotFoundError
from ulpwatch.reports import pages
from ulpwatch.service.jobs import Queue

# Plotly styles its charts inline, and saves them as images through blob and data addresses.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:"
_JOBS_SHOWN = 10


def page(html: str, status: int = 200) -> HTMLResponse:
    return HTMLResponse(html, status, {"Content-Security-Policy": _POLICY})


def router(store: Store, queue: Queue) -> APIRouter:
    site = APIRouter(include_in_schema=False)

    @site.get("/")
    def home(
        request: Request, number: Annotated[int, Query(alias="page", ge=1)] = 1
    ) -> HTMLResponse:
        jobs = [state.model_dump() for state in queue.noteworthy(_JOBS_SHOWN)]
        return page(pages.home(store, jobs, number, str(request.base_url)))

    @site.get("/runs/{run_id}")
    def run(run_id: str, function: str | None = None, dtype: str | None = None) -> HTMLResponse:
        return page(pages.run(store.load(run_id), function, dtype))

    @site.get("/static/{name}")
    def asset(name: str) -> FileResponse:
        if name not in pages.ASSETS:
            raise NotFoundError(f"There is no file {name[:80]!r}.")
        return FileResponse(pages.ASSETS[name])

    return site
