"""What runs in a worker process: loading a subject, and calling it under supervision."""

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
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ulpwatch.engine.execution.steps import Task
from ulpwatch.kernels import watching
from ulpwatch.reference.errors import DeviceError, SubjectError, UnsupportedError
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import Kernel, RuntimeInfo
from ulpwatch.subjects.files import bundles
from ulpwatch.subjects.memory import HostArray, wrong_dtype

T = TypeVar("T")
HEARTBEAT = struct.Struct("dq")
"""A file with the monotonic time from which the timeout runs, or 0, and the process's id."""
_DEVICE_FAULTS = ("CUDARuntimeError", "CUDADriverError", "AcceleratorError")  # CuPy's and torch's
LOADING_GRACE = 30.0  # seconds beyond the timeout, for importing a framework and compiling


class _Supervisor:
    """Runs a subject's code with a heartbeat for the parent, and in its own floating-point mode.

    A subject may turn on flush-to-zero or change the rounding direction, as fast-math libraries do
    when loaded. That mode is part of what is audited, but it must never reach the judge.
    """

    def __init__(self, heartbeat: Path) -> None:
        with heartbeat.open("r+b") as file:
            self._heartbeat = mmap.mmap(file.fileno(), HEARTBEAT.size)
        self._libm = ctypes.CDLL(ctypes.util.find_library("m"))
        self._ours, self._theirs = (ctypes.create_string_buffer(256) for _ in range(2))
        self._libm.fegetenv(self._ours)
        self._libm.fegetenv(self._theirs)
        self.log = watching.LaunchLog()

    def call(self, code: Callable[..., T], *arguments: Any, grace: float = 0.0) -> T:
        def restart(delay: float) -> None:
            HEARTBEAT.pack_into(self._heartbeat, 0, time.monotonic() + grace + delay, os.getpid())

        restart(0.0)
        self._libm.fesetenv(self._theirs)
        logging = watching.logging_to(watching.current() or self.log)
        try:
            with np.errstate(all="ignore"), logging, watching.timed_by(restart):
                return code(*arguments)
        except (SubjectError, UnsupportedError):
            raise
        except BaseException as error:
            kind = DeviceError if type(error).__name__ in _DEVICE_FAULTS else SubjectError
            raise kind(_describe(error)) from None
        finally:
            self._libm.fegetenv(self._theirs)
            self._libm.fesetenv(self._ours)
            HEARTBEAT.pack_into(self._heartbeat, 0, 0.0, os.getpid())


_supervisor: _Supervisor


def start(heartbeat: Path, parent: int, niceness: int) -> None:
    """Set the process up. The parent handles Ctrl-C, reports crashes and owns standard output."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)
    os.nice(niceness)
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()
    supervise(heartbeat)


def supervise(heartbeat: Path) -> None:
    global _supervisor
    _supervisor = _Supervisor(heartbeat)


def _leave_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def describe(kind: str) -> str:
    return supervised(lambda: registry.adapter(kind).describe())


def supervised(code: Callable[[], T]) -> T:
    """Run code that may import a framework or call a compiler."""
    return _supervisor.call(code, grace=LOADING_GRACE)


@lru_cache(maxsize=1)
def load(task: Task) -> Kernel:
    function, fmt = task.function, task.fmt

    def loaded() -> Kernel:
        bundles.require_utf8(task.spec)
        with chdir(task.spec.directory or "."):
            kernel = registry.adapter(task.spec.kind).load(task.spec, function, fmt)
        bundles.require_unchanged(task.spec)
        return replace(kernel, out=function.out, function=function)

    faulthandler.disable()
    _supervisor.log = watching.LaunchLog()
    return _supervisor.call(loaded, grace=LOADING_GRACE)


def runtime(task: Task) -> RuntimeInfo:
    """Where the subject has run. A stray access is told once."""
    found = load(task).runtime.with_launches(_supervisor.log)
    _supervisor.log.stray = None
    return found


def call(kernel: Kernel, inputs: list[HostArray], grace: float = 0.0) -> HostArray:
    """The outputs for these host arrays, checked, in an array that compiled code can read.

    Any configuration of an autotuned kernel may ship, so each is run, and each input gets the
    worst of its outputs.
    """
    if not (kernel.autotuned and kernel.function):
        return _call_once(kernel, inputs, grace)
    before, tuning, outputs = [x.copy() for x in inputs], watching.Tuning(), []
    while tuning.number < tuning.count:
        for x, was in zip(inputs, before, strict=True):
            x[...] = was  # it may work in place
        with watching.tuned_by(tuning):
            outputs.append(_call_once(kernel, inputs, grace).copy())
        tuning.number += 1
    if len(outputs) == 1:
        return outputs[0]
    from ulpwatch.engine.judging import configurations  # Numba is slow to import

    return configurations.worst(kernel.function, before, outputs)


def _call_once(kernel: Kernel, inputs: list[HostArray], grace: float) -> HostArray:
    shape, dtype = inputs[0].shape, inputs[0].dtype
    y = _supervisor.call(kernel.from_host, *inputs, grace=grace)
    if y.shape != shape:
        raise SubjectError(f"It returned shape {y.shape} for inputs of shape {shape}.")
    if y.dtype != (kernel.out.dtype if kernel.out else dtype):
        raise wrong_dtype(str(y.dtype), str(dtype), kernel.out)
    return np.require(y, requirements=["C", "A", "W", "E"])


def _describe(error: BaseException) -> str:
    """The exception, and the last line of the user's own code that it passed."""
    lines = [
        f" ({Path(file).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("ulpwatch.")
        and "site-packages" not in (file := frame.f_code.co_filename)
        and not file.startswith("<frozen")
    ]
    place = lines[-1] if lines else ""
    message = f"It raised {type(error).__name__}: {str(error)[:2000]}".rstrip(": ") + place
    if "Tensor, not numpy.ndarray" in message:
        message += ". For a callable on tensors, use torch:... or framework='torch'."
    return message.encode(errors="replace").decode()
