"""What runs on a Dask worker: each of its threads keeps a pair of ordinary worker processes."""

import multiprocessing
import os
import tempfile
import threading
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ulpwatch.engine.execution import environment, processes
from ulpwatch.engine.execution.steps import Step
from ulpwatch.engine.model.case import FAILURES
from ulpwatch.kernels import gpu
from ulpwatch.reference.errors import CancelledError
from ulpwatch.subjects.cpus import PINS
from ulpwatch.subjects.files import bundles

_IDLE = 60.0  # seconds after which a workspace is closed, should its client have died


class RemoteStep(NamedTuple):
    run: str
    ticket: str
    step: Step
    files: dict[Path, bytes]
    start: Path  # the client's working directory
    limits: processes.Limits


class _Workspace:
    def __init__(self, limits: processes.Limits) -> None:
        self.pair = processes.ProcessPair(limits)
        self.root = tempfile.TemporaryDirectory(prefix="ulpwatch-")
        self.timer: threading.Timer | None = None

    def close(self) -> None:
        self.pair.close()
        self.root.cleanup()


_lock = threading.Lock()
_free: dict[str, list[_Workspace]] = {}  # by run
_stopped: set[str] = set()  # tickets


def describe() -> dict[str, Any]:
    """All about this worker that could change an output's bits."""
    cards = {"gpu": gpu.name_of(0)} if gpu.count() else {}
    pins = {name: os.environ[name] for name in PINS if name in os.environ}
    return environment.describe() | cards | pins


def take(sent: RemoteStep) -> tuple[Exception | None, Any]:
    """The step's error or its result. Dask would log a raised error as a fault of its own."""
    multiprocessing.current_process().daemon = False  # or it could start no process
    with _lock:
        space = _free[sent.run].pop() if _free.get(sent.run) else _Workspace(sent.limits)
    if space.timer:
        space.timer.cancel()
    try:
        root = Path(space.root.name)
        for path, content in sent.files.items():
            if not _under(root, path).exists():
                _under(root, path).parent.mkdir(parents=True, exist_ok=True)
                _under(root, path).write_bytes(content)
        step = _moved(sent.step, root, sent.start)
        return None, space.pair.take(step, lambda: sent.ticket in _stopped)
    except (*FAILURES, CancelledError) as error:
        return error, None
    finally:
        _stopped.discard(sent.ticket)
        space.timer = threading.Timer(_IDLE, release, [sent.run])
        space.timer.daemon = True
        space.timer.start()
        with _lock:
            _free.setdefault(sent.run, []).append(space)


def stop(ticket: str) -> None:
    _stopped.add(ticket)


def release(run: str) -> None:
    with _lock:
        spaces = _free.pop(run, [])
    for space in spaces:
        space.close()


def _under(root: Path, path: str | Path) -> Path:
    return root / os.path.normpath(path).lstrip("/")


def _moved(step: Step, root: Path, start: Path) -> Step:
    """The step with the client's paths moved under `root`, so its files still find each other."""

    def moved(text: str) -> str:
        return str(_under(root, text)) if text.startswith("/") else text

    task, *rest = step.arguments
    directory = _under(root, start / task.spec.directory)
    directory.mkdir(parents=True, exist_ok=True)
    # A folder that was not sent, such as a library's headers, may be on this machine too.
    both = ((f"-I{moved(f[2:])}", f) if f.startswith("-I/") else (f,) for f in task.spec.flags)
    spec = replace(task.spec, source=moved(task.spec.source), flags=tuple(chain(*both)))
    spec = bundles.identified(replace(spec, directory=str(directory)))
    file = task.function_file and _under(root, task.function_file)
    task = replace(task, spec=spec, function_file=file)
    peer = step.peer and _moved(step.peer, root, start)
    return step._replace(spec=spec, arguments=(task, *rest), peer=peer)
