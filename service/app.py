"""The application: routes, guards, and the one place where errors become HTTP statuses."""

import json
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ulpwatch.engine.history.background import Background
from ulpwatch.engine.history.queries import History
from ulpwatch.engine.model.job import plain_errors
from ulpwatch.engine.storage.store import Store
from ulpwatch.reference import errors
from ulpwatch.reports import pages
from ulpwatch.service import metrics, rest, site
from ulpwatch.service.access import AccessControl
from ulpwatch.service.dispatcher import Dispatcher
from ulpwatch.service.jobs import Queue
from ulpwatch.service.settings import ServiceSettings

_STATUSES: dict[type[Exception], int] = {
    errors.UsageError: 422,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.BusyError: 429,
    errors.StoreError: 503,
}
_MOST_BYTES, _MOST_WITH_SOURCE, _MOST_IN_A_RUN = 2**18, 2**22, 2**25
_METHODS = ("GET", "HEAD", "POST", "DELETE")


def create(settings: ServiceSettings) -> FastAPI:
    store = Store(settings.store)
    indexer = Background(store)
    queue, history = Queue(store.root, settings.max_queue), History(store, indexer)
    meters = metrics.Metrics(store, queue)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(indexer), Dispatcher(queue, history, settings, meters).running():
            yield

    app = FastAPIOffline(
        title="ulpwatch",
        summary="ULP error of elementwise kernels, measured against mpmath.",
        version=version("ulpwatch"),
        redoc_url=None,
        lifespan=lifespan,
    )
    app.include_router(rest.router(store, queue, settings))
    app.include_router(site.router(history, queue, settings))
    access = AccessControl(
        settings.token, settings.read_token, (settings.read_rate, settings.write_rate)
    )
    app.add_middleware(_Guard, access, meters, settings.allow_source)
    for kind in (errors.UlpwatchError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)

    @app.get("/healthz", tags=["service"])
    async def health() -> dict[str, str]:
        """Never needs a token."""
        return {"status": "ok"}

    @app.get("/metrics", include_in_schema=False)
    def measurements() -> Response:
        return Response(meters.text(), media_type=metrics.CONTENT_TYPE)

    return app


@dataclass
class _Guard:
    """Refuses before any of a body is read, and times every request."""

    app: ASGIApp
    access: AccessControl
    meters: metrics.Metrics
    allow_source: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start, status = time.perf_counter(), 500

        async def send_and_record(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._next(Request(scope))(scope, receive, send_and_record)
        finally:
            method = scope["method"] if scope["method"] in _METHODS else "other"
            route = getattr(scope.get("route"), "path", "none")
            self.meters.requests.labels(method, route, status).observe(time.perf_counter() - start)

    def _next(self, request: Request) -> ASGIApp:
        path, address = request.scope["path"], request.client.host if request.client else ""
        most = _MOST_WITH_SOURCE if self.allow_source else _MOST_BYTES
        most = _MOST_IN_A_RUN if path == "/api/v1/runs" else most
        try:
            if path != "/healthz":
                writing = request.method not in ("GET", "HEAD") and path != "/api/v1/gate"
                request.state.may_write = self.access.admit(writing, request.headers, address)
            if int(request.headers.get("content-length", 0)) > most:
                raise HTTPException(
                    413, f"Content Too Large: the limit here is {most >> 10:,} KiB."
                )
        except HTTPException as error:
            return _refuse(request, error)
        return RequestBodyLimitMiddleware(self.app, max_body_size=most)


def _allowed(request: Request) -> Iterator[str]:
    """Every method that this path takes. Starlette names only those of its first route."""
    for method in _METHODS:
        scope = {**request.scope, "method": method}
        if any(route.matches(scope)[0] == Match.FULL for route in request.app.routes):
            yield method


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
        headers = {"Allow": ", ".join(_allowed(request))} if status == 405 else headers
    elif isinstance(error, RequestValidationError):
        status, detail, headers = 422, plain_errors(error.errors()), None
        if isinstance(error.body, bytes):
            detail = "The body must be JSON, sent with Content-Type: application/json."
    else:
        status, detail = _STATUSES.get(type(error), 500), str(error)
        headers = {"Retry-After": "10"} if status == 429 else None
    if not request.scope["path"].startswith("/api/"):
        return site.page(pages.problem(status, detail), status, headers)
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")
