"""The job queue, kept in SQLite beside the runs so that it outlives the server."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from ulpwatch.engine.models import Job
from ulpwatch.reference.errors import BusyError, NotFoundError, StoreError

State = Literal["queued", "running", "done", "failed", "cancelled"]
MOST_QUEUED = 1000

_SCHEMA = """
CREATE TABLE IF NOT EXISTS jobs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    job TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'queued',
    progress REAL NOT NULL DEFAULT 0,
    cancelling INTEGER NOT NULL DEFAULT 0,
    run TEXT,
    error TEXT
);
CREATE INDEX IF NOT EXISTS jobs_by_status ON jobs (status, number);
"""


class JobState(BaseModel):
    id: str
    status: State
    progress: float = Field(description="The share of the work done, from 0 to 1")
    run: str | None = Field(description="The run's id, once the job is done")
    error: str | None = Field(description="Why it failed. A failing subject fails only its case.")
    job: Job


class Queue:
    def __init__(self, store: Path) -> None:
        self._path = store / "jobs.sqlite"
        with self._database() as database:
            database.execute("PRAGMA journal_mode = WAL")
            database.executescript(_SCHEMA)

    def submit(self, job: Job) -> JobState:
        added = self._query(
            "INSERT INTO jobs (id, job) SELECT ?, ? "
            "WHERE (SELECT count(*) FROM jobs WHERE status = 'queued') < ? RETURNING *",
            secrets.token_hex(8),
            job.model_dump_json(),
            MOST_QUEUED,
        )
        if not added:
            raise BusyError(f"{MOST_QUEUED} jobs are waiting already. Try again later.")
        return added[0]

    def get(self, job_id: str) -> JobState:
        for state in self._query("SELECT * FROM jobs WHERE id = ?", job_id):
            return state
        raise NotFoundError(f"There is no job {job_id[:80]!r}.")

    def noteworthy(self, limit: int) -> list[JobState]:
        """Unfinished jobs, and failures since the last success, oldest first."""
        return self._query(
            "SELECT * FROM jobs WHERE status IN ('queued', 'running') OR (status = 'failed' AND "
            "number > (SELECT coalesce(max(number), 0) FROM jobs WHERE status = 'done')) "
            "ORDER BY number LIMIT ?",
            limit,
        )

    def cancel(self, job_id: str) -> None:
        """A queued job is cancelled at once; a running one when its runner next reports."""
        self._query(
            "UPDATE jobs SET cancelling = 1, status = iif(status = 'queued', 'cancelled', status) "
            "WHERE id = ?",
            job_id,
        )

    def take(self) -> JobState | None:
        """The oldest job to run. Only one runner calls this, so one still `running` was cut off."""
        taken = self._query(
            "UPDATE jobs SET status = 'running', progress = 0 WHERE number = "
            "(SELECT min(number) FROM jobs WHERE status IN ('queued', 'running')) RETURNING *"
        )
        return taken[0] if taken else None

    def report(self, job_id: str, progress: float) -> bool:
        """Record progress. False if the job is to stop."""
        update = "UPDATE jobs SET progress = ? WHERE id = ? AND NOT cancelling RETURNING *"
        return bool(self._query(update, progress, job_id))

    def finish(
        self, job_id: str, status: State, run: str | None = None, error: str | None = None
    ) -> None:
        self._query(
            "UPDATE jobs SET status = ?, run = ?, error = ?, progress = max(progress, ?) "
            "WHERE id = ?",
            status,
            run,
            error,
            float(status == "done"),
            job_id,
        )

    def _query(self, statement: str, *parameters: Any) -> list[JobState]:
        with self._database() as database:
            rows = database.execute(statement, parameters).fetchall()
        return [JobState(**{**row, "job": Job.model_validate_json(row["job"])}) for row in rows]

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=30, isolation_level=None)) as database:
                database.row_factory = sqlite3.Row
                yield database
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Cannot use the job queue {self._path}: {error}.") from error
