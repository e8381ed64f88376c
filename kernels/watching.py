"""How an audit steers and observes launches, even those that a subject's own Python makes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, TypeVar, get_args

from ulpwatch.kernels.fidelity import Approximation
from ulpwatch.reference.errors import OutOfBoundsError, unknown

Setting = TypeVar("Setting")
ThreadOrder = Literal["usual", "reversed", "interleaved"]
THREAD_ORDERS: tuple[ThreadOrder, ...] = get_args(ThreadOrder)


@dataclass
class LaunchLog:
    stray: str | None = None  # the first access that was out of bounds
    strays: int = 0
    emulated: set[Approximation] | None = None  # if a subject's Python had a kernel emulated
    gpus: set[str] = field(default_factory=set)  # on which it has launched one
    configurations: dict[str, list[str]] = field(default_factory=dict)  # by autotuned kernel
    triton_launches: int = 0  # that were emulated


@dataclass
class Tuning:
    """Stands in for the timing by which an autotuned kernel chooses its configuration."""

    number: int = 0  # of the configuration that each such kernel is to take
    count: int = 1  # the most that any has offered


_LOG = ContextVar[LaunchLog | None]("log", default=None)
_ORDER = ContextVar[ThreadOrder]("order", default="usual")
_TUNING = ContextVar[Tuning | None]("tuning", default=None)
_CLOCK = ContextVar[Callable[[float], None]]("clock", default=lambda _: None)
_LONGEST_BUILD = 600.0  # seconds


@contextmanager
def _set(variable: ContextVar[Setting], value: Setting) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def thread_order(order: ThreadOrder) -> AbstractContextManager[None]:
    """Run emulated threads in one of THREAD_ORDERS. A sound kernel gives the same in each."""
    if order not in THREAD_ORDERS:
        raise unknown("order", str(order), THREAD_ORDERS)
    return _set(_ORDER, order)


def current_order() -> ThreadOrder:
    return _ORDER.get()


def logging_to(log: LaunchLog) -> AbstractContextManager[None]:
    """A stray access is then logged, and raises no error."""
    return _set(_LOG, log)


def current() -> LaunchLog | None:
    return _LOG.get()


def note(error: OutOfBoundsError) -> bool:
    """Whether there is a log to take it."""
    if log := current():
        log.stray, log.strays = log.stray or str(error), log.strays + error.count
    return log is not None


def note_emulated(approximations: Sequence[Approximation]) -> None:
    if log := current():
        log.emulated = {*(log.emulated or ()), *approximations}


def tuned_by(tuning: Tuning) -> AbstractContextManager[None]:
    return _set(_TUNING, tuning)


def in_turn(configurations: Sequence[Setting]) -> list[Setting]:
    """An autotuned kernel's configurations, starting with the one that is to run now."""
    tuning = _TUNING.get() or Tuning()
    tuning.count = max(tuning.count, len(configurations))
    first = tuning.number % len(configurations)
    return [*configurations[first:], *configurations[:first]]


def note_configuration(kernel: str, configuration: str) -> None:
    if (log := current()) and configuration not in log.configurations.setdefault(kernel, []):
        log.configurations[kernel].append(configuration)


def timed_by(restart: Callable[[float], None]) -> AbstractContextManager[None]:
    """`restart` starts a call's timeout again, after so many more seconds."""
    return _set(_CLOCK, restart)


@contextmanager
def compiling() -> Iterator[None]:
    """A kernel that is compiled in the middle of a call is not taken for one that hangs."""
    _CLOCK.get()(_LONGEST_BUILD)
    try:
        with timed_by(lambda _: None):
            yield
    finally:
        _CLOCK.get()(0.0)
