"""The job queue, kept in SQLite beside the runs so that it outlives the server."""

import hashlib
import json
import secrets
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from ulpwatch.engine.model.result import Result
from ulpwatch.engine.model.tally import ROW, Tally
from ulpwatch.reference.errors import BusyError, ConflictError, NotFoundError, StoreError
from ulpwatch.service.submissions import Submission

State = Literal["queued", "running", "done", "failed", "cancelled"]

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS jobs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    key TEXT UNIQUE,
    digest TEXT NOT NULL,
    small INTEGER NOT NULL,
    status TEXT NOT NULL DEFAULT 'queued',
    progress REAL NOT NULL DEFAULT 0,
    cancelling INTEGER NOT NULL DEFAULT 0,
    run TEXT,
    error TEXT,
    job TEXT NOT NULL,
    sources TEXT
);
CREATE INDEX IF NOT EXISTS jobs_by_status ON jobs (status, number);
CREATE TABLE IF NOT EXISTS cases (
    job TEXT, number INTEGER, environment TEXT, result TEXT, bins BLOB, PRIMARY KEY (job, number)
);
"""
_STATE = "id, status, progress, iif(status = 'done', run, NULL) AS run, error, job"


class JobState(BaseModel):
    id: str
    status: State
    progress: float = Field(description="The share of the work done, from 0 to 1")
    run: str | None = Field(description="The run's id, once the job is done")
    error: str | None = Field(description="Why it failed. A failing subject fails only its case.")
    job: dict[str, Any] = Field(description="As submitted, without its sources")


class ClaimedJob(NamedTuple):
    id: str
    fields: dict[str, Any]
    run: str | None  # the id that an earlier try was about to publish


class Queue:
    def __init__(self, store: Path, most: int) -> None:
        self._path, self._most = store / "jobs.sqlite", most
        with self.opened() as database:
            database.executescript(_SCHEMA)

    def submit(self, job: Submission, key: str | None = None) -> JobState:
        """Queue a job. If its `key` has been used, give the job that was queued then."""
        digest = hashlib.sha256(json.dumps(job.model_dump(), sort_keys=True).encode()).hexdigest()
        for state in self._states(
            "INSERT INTO jobs (id, key, digest, small, job, sources) SELECT ?, ?, ?, ?, ?, ? "
            "WHERE (SELECT count(*) FROM jobs WHERE status = 'queued') < ? "
            f"ON CONFLICT (key) DO NOTHING RETURNING {_STATE}",
            *(secrets.token_hex(8), key, digest, job.small),
            *(job.model_dump_json(exclude={"sources"}), json.dumps(job.sources), self._most),
        ):
            return state
        for row in self.rows("SELECT id, digest FROM jobs WHERE key = ?", key):
            if row["digest"] != digest:
                raise ConflictError("That Idempotency-Key was used for another job.")
            return self.get(row["id"])
        raise BusyError(f"{self._most:,} jobs are waiting already. Try again later.")

    def get(self, job_id: str) -> JobState:
        for state in self._states(f"SELECT {_STATE} FROM jobs WHERE id = ?", job_id):
            return state
        raise NotFoundError(f"There is no job {job_id[:80]!r}.")

    def counts(self) -> dict[str, int]:
        return {row[0]: row[1] for row in self.rows("SELECT status, count(*) FROM jobs GROUP BY 1")}

    def needing_attention(self, limit: int) -> list[JobState]:
        """Unfinished jobs, and failures since the last success: those running, then the oldest."""
        return self._states(
            f"SELECT {_STATE} FROM jobs WHERE status IN ('queued', 'running') OR "
            "(status = 'failed' "
            "AND number > (SELECT coalesce(max(number), 0) FROM jobs WHERE status = 'done')) "
            "ORDER BY status != 'running', number LIMIT ?",
            limit,
        )

    def cancel(self, job_id: str) -> None:
        """A queued job is cancelled at once; a running one when its runner next reports."""
        self.rows("UPDATE jobs SET cancelling = 1 WHERE id = ?", job_id)
        update = "UPDATE jobs SET status = 'cancelled' WHERE id = ? AND status = 'queued'"
        if self.rows(f"{update} RETURNING id", job_id):
            self.finish(job_id, "cancelled")

    def take(self, small: bool) -> ClaimedJob | None:
        """Claim the oldest job of this size. Only we do, so one still `running` was cut off."""
        oldest = "SELECT min(number) FROM jobs WHERE status IN ('queued', 'running') AND small = ?"
        if self.rows(oldest, small)[0][0] is not None:
            update = f"UPDATE jobs SET status = 'running' WHERE number = ({oldest}) RETURNING *"
            for row in self.rows(update, small):
                job = json.loads(row["job"]) | {"sources": json.loads(row["sources"])}
                return ClaimedJob(row["id"], job, row["run"])
        return None

    def report(self, job_id: str, progress: float) -> bool:
        """Record progress. False if the job is to stop."""
        update = "UPDATE jobs SET progress = max(progress, ?) WHERE id = ? AND NOT cancelling"
        return bool(self.rows(f"{update} RETURNING id", progress, job_id))

    def release(self, job_id: str) -> None:
        """Put a job back into the queue. It keeps its finished cases."""
        self.rows("UPDATE jobs SET status = 'queued' WHERE id = ?", job_id)

    def finish(self, job_id: str, status: State, error: str | None = None) -> None:
        self.rows(
            "UPDATE jobs SET status = ?, error = ?, progress = max(progress, ?), "
            "sources = NULL WHERE id = ?",
            *(status, error, float(status == "done"), job_id),
        )
        self.rows("DELETE FROM cases WHERE job = ?", job_id)

    def _states(self, statement: str, *parameters: Any) -> list[JobState]:
        rows = self.rows(statement, *parameters)
        return [JobState(**{**row, "job": json.loads(row["job"])}) for row in rows]

    def rows(self, statement: str, *parameters: Any) -> list[sqlite3.Row]:
        with self.opened() as database:
            return database.execute(statement, parameters).fetchall()

    @contextmanager
    def opened(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=30, isolation_level=None)) as database:
                database.row_factory = sqlite3.Row
                yield database
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Cannot use the job queue {self._path}: {error}.") from error


class JobJournal(NamedTuple):
    """One job's finished cases. It is an `audit.Journal`."""

    queue: Queue
    job: str

    def recall(self, environment: str) -> dict[int, tuple[Result, Tally]]:
        query = "SELECT number, result, bins FROM cases WHERE job = ? AND environment = ?"
        return {
            number: (Result.model_validate_json(result), np.frombuffer(zlib.decompress(bins), ROW))
            for number, result, bins in self.queue.rows(query, self.job, environment + str(ROW))
        }

    def keep(self, environment: str, number: int, result: Result, bins: Tally) -> None:
        values = environment + str(ROW), result.model_dump_json(), zlib.compress(bins.tobytes(), 1)
        self.queue.rows("REPLACE INTO cases VALUES (?, ?, ?, ?, ?)", self.job, number, *values)

    def announce(self, run: str) -> None:
        self.queue.rows("UPDATE jobs SET run = ? WHERE id = ?", run, self.job)
