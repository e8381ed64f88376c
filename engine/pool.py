"""Worker processes that can be lost one at a time.

Each slot is its own one-process executor, so a crash or a hang names the task that caused it and
disturbs no other. loky starts processes without importing the user's script again.
"""

import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import loky
from loky.process_executor import BrokenProcessPool

from ulpwatch.engine import worker
from ulpwatch.reference.errors import SubjectError, UlpwatchError
from ulpwatch.subjects.base import Spec

T = TypeVar("T")
POLL = 0.1
_ENVIRONMENT = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR")},
    "VECLIB_MAXIMUM_THREADS": "1",
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e12",  # it would take importing a framework for a leak
    "LP_NUM_THREADS": "1",  # Mesa's
    "PJRT_NPROC": "1",  # JAX's
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the workers share a GPU
    # Keep each batch's arrays on glibc's heap; mapping them afresh costs more than judging them.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}


class Slot:
    def __init__(self, pulse: Path, timeout: float) -> None:
        self._pulse, self._timeout = pulse, timeout
        self._executor: Any = None
        self._tenant: Spec | None = None

    def submit(self, spec: Spec | None, code: Callable[..., T], *arguments: Any) -> Future[T]:
        """Each subject gets a process to itself, so that it cannot affect another."""
        if spec != self._tenant:
            self.close()
        if self._executor is None:
            self._pulse.write_bytes(worker.PULSE.pack(0))
            self._tenant = spec
            self._executor = loky.ProcessPoolExecutor(
                1, initializer=worker.start, initargs=(self._pulse, os.getpid()), env=_ENVIRONMENT
            )
        try:
            future: Future[T] = self._executor.submit(code, *arguments)
        except BrokenProcessPool:  # it died while idle
            self.close()
            return self.submit(spec, code, *arguments)
        return future

    def finished(self, future: Future[Any]) -> bool:
        """Whether `result` would return at once."""
        (since,) = worker.PULSE.unpack(self._pulse.read_bytes())
        return future.done() or (since > 0 and time.monotonic() - since > self._timeout)

    def result(self, future: Future[T]) -> T:
        """Wait for the task. A crash or a hang becomes a SubjectError."""
        while not self.finished(future):
            wait([future], POLL)
        if not future.done():
            self.close()
            raise SubjectError(
                f"It hung: one call passed the timeout of {self._timeout:g} s and was stopped. "
                "If it is only slow, raise --timeout."
            )
        try:
            return future.result()
        except BrokenProcessPool as error:
            self.close()
            how = re.search(r"\{(.*?)\}", str(error))
            raise SubjectError(f"Its process crashed: {how[1] if how else error}.") from None
        except SubjectError:
            self.close()  # it may have left the process, or its GPU context, in a bad state
            raise
        except UlpwatchError:
            raise
        except Exception as error:  # the subject shares the judge's process, and may have broken it
            self.close()
            raise SubjectError(f"Its outputs could not be judged: {error!r}") from error

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(kill_workers=True)
            self._executor = None


class Lane(NamedTuple):
    """One core's worth: its two processes take turns, and pass outputs through a file."""

    own: Slot
    beside: Slot
    scratch: Path


@contextmanager
def lanes(count: int | None, timeout: float) -> Iterator[list[Lane]]:
    """`count` lanes, or one for each core. A process starts when its slot is first used."""
    with tempfile.TemporaryDirectory(prefix="ulpwatch-") as folder, ExitStack() as stack:

        def slot(name: str) -> Slot:
            return stack.enter_context(closing(Slot(Path(folder, name), timeout)))

        numbers = range(count or loky.cpu_count())
        yield [Lane(slot(f"a{n}"), slot(f"b{n}"), Path(folder, f"y{n}")) for n in numbers]
