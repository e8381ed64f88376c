"""Executors: where steps run. This module has the local one, and `cluster` the one for Dask."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple, Protocol

import loky

from ulpwatch.engine.execution import environment
from ulpwatch.engine.execution.processes import Limits, ProcessPair
from ulpwatch.engine.execution.steps import Step
from ulpwatch.subjects.base import Spec

_GPU_WORKERS = 4  # each process holds its own CUDA context, some hundred MB of the card's memory


class Worker:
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


class Executor(Protocol):
    def workers(self, spec: Spec, on_cpu: bool) -> Sequence[Worker]:
        """The workers that may run this subject. With `on_cpu`, it is known to use no GPU."""

    def environment(self) -> dict[str, Any]:
        """What the workers run on."""


class _Local(NamedTuple):
    every: list[Worker]

    def workers(self, spec: Spec, on_cpu: bool) -> Sequence[Worker]:
        return self.every if on_cpu else self.every[:_GPU_WORKERS]

    def environment(self) -> dict[str, Any]:
        return environment.describe()


@contextmanager
def local(count: int | None = None, limits: Limits | None = None) -> Iterator[Executor]:
    """`count` workers, or one for each core. A process starts when it is first needed."""
    with ExitStack() as stack:
        made = range(count or loky.cpu_count())
        pairs = [stack.enter_context(closing(ProcessPair(limits or Limits()))) for _ in made]
        workers = [stack.enter_context(closing(Worker(pair.take))) for pair in pairs]
        for worker in workers:
            stack.callback(worker.abort)
        yield _Local(workers)
