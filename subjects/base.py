"""What every adapter is given, and what it gives back."""

import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import SubjectError
from ulpwatch.reference.formats import Format

Fidelity = Literal["native", "exact", "modelled"]


@dataclass(frozen=True)
class Spec:
    """A subject as the user named it. It can be sent to a worker; nothing is loaded yet."""

    typed: str
    kind: str
    source: str = ""  # a file or module; empty for a built-in subject or a pickled callable
    name: str = ""
    device: str | None = None  # "cpu" or "cuda:N"; None takes the GPU where there is one
    pickled: bytes = field(default=b"", repr=False)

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
                f"{present or 'no'} CUDA device{'s' * (present != 1)} here."
            )
        return index

    def require_cpu(self) -> None:
        if self.device not in (None, "cpu"):
            raise SubjectError(
                f"{self.device} was asked for, but {self.typed} runs on the CPU only."
            )


@dataclass(frozen=True)
class Setting:
    """Where and how a kernel runs."""

    device: str = "cpu"
    device_name: str = field(default_factory=platform.machine)
    fidelity: Fidelity = "native"
    approximations: tuple[dict[str, Any], ...] = ()  # what makes it `modelled`
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Kernel:
    """One function in one dtype: one-dimensional NumPy arrays in, one out."""

    run: Callable[..., NDArray[Any]]
    setting: Setting = field(default_factory=Setting)


class Subject(Protocol):
    """An adapter is a module with these two functions. Both run in a worker process."""

    def load(self, spec: Spec, function: Function, fmt: Format) -> Kernel:
        """Raises UnsupportedError where the subject lacks the function or the dtype."""

    def describe(self) -> str:
        """What it runs on here. Raises ImportError or UnsupportedError where it cannot run."""
