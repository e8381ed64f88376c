"""What runs on a Dask worker: each of its threads keeps a bench of ordinary worker processes."""

import multiprocessing
import os
import tempfile
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ulpwatch.engine import environment, pool
from ulpwatch.engine.cases import FAILURES, Step
from ulpwatch.kernels import gpu
from ulpwatch.reference.errors import CancelledError
from ulpwatch.subjects.cpus import PINS

_IDLE = 60.0  # seconds after which a bench is closed, should its client have died


class Order(NamedTuple):
    run: str
    ticket: str
    step: Step
    files: dict[Path, bytes]
    start: Path  # the client's working directory
    limits: pool.Limits


class _Seat:
    def __init__(self, limits: pool.Limits) -> None:
        self.bench, self.root = pool.Bench(limits), tempfile.TemporaryDirectory(prefix="ulpwatch-")
        self.timer: threading.Timer | None = None

    def close(self) -> None:
        self.bench.close()
        self.root.cleanup()


_lock = threading.Lock()
_free: dict[str, list[_Seat]] = {}  # by run
_stopped: set[str] = set()  # tickets


def describe() -> dict[str, Any]:
    """Workers that differ in any of this may give other bits."""
    cards = {"gpu": gpu.name_of(0)} if gpu.count() else {}
    pins = {name: os.environ[name] for name in PINS if name in os.environ}
    return environment.describe() | cards | pins


def take(order: Order) -> tuple[Exception | None, Any]:
    """A subject's failure is a result to Dask, which would otherwise log it as its own."""
    multiprocessing.current_process().daemon = False  # or it could start no process
    with _lock:
        seat = _free[order.run].pop() if _free.get(order.run) else _Seat(order.limits)
    if seat.timer:
        seat.timer.cancel()
    try:
        root = Path(seat.root.name)
        for path, content in order.files.items():
            if not _under(root, path).exists():
                _under(root, path).parent.mkdir(parents=True, exist_ok=True)
                _under(root, path).write_bytes(content)
        step = _moved(order.step, root, order.start)
        return None, seat.bench.take(step, lambda: order.ticket in _stopped)
    except (*FAILURES, CancelledError) as error:
        return error, None
    finally:
        _stopped.discard(order.ticket)
        seat.timer = threading.Timer(_IDLE, release, [order.run])
        seat.timer.daemon = True
        seat.timer.start()
        with _lock:
            _free.setdefault(order.run, []).append(seat)


def stop(ticket: str) -> None:
    _stopped.add(ticket)


def release(run: str) -> None:
    with _lock:
        seats = _free.pop(run, [])
    for seat in seats:
        seat.close()


def _under(root: Path, path: str | Path) -> Path:
    return root / os.path.normpath(path).lstrip("/")


def _moved(step: Step, root: Path, start: Path) -> Step:
    """The client's files keep their places under `root`, so that they still find each other."""

    def moved(text: str) -> str:
        return str(_under(root, text)) if text.startswith("/") else text

    task, *rest = step.arguments
    directory = _under(root, start / task.spec.directory)
    directory.mkdir(parents=True, exist_ok=True)
    # A folder that was not sent, such as a library's headers, may be on this machine too.
    flags = [
        each
        for flag in task.spec.flags
        for each in ((f"-I{moved(flag[2:])}", flag) if flag.startswith("-I/") else (flag,))
    ]
    spec = replace(
        task.spec, source=moved(task.spec.source), directory=str(directory), flags=tuple(flags)
    )
    task = replace(task, spec=spec, function=moved(task.function))
    peer = step.peer and _moved(step.peer, root, start)
    return step._replace(spec=spec, arguments=(task, *rest), peer=peer)
