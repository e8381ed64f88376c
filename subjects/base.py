"""What every adapter is given, and what it gives back."""

import hashlib
import math
import platform
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from ulpwatch.kernels.fidelity import Approximation, Fidelity
from ulpwatch.kernels.watching import LaunchLog, ThreadOrder
from ulpwatch.reference.errors import SubjectError, file_errors
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.memory import HOST, HostArray, Memory
from ulpwatch.subjects.views import TensorView, ViewOutcome

ArrayFunction = Callable[..., Any]
_MOST_LISTED = 60
MOST_MULTIPLE = 2**14
DECLARED = ("signature", "grid", "block", "multiple", "aligned", "setup")
"""The options that say how a subject is called."""


class MissingNameError(SubjectError):
    """A source has no such name. `names` are those that it has."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


@dataclass(frozen=True)
class Spec:
    """A subject as the user named it. It can be sent to a worker; nothing is loaded yet."""

    typed: str
    kind: str
    source: str = ""  # a file or module; empty for a built-in subject or a pickled callable
    name: str = ""
    device: str | None = None  # "cpu" or "cuda:N"; None takes the GPU where there is one
    pickled: bytes = field(default=b"", repr=False)
    flags: tuple[str, ...] = ()  # for its compiler
    signature: str | None = None  # what each parameter is, where that is not clear
    grid: str | None = None  # a kernel's blocks, such as `n/256` or `rows,cols/128`
    block: int | str | None = None  # the threads of each, likewise
    multiple: int | None = None  # it is only ever given a multiple of so many elements, or columns
    aligned: int | None = None  # bytes, to which its arrays always are
    setup: str | None = None  # a function of its file, to call first
    dtype_declared: bool = False  # by giving a signature, and naming one dtype only
    directory: str = ""  # what relative paths start from, if not the working directory
    nameless: bool = False  # no command line can name it as it was typed
    uploaded: bool = False  # its directory is the service's, and means nothing to a reader
    alias: str | None = None  # the `name` that a suite gave it
    # Set by `bundles.identified`, so that an edited file makes another subject:
    source_sha256: str | None = None
    includes_sha256: str | None = None

    @property
    def label(self) -> str:
        return self.alias or self.typed

    @property
    def built_in(self) -> bool:
        return not self.kind.endswith(":")

    def gpu(self, count: Callable[[], int]) -> int | None:
        """The GPU to run on, or None for the CPU. A missing device is never replaced."""
        if self.device == "cpu":
            return None
        present = count()
        if self.device is None:
            return 0 if present else None
        index = int(self.device.removeprefix("cuda:"))
        if index >= present:
            raise SubjectError(
                f"{self.device} was asked for, but {self.kind.rstrip(':')} finds "
                f"{present or 'no'} CUDA device{'' if present == 1 else 's'} here."
            )
        return index

    def text(self) -> str:
        return self.content().decode("utf-8-sig", errors="replace").replace("\r\n", "\n")

    def content(self) -> bytes:
        with file_errors(f"Cannot read {self.source}", SubjectError):
            return Path(self.source).read_bytes()

    def missing(self, names: Iterable[str]) -> SubjectError:
        """The error for a NAME that the source lacks. It lists those that it has."""
        listed = list(dict.fromkeys(names))
        nearest = get_close_matches(self.name, listed, n=3)
        hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
        shown = ", ".join([*listed[:_MOST_LISTED], "..."][: len(listed)])
        return MissingNameError(
            f"{self.source} has no {self.name!r}.{hint} It has: {shown or 'no function'}.", listed
        )

    def definitions(self) -> dict[str, str]:
        """Each `-DNAME=VALUE`, for a compiler that takes no other flag."""
        found = [re.fullmatch(r"-D(\w+)(?:=(.*))?", f) for f in self.flags]
        if not all(found):
            raise SubjectError(f"{self.kind} subjects take no flag but -DNAME=VALUE.")
        return {each[1]: each[2] or "1" for each in found if each}

    def require_cpu(self) -> None:
        if self.device not in (None, "cpu"):
            raise SubjectError(
                f"{self.device} was asked for, but {self.typed} runs on the CPU only."
            )


@dataclass(frozen=True)
class RuntimeInfo:
    """Where and how a kernel runs."""

    device: str = "cpu"
    device_name: str = field(default_factory=platform.machine)
    fidelity: Fidelity = "native"
    approximations: tuple[Approximation, ...] = ()  # what makes it `modelled`
    notes: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)  # of its compiler and libraries
    inferred: dict[str, str] = field(
        default_factory=dict
    )  # what a trial found, and was not declared
    held_constant: tuple[str, ...] = ()  # operands that the signature does not show
    views: dict[str, ViewOutcome] = field(default_factory=dict)  # of a wrapper, by their labels
    code_sha256: str | None = None  # of all the compiled code that runs
    stray: str | None = None  # the first access that the emulator found out of bounds

    def with_launches(self, log: LaunchLog) -> "RuntimeInfo":
        """With what its calls have shown: strays, and the kernels that its Python launched."""
        notes = [f"It launched CUDA kernels on: {name}." for name in sorted(log.gpus)]
        notes += (
            f"{name} is autotuned. Each input was judged by its worst output in these "
            f"configurations: {'; '.join(covered)}."
            for name, covered in log.configurations.items()
        )
        seen = replace(self, stray=log.stray).with_notes(*notes)
        return seen if log.emulated is None else seen.emulating(log.emulated)

    def emulating(self, approximations: Iterable[Approximation]) -> "RuntimeInfo":
        every = sorted({*self.approximations, *approximations}, key=lambda each: each.instruction)
        return replace(self, fidelity="modelled" if every else "exact", approximations=tuple(every))

    def with_notes(self, *notes: str) -> "RuntimeInfo":
        return replace(self, notes=(*self.notes, *notes))


def sha256_of(*parts: str | None) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def versions(*packages: str) -> dict[str, str]:
    """The version of each of these packages that is installed."""
    return {name: found.version for name in packages for found in metadata.distributions(name=name)}


class Placement(NamedTuple):
    """How a probe wants a compiled routine called."""

    blank: float = math.nan  # what the output holds before, so that a gap in it shows
    shifted: tuple[str, ...] = ()  # the arrays that start `shift` elements past alignment
    shift: int = 0
    check: Literal["inputs", "guards", "page_after", "page_before"] | None = None
    order: ThreadOrder = "usual"  # of an emulated kernel's threads
    columns: int = 0  # of the matrices, for a kernel that has `widths`; 0 leaves them to it
    rows: int = 0  # likewise. With a bias, each input is then judged in one of so many rows.
    view: TensorView | None = None  # one of the kernel's `placed_views`
    other_driver: bool = False  # with the built-in functions as another driver may define them


@dataclass(frozen=True)
class Kernel:
    """One function in one dtype. `run` takes flat arrays from its `memory`, and gives one there."""

    run: ArrayFunction
    runtime: RuntimeInfo = field(default_factory=RuntimeInfo)
    memory: Memory = HOST
    # What the probes can learn from it:
    offsets: bool = False  # an array's misalignment reaches the subject
    views: bool = False  # so do its strides, and a second dimension
    shortest: int = 1  # below this length it would be compiled anew, which takes seconds
    compiles_each_length: bool = False
    in_place: bool = False  # it is declared to write to its input
    placed: Callable[[Placement], ArrayFunction] | None = None  # where we lay out its arrays
    placed_views: tuple[TensorView, ...] = ()  # those that it takes through `placed`
    arrays: tuple[str, ...] = ()  # those that the user's own compiled code indexes
    widths: tuple[int, ...] = ()  # if it takes matrices, the numbers of columns to try
    has_bias: bool = False  # its x2 is one row
    picks_grid: bool = False  # it is a host function, which launches kernels itself
    aligned: int = 1  # bytes. No probe gives it an array that is less well aligned.
    has_other_driver: bool = False
    out: Format | None = None  # of its output, if not that of its inputs. The worker sets it.
    autotuned: bool = False  # it may choose among configurations, by `watching.in_turn`
    function: Function | None = None  # by which their outputs are ranked. The worker sets it.

    def from_host(self, *inputs: HostArray) -> HostArray:
        return self.memory.output(self.run(*map(self.memory.put, inputs)))


class Subject(Protocol):
    """An adapter is a module with these two functions. Both run in a worker process."""

    def load(self, spec: Spec, function: Function, fmt: Format) -> Kernel:
        """Raises UnsupportedError where the subject lacks the function or the dtype."""

    def describe(self) -> str:
        """What it runs on here. Raises ImportError or UnsupportedError where it cannot run."""
