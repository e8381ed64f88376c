"""The application: routes, guards, and the one place where errors become HTTP statuses."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from ulpwatch.engine.models import complaints
from ulpwatch.engine.settings import Settings
from ulpwatch.engine.store import Store
from ulpwatch.reference.errors import BusyError, NotFoundError, UlpwatchError, UsageError
from ulpwatch.reports import pages
from ulpwatch.service import access, dispatcher, rest, site
from ulpwatch.service.jobs import Queue

_STATUSES: dict[type[Exception], int] = {UsageError: 422, NotFoundError: 404, BusyError: 429}


def create(settings: Settings) -> FastAPI:
    store = Store(settings.store)
    queue = Queue(store.root)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with dispatcher.running(queue, settings):
            yield

    app = FastAPIOffline(
        title="ulpwatch",
        summary="ULP error of elementwise kernels, measured against mpmath.",
        version=version("ulpwatch"),
        redoc_url=None,
        lifespan=lifespan,
    )
    app.include_router(rest.router(store, queue))
    app.include_router(site.router(store, queue))
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=access.MOST_BODY_BYTES)
    app.middleware("http")(access.same_machine_only)
    for kind in (UlpwatchError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)

    @app.get("/healthz", tags=["service"])
    def health() -> dict[str, str]:
        return {"status": "ok"}

    return app


def _refuse(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status, detail = 422, complaints(error.errors())
        if isinstance(error.body, bytes):
            detail = "The body must be JSON, sent with Content-Type: application/json."
    else:
        status, detail = _STATUSES.get(type(error), 500), str(error)
    if not request.url.path.startswith("/api/"):
        return site.page(pages.problem(status, detail), status)
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")
