"""The same steps on a Dask cluster. A run uses one kind of worker, and one kind with a GPU."""

import json
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from ulpwatch.engine.execution import executors, processes, remote
from ulpwatch.engine.execution.steps import Step, Task
from ulpwatch.reference.errors import CancelledError, ClusterError, SubjectError
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import Spec
from ulpwatch.subjects.files import bundles

_PATIENCE = 30.0  # seconds to wait for a first worker, or for a like one after the last is lost
_FRESH = 1.0  # seconds for which the list of workers is trusted


class _DaskWorker(NamedTuple):
    kind: str  # its description, as JSON
    threads: int
    has_gpu: bool


@contextmanager
def connected(address: str, limits: processes.Limits) -> Iterator[executors.Executor]:
    try:
        import distributed
    except ModuleNotFoundError:
        raise ClusterError('Dask is not installed. Run: pip install "ulpwatch[dask]"') from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client, ExitStack() as stack:
        yield _Cluster(client, limits, stack)


class _Cluster:
    def __init__(self, client: Any, limits: processes.Limits, stack: ExitStack) -> None:
        self._client, self._limits, self._run = client, limits, secrets.token_hex(8)
        self._lock, self._checked = threading.Lock(), 0.0
        self._known: dict[str, _DaskWorker] = {}
        self._files = cache(_files)
        stack.callback(self._tell, remote.release, self._run)

        workers = list(self._await(lambda _: True, bool).values())
        self._kinds = {False: _commonest(workers)}
        if with_gpu := [each for each in workers if each.has_gpu]:
            self._kinds[True] = _commonest(with_gpu)
        self._pools: dict[bool, list[executors.Worker]] = {}
        for gpu in self._kinds:
            count = sum(each.threads for each in workers if self._suits(gpu, each))
            self._pools[gpu] = [
                stack.enter_context(closing(executors.Worker(partial(self._take, gpu))))
                for _ in range(count)
            ]
        for worker in (worker for workers in self._pools.values() for worker in workers):
            stack.callback(worker.abort)

    def workers(self, spec: Spec, on_cpu: bool) -> Sequence[executors.Worker]:
        asked = spec.device not in (None, "cpu")
        if asked and True not in self._pools:
            raise SubjectError(
                f"{spec.device} was asked for, but no Dask worker has `--resources GPU=1`."
            )
        free = spec.device is None and spec.kind not in registry.CPU_ONLY
        return self._pools[(asked or free) and True in self._pools]

    def environment(self) -> dict[str, Any]:
        usual, *others = (json.loads(kind) for kind in dict.fromkeys(self._kinds.values()))
        unlike = ((k, v) for each in others for k, v in each.items() if v != usual.get(k))
        return {**usual, **{f"GPU workers' {name}": str(value) for name, value in unlike}}

    def _suits(self, gpu: bool, worker: _DaskWorker) -> bool:
        return worker.kind == self._kinds[gpu] and worker.has_gpu >= gpu

    def _take(self, gpu: bool, step: Step, stopped: Callable[[], bool]) -> Any:
        import distributed

        lost = (distributed.KilledWorker, distributed.CancelledError, TimeoutError)
        files = self._files(step.arguments[0], step.arguments[0].spec.kind == "file:")
        files = files | (self._files(step.peer.arguments[0], False) if step.peer else {})
        for _ in range(processes.TRIES):
            like = set(self._await(partial(self._suits, gpu), stopped))
            sent = remote.RemoteStep(
                self._run, secrets.token_hex(8), step, files, Path.cwd(), self._limits
            )
            # Bound with `partial`, so that Dask does not look inside it for tasks.
            future = self._client.submit(
                partial(remote.take, sent),
                key=f"ulpwatch-{sent.ticket}",
                workers=like,
                resources={"GPU": 1} if gpu else None,
            )
            done = threading.Event()
            future.add_done_callback(lambda _, done=done: done.set())
            try:
                while not done.wait(processes.POLL):
                    if stopped():
                        self._tell(remote.stop, sent.ticket)
                        raise CancelledError
                    if not like & set(self._workers()):
                        break
                else:
                    with suppress(*lost):
                        error, value = future.result(_PATIENCE)
                        if error:
                            raise error
                        return value
            finally:
                future.release()
        raise SubjectError(f"Its Dask worker was lost {processes.TRIES} times.")

    def _await(
        self, wanted: Callable[[_DaskWorker], bool], stopped: Callable[[], bool]
    ) -> dict[str, _DaskWorker]:
        deadline = time.monotonic() + _PATIENCE
        while not (found := {name: w for name, w in self._workers().items() if wanted(w)}):
            if stopped():
                raise CancelledError
            if time.monotonic() > deadline:
                raise ClusterError(f"The Dask cluster had no suitable worker for {_PATIENCE:g} s.")
            time.sleep(processes.POLL)
        return found

    def _workers(self) -> dict[str, _DaskWorker]:
        with self._lock:
            if time.monotonic() - self._checked > _FRESH:
                self._known, self._checked = self._census(), time.monotonic()
            return self._known

    def _census(self) -> dict[str, _DaskWorker]:
        try:
            if self._client.status != "running":
                raise OSError("the connection is closed")
            present = self._client.scheduler_info(n_workers=-1)["workers"]
            new = [name for name in present if name not in self._known]
            answers = (
                self._client.run(remote.describe, workers=new, on_error="ignore") if new else {}
            )
        except OSError as error:
            raise ClusterError(f"The Dask scheduler was lost: {error}") from None
        if new and not (answers or self._known) and self._checked:
            raise ClusterError("No Dask worker can run ulpwatch. Install the same version on each.")
        found = {name: worker for name, worker in self._known.items() if name in present}
        for name, kind in answers.items():
            threads, resources = present[name]["nthreads"], present[name]["resources"]
            found[name] = _DaskWorker(json.dumps(kind), threads, "GPU" in resources)
        return found

    def _tell(self, code: Callable[[str], None], word: str) -> None:
        with suppress(Exception):  # a worker that cannot hear it tidies up by itself
            self._client.run(code, word, workers=list(self._workers()), on_error="ignore")


def _commonest(workers: Sequence[_DaskWorker]) -> str:
    kinds = sorted({each.kind for each in workers})
    return max(kinds, key=lambda kind: sum(w.threads for w in workers if w.kind == kind))


def _files(task: Task, answered: bool) -> dict[Path, bytes]:
    """The files to send. A record under audit is `answered`: its outputs come with the steps."""
    files = {} if answered else bundles.of_subject(task.spec)
    bundles.require_unchanged(task.spec)
    return files | bundles.gather([task.function_file] if task.function_file else [], [])
