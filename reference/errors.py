"""The one exception tree. The CLI turns it into exit codes and the service into HTTP statuses."""

from collections.abc import Iterable
from difflib import get_close_matches


class UlpwatchError(Exception):
    """Something that a user can act on; the message says what."""


class UsageError(UlpwatchError, ValueError):
    """The request makes no sense as it stands."""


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


class CompileError(SubjectError):
    """A compiler refused the source. `log` is what it said."""

    def __init__(self, compiler: str, log: str) -> None:
        super().__init__(compiler, log)
        self.compiler, self.log = compiler, log

    def __str__(self) -> str:
        return f"{self.compiler} could not compile it:\n{self.log.strip()[:4000]}"


class UnsupportedError(UlpwatchError):
    """A subject lacks this function or dtype: its case ends in `unsupported`."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest valid ones."""
    names = list(valid)
    nearest = get_close_matches(name[:80].lower(), names, n=3, cutoff=0.6)
    hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    return UsageError(f"Unknown {kind} {name[:80]!r}.{hint} Choose from: {', '.join(names)}.")
