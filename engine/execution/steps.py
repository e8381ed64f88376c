"""A step: one call in a worker process. It names its case, so that it can go to any worker."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ulpwatch.engine.model.case import Case
from ulpwatch.reference import functions
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.reference.functions import custom
from ulpwatch.subjects.base import Spec


@dataclass(frozen=True)
class Task:
    """A case as a worker knows it. Two are equal only if their files have the same content."""

    spec: Spec
    function_name: str
    fmt: Format
    function_file: Path | None = None
    function_sha256: str | None = None
    out: Format | None = None

    @property
    def function(self) -> Function:
        if self.function_file:
            found = custom.load(self.function_name, self.function_file, self.function_sha256)
        else:
            found = functions.lookup(self.function_name)
        return found.writing(self.out, self.fmt)

    @property
    def case(self) -> Case:
        return Case(self.spec, self.function, self.fmt)


class Step(NamedTuple):
    spec: Spec | None
    code: Callable[..., Any]
    arguments: tuple[Any, ...]
    peer: "Step | None" = None  # taken first and in another process; a file passes between the two
    retried: bool = True  # if its process is killed from outside

    @classmethod
    def of(cls, case: Case, code: Callable[..., Any], *arguments: Any) -> "Step":
        function = case.function
        task = Task(
            case.spec, function.name, case.fmt, function.file, function.sha256, function.out
        )
        return cls(case.spec, code, (task, *arguments))


Steps = Generator[Step, Any, None]
"""A piece of work. It yields each step, and is sent the step's result or thrown its error."""
