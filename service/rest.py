"""The REST API, under /api/v1."""

import asyncio
from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from ulpwatch.engine.gate import compare
from ulpwatch.engine.gate.verdict import Verdict
from ulpwatch.engine.model.result import RunDocument, RunHead
from ulpwatch.engine.storage.store import Store
from ulpwatch.reference import functions
from ulpwatch.reports import spreadsheet
from ulpwatch.reports.links import PARQUET
from ulpwatch.service import publishing
from ulpwatch.service.bodies import BoundedRoute
from ulpwatch.service.jobs import JobState, Queue
from ulpwatch.service.settings import ServiceSettings
from ulpwatch.service.submissions import Submission

_CANCEL_POLLS = 60  # of 50 ms
_PROBLEMS = {
    400: "The body cannot be parsed",
    401: "No valid token",
    403: "Not allowed",
    404: "Nothing has that id",
    409: "That key or id belongs to something else",
    413: "The body is too large",
    422: "The request is not valid",
    429: "Too many requests, or the queue is full",
    503: "The store cannot be written, or that run is damaged",
}


class Problem(BaseModel):
    detail: str


class Pair(BaseModel):
    """Two stored runs."""

    model_config = ConfigDict(extra="forbid")

    baseline: str = Field(max_length=100)
    run: str = Field(max_length=100)


def _problems(*codes: int) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": Problem, "description": _PROBLEMS[code]} for code in codes}


def router(store: Store, queue: Queue, settings: ServiceSettings) -> APIRouter:
    # The guard checks tokens. This only tells the documentation page to offer one.
    bearer = (
        [Depends(HTTPBearer(auto_error=False))] if settings.token or settings.read_token else []
    )
    api = APIRouter(
        prefix="/api/v1",
        responses=_problems(401, 403, 422, 429, 503),
        dependencies=bearer,
        route_class=BoundedRoute,
    )
    missing, posted = _problems(404), _problems(400, 409, 413)

    @api.post("/jobs", status_code=202, tags=["jobs"], responses=posted)
    def submit_job(
        job: Submission,
        response: Response,
        idempotency_key: Annotated[str | None, Header(max_length=200)] = None,
    ) -> JobState:
        """Queue an audit. Poll the job until `done`, then get its run."""
        job.resolved(settings, store.root / "tmp" / "unwritten")
        state = queue.submit(job, idempotency_key or None)
        response.headers["Location"] = f"{api.prefix}/jobs/{state.id}"
        return state

    @api.get("/jobs/{job_id}", tags=["jobs"], responses=missing)
    def get_job(job_id: str) -> JobState:
        return queue.get(job_id)

    @api.delete("/jobs/{job_id}", tags=["jobs"], responses=missing)
    async def cancel_job(job_id: str) -> JobState:
        """Stop a job, which then stores no run. A job that has finished stays as it is."""
        await run_in_threadpool(queue.cancel, job_id)
        for _ in range(_CANCEL_POLLS):
            if (state := await run_in_threadpool(queue.get, job_id)).status != "running":
                break
            await asyncio.sleep(0.05)
        return state

    @api.get("/functions", tags=["jobs"])
    def list_functions() -> dict[str, Any]:
        """The base functions with their parameters, the forms of each, and other spellings."""
        return functions.catalogue()

    @api.get("/runs", tags=["runs"])
    def list_runs(
        limit: Annotated[int, Query(ge=1, le=1000)] = 100, offset: Annotated[int, Query(ge=0)] = 0
    ) -> list[RunHead]:
        """Stored runs, newest first."""
        return store.heads(limit, offset)[0]

    @api.post("/runs", status_code=201, tags=["runs"], responses=posted)
    def publish_run(published: publishing.PublishedRun, response: Response) -> RunHead:
        """Store a run that was made elsewhere. Sending it again changes nothing."""
        run = publishing.accept(store, published)
        response.headers["Location"] = f"{api.prefix}/runs/{run.id}"
        return RunHead(**run.document.model_dump(include=set(RunHead.model_fields)))

    @lru_cache(maxsize=64)
    def document(run_id: str, stamp: object) -> str:
        return store.load(run_id).document.model_dump_json()

    @api.get("/runs/{run_id}", tags=["runs"], responses=missing, response_model=RunDocument)
    def get_run(run_id: str) -> Response:
        """The same document as `ulpwatch audit --json` prints. The id may be `latest`."""
        return Response(document(run_id, store.stamp(run_id)), media_type="application/json")

    def download(kind: str) -> dict[str, Any]:
        responses = {200: {"content": {kind: {}}}, **missing}
        return {"tags": ["runs"], "response_class": Response, "responses": responses}

    @api.get("/runs/{run_id}/{table}.parquet", **download(PARQUET))
    def get_parquet(run_id: str, table: str) -> Response:
        """One of `summary`, `regions`, `bins`, `worst` and `faults`."""
        return Response(store.load(run_id).parquet(table), media_type=PARQUET)

    @api.get("/runs/{run_id}/{table}.csv", **download("text/csv"))
    def get_csv(run_id: str, table: str) -> Response:
        """The same. Text that a spreadsheet would take for a formula starts with an apostrophe."""
        return Response(spreadsheet.csv(store.load(run_id), table), media_type="text/csv")

    @api.post("/gate", tags=["runs"], responses=_problems(400, 404, 413))
    def gate(pair: Pair) -> Verdict:
        """Judge `run` against `baseline`, as `ulpwatch compare` does."""
        return compare.runs(store.load(pair.baseline), store.load(pair.run))

    return api
