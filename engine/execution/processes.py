"""Worker processes that can be lost one at a time.

Each process is a loky executor of its own, so a crash or a hang names the step that caused it and
disturbs no other. loky starts processes without importing the user's script again.
"""

import os
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, NamedTuple

import loky
from loky.process_executor import BrokenProcessPool

from ulpwatch.engine.execution import worker
from ulpwatch.engine.execution.steps import Step
from ulpwatch.engine.model.case import FAILURES
from ulpwatch.reference.errors import CancelledError, KilledError, SubjectError, UlpwatchError
from ulpwatch.subjects import registry
from ulpwatch.subjects.abi import inference
from ulpwatch.subjects.base import Spec

POLL = 0.1
TRIES = 6  # for a step whose process is killed from outside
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


class _Process:
    def __init__(self, heartbeat: Path, limits: Limits) -> None:
        self._heartbeat, self._limits = heartbeat, limits
        self._executor: Any = None
        self._subject: Spec | None = None

    def call(self, step: Step, stopped: Callable[[], bool], *more: Any) -> Any:
        """Take a step. A crash, a hang or too much memory becomes a SubjectError."""
        for _ in range(TRIES - 1 if step.retried else 0):
            try:
                return self._result(self._submit(step, more), stopped)
            except KilledError:
                continue
        return self._result(self._submit(step, more), stopped)

    def _submit(self, step: Step, more: Sequence[Any]) -> Future[Any]:
        """Each subject, and each version of its files, gets a new process to itself."""
        if step.spec != self._subject:
            self.close()
        if self._executor is None:
            self._heartbeat.write_bytes(worker.HEARTBEAT.pack(0, 0))
            self._subject, given = step.spec, (self._heartbeat, os.getpid(), self._limits.niceness)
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
            if (error := CancelledError() if stopped() else self._broken_limit()) is not None:
                self.close()
                raise error
        try:
            return future.result()
        except BrokenProcessPool as error:
            self.close()
            raise _crash(str(error), self._subject) from None
        except SubjectError:
            self.close()  # it may have left the process, or its GPU context, in a bad state
            raise
        except UlpwatchError:
            raise
        except Exception as error:  # the subject shares the judge's process, and may have broken it
            self.close()
            raise SubjectError(f"Its outputs could not be judged: {error!r}") from error

    def _broken_limit(self) -> SubjectError | None:
        since, process = worker.HEARTBEAT.unpack(self._heartbeat.read_bytes())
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


def _crash(said: str, spec: Spec | None) -> SubjectError:
    """loky tells how a process ended in its message alone, such as `{SIGSEGV(-11)}`."""
    how = found[1] if (found := re.search(r"\{(.*?)\}", said)) else said
    message = f"Its process crashed: {how or 'the cause is not known'}."
    name = how.partition("(")[0]
    if name in ("", "SIGKILL", "SIGTERM"):
        return KilledError(message, out_of_memory=name == "SIGKILL")
    is_guessed = spec and spec.kind in registry.COMPILED and not (spec.signature and spec.grid)
    if spec and is_guessed and name in ("SIGSEGV", "SIGBUS", "SIGABRT"):
        message += (
            " If it works on arrays, our launch may be the cause. "
            f"{inference.what_to_declare(spec)}"
        )
    return SubjectError(message)


def _resident(process: int) -> int:
    import psutil

    try:
        return int(psutil.Process(process).memory_info().rss)
    except psutil.Error:
        return 0


class ProcessPair:
    """The processes of one core: a subject's, and that of the one it is compared with."""

    def __init__(self, limits: Limits) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="ulpwatch-")
        self._main, self._peer = (_Process(Path(self._folder.name, name), limits) for name in "ab")

    def take(self, step: Step, stopped: Callable[[], bool] = bool) -> Any:
        """The step's result. With a peer, that comes after the peer's result or its error."""
        if step.peer is None:
            return self._main.call(step, stopped)
        outputs = Path(self._folder.name, "y")
        try:
            theirs = self._peer.call(step.peer, stopped, outputs)
        except FAILURES as error:
            return error, self._main.call(step, stopped)
        return theirs, self._main.call(step, stopped, outputs)

    def close(self) -> None:
        self._main.close()
        self._peer.close()
        self._folder.cleanup()
