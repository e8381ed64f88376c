"""Worker processes that can be lost one at a time.

Each slot is its own one-process executor, so a crash or a hang names the task that caused it and
disturbs no other. loky starts processes without importing the user's script again.
"""

import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import loky
from loky.process_executor import BrokenProcessPool

from ulpwatch.engine import environment, worker
from ulpwatch.engine.cases import FAILURES, Step
from ulpwatch.reference.errors import CancelledError, SubjectError, UlpwatchError
from ulpwatch.subjects.base import Spec

POLL = 0.1
TRIES = 6  # for a step whose process is killed from outside
_GPU_LANES = 4  # each process holds its own CUDA context, some hundred MB of the card's memory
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


class Limits(NamedTuple):
    timeout: float = 60.0  # seconds for one call of a subject
    memory: float | None = None  # GB for one process
    niceness: int = 0


class _KilledError(SubjectError):
    """By an operator or for want of memory, and so not by the subject's own doing."""


class _Slot:
    def __init__(self, pulse: Path, limits: Limits) -> None:
        self._pulse, self._limits = pulse, limits
        self._executor: Any = None
        self._tenant: Spec | None = None

    def call(self, step: Step, stopped: Callable[[], bool], *more: Any) -> Any:
        """A crash, a hang or too much memory becomes a SubjectError."""
        for _ in range(TRIES - 1 if step.retried else 0):
            try:
                return self._result(self._submit(step, more), stopped)
            except _KilledError:
                continue
        return self._result(self._submit(step, more), stopped)

    def _submit(self, step: Step, more: Sequence[Any]) -> Future[Any]:
        """Each subject gets a process to itself, so that it cannot affect another."""
        if step.spec != self._tenant:
            self.close()
        if self._executor is None:
            self._pulse.write_bytes(worker.PULSE.pack(0, 0))
            self._tenant, given = step.spec, (self._pulse, os.getpid(), self._limits.niceness)
            self._executor = loky.ProcessPoolExecutor(
                1, initializer=worker.start, initargs=given, env=_ENVIRONMENT
            )
        try:
            future: Future[Any] = self._executor.submit(step.code, *step.arguments, *more)
        except BrokenProcessPool:  # it died while idle
            self.close()
            return self._submit(step, more)
        return future

    def _result(self, future: Future[Any], stopped: Callable[[], bool]) -> Any:
        while not wait([future], POLL).done:
            if (error := CancelledError() if stopped() else self._excess()) is not None:
                self.close()
                raise error
        try:
            return future.result()
        except BrokenProcessPool as error:
            self.close()
            found = re.search(r"\{(.*?)\}", str(error))
            how = found[1] if found else str(error)
            kind = _KilledError if re.search("^$|SIGKILL|SIGTERM", how) else SubjectError
            raise kind(f"Its process crashed: {how or 'the cause is not known'}.") from None
        except SubjectError:
            self.close()  # it may have left the process, or its GPU context, in a bad state
            raise
        except UlpwatchError:
            raise
        except Exception as error:  # the subject shares the judge's process, and may have broken it
            self.close()
            raise SubjectError(f"Its outputs could not be judged: {error!r}") from error

    def _excess(self) -> SubjectError | None:
        since, process = worker.PULSE.unpack(self._pulse.read_bytes())
        timeout, memory, _ = self._limits
        if since > 0 and time.monotonic() - since > timeout:
            return SubjectError(
                f"It hung: one call passed the timeout of {timeout:g} s and was stopped. "
                "If it is only slow, raise --timeout."
            )
        if memory and process and _resident(process) > memory * 1e9:
            return SubjectError(f"It passed the limit of {memory:g} GB. See --memory-limit.")
        return None

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(kill_workers=True)
            self._executor = None


def _resident(process: int) -> int:
    import psutil

    try:
        return int(psutil.Process(process).memory_info().rss)
    except psutil.Error:
        return 0


class Bench:
    """One core's worth. Its two processes take turns, and pass outputs through a file."""

    def __init__(self, limits: Limits) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="ulpwatch-")
        self._own, self._beside = (_Slot(Path(self._folder.name, name), limits) for name in "ab")

    def take(self, step: Step, stopped: Callable[[], bool] = bool) -> Any:
        """With a peer, gives the peer's result or failure as well as the step's result."""
        if step.peer is None:
            return self._own.call(step, stopped)
        outputs = Path(self._folder.name, "y")
        try:
            theirs = self._beside.call(step.peer, stopped, outputs)
        except FAILURES as error:
            return error, self._own.call(step, stopped)
        return theirs, self._own.call(step, stopped, outputs)

    def close(self) -> None:
        self._own.close()
        self._beside.close()
        self._folder.cleanup()


class Lane:
    """Takes one step at a time, in a thread of its own."""

    def __init__(self, take: Callable[[Step, Callable[[], bool]], Any]) -> None:
        self._take, self._thread, self._stop = take, ThreadPoolExecutor(1), threading.Event()

    def submit(self, step: Step) -> Future[Any]:
        self._stop = threading.Event()
        return self._thread.submit(self._take, step, self._stop.is_set)

    def abort(self) -> None:
        self._stop.set()

    def close(self) -> None:
        self.abort()
        self._thread.shutdown()


class Crew(Protocol):
    """Where steps run: this machine's processes, or a cluster's."""

    def lanes(self, spec: Spec, on_cpu: bool) -> Sequence[Lane]:
        """Those that may run this subject. `on_cpu` says that it is known not to use a GPU."""

    def environment(self) -> dict[str, Any]:
        """What the lanes run on."""


class _Local(NamedTuple):
    every: list[Lane]

    def lanes(self, spec: Spec, on_cpu: bool) -> Sequence[Lane]:
        return self.every if on_cpu else self.every[:_GPU_LANES]

    def environment(self) -> dict[str, Any]:
        return environment.describe()


@contextmanager
def local(count: int | None = None, limits: Limits | None = None) -> Iterator[Crew]:
    """`count` lanes, or one for each core. A process starts when its lane is first used."""
    with ExitStack() as stack:
        made = range(count or loky.cpu_count())
        benches = [stack.enter_context(closing(Bench(limits or Limits()))) for _ in made]
        lanes = [stack.enter_context(closing(Lane(bench.take))) for bench in benches]
        for lane in lanes:
            stack.callback(lane.abort)
        yield _Local(lanes)
