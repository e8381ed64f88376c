"""The one exception tree. The CLI turns it into exit codes and the service into HTTP statuses."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UlpwatchError(Exception):
    """Something that a user can act on; the message says what."""


class UsageError(UlpwatchError, ValueError):
    """The request makes no sense as it stands."""


class FormulaError(UsageError):
    """A user's function has no value at some input, though it may have one at others."""


class NotFoundError(UlpwatchError, LookupError):
    """No run or job has that id."""


class StoreError(UlpwatchError):
    """The store cannot be read or written."""


class ForbiddenError(UlpwatchError):
    """This server does not allow that."""


class ConflictError(UlpwatchError):
    """A key or an id belongs to something else."""


class ServerError(UlpwatchError):
    """A server could not be reached, or refused."""


class ClusterError(UlpwatchError):
    """A Dask cluster cannot do the work."""


class BusyError(UlpwatchError):
    """The job queue is full."""


class CancelledError(UlpwatchError):
    """The audit was stopped on request."""


class SubjectError(UlpwatchError):
    """A subject could not be loaded or run: its case ends in `error`."""


class UnconfirmedError(SubjectError):
    """We could not confirm how to call a subject. The message says what to declare."""


class RefusedError(SubjectError):
    """A subject's host code would not make this call: it failed an assertion, threw or exited."""


class LaunchError(SubjectError):
    """A GPU would refuse this launch: its grid, its block or its arguments."""


class MisalignedError(SubjectError):
    """An emulated kernel made a misaligned access, which faults on a GPU."""


class OutOfBoundsError(SubjectError):
    """A routine went outside its arrays, in `count` accesses or elements."""

    def __init__(self, message: str, count: int = 0) -> None:
        super().__init__(message)
        self.count = count


class InputChangedError(SubjectError):
    """In a probe, a subject wrote to an input that is not declared in place."""


class DeviceError(SubjectError):
    """A call failed on a GPU, after which the process may not be able to use it."""


class KilledError(SubjectError):
    """A subject's process was ended from outside: by an operator, or for want of memory."""

    def __init__(self, message: str, out_of_memory: bool = False) -> None:
        super().__init__(message)
        self.out_of_memory = out_of_memory


class CompileError(SubjectError):
    """A compiler refused the source. `log` is what it said."""

    def __init__(self, compiler: str, log: str) -> None:
        super().__init__(compiler, log)
        self.compiler, self.log = compiler, log

    def __str__(self) -> str:
        return f"{self.compiler} could not compile it:\n{self.log.strip()[:4000]}"


class UnsupportedError(UlpwatchError):
    """A subject lacks this function or dtype: its case ends in `unsupported`."""


class NotInstalledError(UnsupportedError):
    """A package or a program is missing, and the message gives the command that installs it."""


@contextmanager
def file_errors(
    opening: str, kind: type[UlpwatchError] = UsageError, *more: type[Exception]
) -> Iterator[None]:
    """Turn an OSError, or one of `more`, into a message such as `Cannot read FILE: the cause.`"""
    try:
        yield
    except UlpwatchError:
        raise
    except (OSError, *more) as error:  # type: ignore[misc]
        cause = os.strerror(error.errno) if getattr(error, "errno", None) else str(error)
        raise kind(f"{opening}: {cause.partition(os.linesep)[0].rstrip('.')}.") from error


def not_an_array(given: object, wanted: str) -> SubjectError:
    """The error for what a user's callable returned."""
    advice = " If it works in place, give --signature xy." if given is None else ""
    return SubjectError(f"It returned a {type(given).__name__}, not {wanted}.{advice}")


def unknown(kind: str, name: str, valid: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest valid ones."""
    names = list(valid)
    nearest = get_close_matches(name[:80].lower(), names, n=3, cutoff=0.6)
    hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    return UsageError(f"Unknown {kind} {name[:80]!r}.{hint} Choose from: {', '.join(names)}.")
