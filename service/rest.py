"""The REST API, under /api/v1."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from ulpwatch.engine.models import Job, RunDocument, RunHead
from ulpwatch.engine.store import Store
from ulpwatch.service import access
from ulpwatch.service.jobs import JobState, Queue

_PARQUET = "application/vnd.apache.parquet"
_CANCEL_WAIT = 3.0


class Problem(BaseModel):
    detail: str


def _problems(**meanings: str) -> dict[int | str, dict[str, Any]]:
    return {int(code[1:]): {"model": Problem, "description": it} for code, it in meanings.items()}


def router(store: Store, queue: Queue) -> APIRouter:
    api = APIRouter(prefix="/api/v1", responses=_problems(s422="The request is not valid"))
    missing = _problems(s404="Nothing has that id")

    @api.post("/jobs", status_code=202, tags=["jobs"], responses=_problems(s429="Queue full"))
    def submit_job(job: Job, response: Response) -> JobState:
        """Queue an audit of built-in subjects. Poll the job until `done`, then get its run."""
        access.check_subjects(job)
        state = queue.submit(job)
        response.headers["Location"] = f"{api.prefix}/jobs/{state.id}"
        return state

    @api.get("/jobs/{job_id}", tags=["jobs"], responses=missing)
    def get_job(job_id: str) -> JobState:
        return queue.get(job_id)

    @api.delete("/jobs/{job_id}", tags=["jobs"], responses=missing)
    def cancel_job(job_id: str) -> JobState:
        """Stop a job, which then stores no run. A job that has finished stays as it is."""
        queue.cancel(job_id)
        deadline = time.monotonic() + _CANCEL_WAIT
        while (state := queue.get(job_id)).status == "running" and time.monotonic() < deadline:
            time.sleep(0.05)
        return state

    @api.get("/runs", tags=["runs"])
    def list_runs(
        limit: Annotated[int, Query(ge=1, le=1000)] = 100, offset: Annotated[int, Query(ge=0)] = 0
    ) -> list[RunHead]:
        """Stored runs, newest first."""
        return store.heads(limit, offset)[0]

    @api.get("/runs/{run_id}", tags=["runs"], responses=missing)
    def get_run(run_id: str) -> RunDocument:
        """The same document as `ulpwatch audit --json` prints."""
        return store.load(run_id).document

    @api.get(
        "/runs/{run_id}/{table}.parquet",
        tags=["runs"],
        response_class=Response,
        responses={200: {"content": {_PARQUET: {}}}, **missing},
    )
    def get_table(run_id: str, table: str) -> Response:
        """One of `summary`, `regions`, `bins`, `worst` and `faults`."""
        return Response(store.load(run_id).parquet(table), media_type=_PARQUET)

    return api
