"""Runs queued jobs in threads of the server: one for small jobs, and one for the rest."""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from filelock import FileLock, Timeout

from ulpwatch.engine import audit
from ulpwatch.engine.history.queries import History
from ulpwatch.engine.storage.store import DRAFT, Store
from ulpwatch.reference.errors import CancelledError, UlpwatchError
from ulpwatch.service.jobs import ClaimedJob, JobJournal, Queue, State
from ulpwatch.service.metrics import Metrics
from ulpwatch.service.settings import ServiceSettings
from ulpwatch.service.submissions import Submission

_IDLE, _REPORTING, _AFTER_A_FAILURE = 0.1, 0.25, 5.0  # seconds
_NICENESS = {True: 5, False: 15}  # requests come before small jobs, and those before large ones
_log = logging.getLogger("ulpwatch.jobs")


@dataclass(frozen=True)
class Dispatcher:
    queue: Queue
    history: History
    settings: ServiceSettings
    metrics: Metrics
    stop: threading.Event = field(default_factory=threading.Event)

    @property
    def store(self) -> Store:
        return self.history.store

    @contextmanager
    def running(self) -> Iterator[None]:
        chores = (partial(self._take_turn, True), partial(self._take_turn, False), self._index)
        threads = [
            threading.Thread(target=self._repeat, args=[each], daemon=True) for each in chores
        ]
        # While one connection stays open, SQLite does not rebuild its log for every request.
        with self.queue.opened() as anchor:
            anchor.execute("SELECT count(*) FROM cases").fetchall()
            for thread in threads:
                thread.start()
            try:
                yield
            finally:
                self.stop.set()
                for thread in threads:
                    thread.join()

    def _repeat(self, chore: Callable[[], float]) -> None:
        pause = 0.0
        while not self.stop.wait(pause):
            try:
                pause = chore()
            except Exception as error:
                _log.error("%s", error, exc_info=not isinstance(error, UlpwatchError | OSError))
                pause = _AFTER_A_FAILURE

    def _index(self) -> float:
        return 0.2 if self.history.catch_up(1.0) else 2.0

    def _take_turn(self, small: bool) -> float:
        # Servers that share a store take turns, so a job never runs twice at once.
        name = f"jobs-{'small' if small else 'large'}.lock"
        try:
            with FileLock(self.store.root / name, blocking=False):
                if job := self.queue.take(small):
                    self._settle(job, small)
                    return 0
        except Timeout:
            pass
        return _IDLE

    def _settle(self, job: ClaimedJob, small: bool) -> None:
        start, cause = time.monotonic(), None
        status: State = "done"
        _log.info("Job %s started", job.id)
        try:
            if not (job.run and self.store.holds(job.run)):
                self._run(job, small)
        except CancelledError:
            if self.queue.report(job.id, 0):  # nobody cancelled it: the server is stopping
                self.queue.release(job.id)
                _log.info("Job %s will go on at the next start", job.id)
                return
            status = "cancelled"
        except Exception as error:
            known = isinstance(error, UlpwatchError | OSError)
            status, cause = "failed", str(error) if known else repr(error)
            _log.error("Job %s: %r", job.id, cause, exc_info=not known)
        self.queue.finish(job.id, status, cause)
        self.metrics.jobs.labels(status).observe(seconds := time.monotonic() - start)
        _log.info("Job %s %s after %.1f s", job.id, status, seconds)

    def _run(self, job: ClaimedJob, small: bool) -> None:
        reported = -_REPORTING

        def progress(share: float, _: str = "") -> None:
            nonlocal reported
            if self.stop.is_set():
                raise CancelledError
            if time.monotonic() - reported > _REPORTING:
                reported = time.monotonic()
                if not self.queue.report(job.id, share):
                    raise CancelledError

        progress(0)
        submission, folder = (
            Submission.of(**job.fields),
            self.store.root / "tmp" / f"{DRAFT}job-{job.id}",
        )
        local, specs = submission.resolved(self.settings, folder)
        settings = self.settings.model_copy(update={"niceness": _NICENESS[small]})
        try:
            submission.unpack(folder)
            audit.perform(local, settings, progress, specs, JobJournal(self.queue, job.id))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
