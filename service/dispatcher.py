"""Runs queued jobs, one after another, in a thread of the server."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from ulpwatch.engine.audit import perform
from ulpwatch.engine.settings import Settings
from ulpwatch.engine.store import Store
from ulpwatch.reference.errors import CancelledError, UlpwatchError
from ulpwatch.service.jobs import JobState, Queue

_IDLE = 0.2
_log = logging.getLogger("uvicorn.error")


@contextmanager
def running(queue: Queue, settings: Settings) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=_dispatch, args=(queue, settings, stop), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _dispatch(queue: Queue, settings: Settings, stop: threading.Event) -> None:
    # Servers that share a store take turns, so a job never runs twice at once.
    turn = FileLock(Store(settings.store).root / "jobs.lock", blocking=False)
    while not stop.is_set():
        try:
            with turn:
                if state := queue.take():
                    _run(queue, settings, stop, state)
                    continue
        except Timeout:
            pass
        except (UlpwatchError, OSError) as error:
            _log.error("%s", error)
            stop.wait(5)
        stop.wait(_IDLE)


def _run(queue: Queue, settings: Settings, stop: threading.Event, state: JobState) -> None:
    def progress(share: float, _: str) -> None:
        if not queue.report(state.id, share) or stop.is_set():
            raise CancelledError

    try:
        run = perform(state.job, settings, progress)
    except CancelledError:
        # A job that the server's own end cut off is taken up again at the next start.
        queue.finish(state.id, "queued" if queue.report(state.id, 0) else "cancelled")
    except Exception as error:
        known = isinstance(error, UlpwatchError)
        _log.error("Job %s failed: %s", state.id, error, exc_info=not known)
        queue.finish(state.id, "failed", error=str(error) if known else repr(error))
    else:
        queue.finish(state.id, "done", run=run.id)
        _log.info("Job %s is done: /runs/%s", state.id, run.id)
