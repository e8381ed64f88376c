"""What runs in a worker process: loading a subject, and calling it under watch."""

import ctypes
import ctypes.util
import faulthandler
import mmap
import os
import signal
import struct
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference import custom, formats
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import Kernel, Run, Spec

T = TypeVar("T")
PULSE = struct.Struct("dq")
"""The pulse file holds the monotonic time from which the timeout runs, or 0, and the process id."""
LOADING_GRACE = 30.0  # seconds beyond the timeout, for importing a framework and compiling
_PACKAGE = {str(Path(module.__file__ or "").parent) for module in (registry, formats)}
_PACKAGE.add(str(Path(__file__).parent))


@dataclass(frozen=True)
class Task:
    spec: Spec
    function: str
    dtype: str

    @classmethod
    def of(cls, spec: Spec, function: Function, fmt: formats.Format) -> "Task":
        return cls(spec, function.spelling or function.name, fmt.name)

    @property
    def definition(self) -> Function:
        return custom.lookup(self.function)

    @property
    def fmt(self) -> formats.Format:
        return formats.lookup(self.dtype)


class _Watch:
    """Runs a subject's code with a pulse for the parent, and in its own floating-point mode.

    A subject may turn on flush-to-zero or change the rounding direction, as fast-math libraries do
    when loaded. That mode is part of what is audited, but it must never reach the judge.
    """

    def __init__(self, pulse: Path) -> None:
        with pulse.open("r+b") as file:
            self._pulse = mmap.mmap(file.fileno(), PULSE.size)
        self._libm = ctypes.CDLL(ctypes.util.find_library("m"))
        self._ours, self._theirs = (ctypes.create_string_buffer(256) for _ in range(2))
        self._libm.fegetenv(self._ours)
        self._libm.fegetenv(self._theirs)

    def call(self, code: Callable[..., T], *arguments: Any, grace: float = 0.0) -> T:
        PULSE.pack_into(self._pulse, 0, time.monotonic() + grace, os.getpid())
        self._libm.fesetenv(self._theirs)
        try:
            with np.errstate(all="ignore"):
                return code(*arguments)
        except (SubjectError, UnsupportedError):
            raise
        except BaseException as error:
            raise SubjectError(_describe(error)) from None
        finally:
            self._libm.fegetenv(self._theirs)
            self._libm.fesetenv(self._ours)
            PULSE.pack_into(self._pulse, 0, 0.0, os.getpid())


_watch: _Watch


def start(pulse: Path, parent: int, niceness: int) -> None:
    """Set the process up. The parent handles Ctrl-C, reports crashes and owns standard output."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)
    os.nice(niceness)
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()
    watch(pulse)


def watch(pulse: Path) -> None:
    global _watch
    _watch = _Watch(pulse)


def _leave_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def describe(kind: str) -> str:
    return _watch.call(lambda: registry.adapter(kind).describe(), grace=LOADING_GRACE)


@lru_cache(maxsize=1)
def load(task: Task) -> Kernel:
    function, fmt = task.definition, task.fmt

    def loaded() -> Kernel:
        with chdir(task.spec.directory or "."):
            return registry.adapter(task.spec.kind).load(task.spec, function, fmt)

    faulthandler.disable()
    return _watch.call(loaded, grace=LOADING_GRACE)


def call(code: Run, inputs: list[NDArray[Any]], grace: float = 0.0) -> NDArray[Any]:
    shape, dtype = inputs[0].shape, inputs[0].dtype
    y: object = _watch.call(code, *inputs, grace=grace)
    if not isinstance(y, np.ndarray):
        raise SubjectError(f"It returned a {type(y).__name__}, not a NumPy array.")
    if y.shape != shape:
        raise SubjectError(f"It returned shape {y.shape} for inputs of shape {shape}.")
    if y.dtype != dtype:
        raise SubjectError(f"It returned dtype {y.dtype} for {dtype} inputs.")
    return np.require(y, requirements=["C", "A", "W", "E"])


def _describe(error: BaseException) -> str:
    """The exception, and the last line of the user's own code that it passed."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if str(Path(frame.filename).parent) not in _PACKAGE
        and "site-packages" not in frame.filename
        and not frame.filename.startswith("<frozen")
    ]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    message = f"It raised {type(error).__name__}: {str(error)[:2000]}".rstrip(": ") + place
    if "Tensor, not numpy.ndarray" in message:
        message += ". For a callable on tensors, use torch:... or framework='torch'."
    return message.encode(errors="replace").decode()
