"""The one model of a job, shared by the Python API, the CLI and the REST API."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any, Self

import pydantic
from pydantic import BaseModel, Field, StringConstraints, TypeAdapter, ValidationError

from ulpwatch.engine.model.ranges import checked_axis, parse_range, sweep_named
from ulpwatch.reference import formats, functions
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.forms import Function
from ulpwatch.reference.functions import custom
from ulpwatch.subjects import registry
from ulpwatch.subjects.abi import extents
from ulpwatch.subjects.base import DECLARED, Spec

Name = Annotated[str, StringConstraints(min_length=1, max_length=1000)]
Names = Annotated[list[Name], Field(min_length=1, max_length=64)]
FunctionNames = Annotated[list[Name], Field(min_length=1, max_length=512)]

Labels = Annotated[
    dict[Name, Annotated[str, StringConstraints(max_length=1000)]], Field(max_length=64)
]
_EXAMPLE: Any = {"subjects": ["ulpwatch", "torch"], "functions": ["gelu"], "dtypes": ["bfloat16"]}


def _count(given: Any) -> Any:
    """Read a count that is typed like `5e9` or `1,000,000`."""
    return formats.parse_number(given.replace(",", "")) if isinstance(given, str) else given


def _dtype_name(given: str) -> str:
    return formats.lookup(given).name


class Job(BaseModel):
    """An audit to run: every subject, on every function, in every dtype."""

    model_config = pydantic.ConfigDict(extra="forbid", json_schema_extra={"examples": [_EXAMPLE]})

    subjects: Names
    functions: FunctionNames = Field(
        list(functions.DEFAULT),
        description=(
            "Such as `gelu`, `swiglu`, `softplus_grad(beta=2)`, or `activations` for all 21"
        ),
    )
    dtypes: Names = list(formats.WIDE)
    out_dtype: Annotated[Name, pydantic.AfterValidator(_dtype_name)] | None = Field(
        None, description="The output's dtype, where it is not the input's"
    )
    sweep: Annotated[Name, pydantic.AfterValidator(sweep_named)] = Field(
        "standard", description="`standard`, `exhaustive` or `search`"
    )
    budget: Annotated[int, pydantic.BeforeValidator(_count), Field(ge=1, le=2**36)] | None = Field(
        None, description="The inputs that a search tries after the standard sweep; by default 2^25"
    )
    seed: int | None = Field(None, ge=0, lt=2**53, description="Of a search; by default 0")
    against: Name | None = Field(
        None, description="A subject to compare each one with, bit for bit"
    )
    range: Name | tuple[float, float] | None = Field(
        None, description="`LO:HI` or `[LO, HI]`, both included"
    )
    device: Annotated[Name, pydantic.AfterValidator(registry.parse_device)] | None = Field(
        None, description="`cpu` or `cuda[:N]`; by default the GPU where there is one"
    )
    labels: Labels = {}

    @pydantic.field_validator("subjects")
    @classmethod
    def _distinct_subjects(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(names))

    @pydantic.field_validator("dtypes")
    @classmethod
    def _known_dtypes(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(map(_dtype_name, names)))

    @pydantic.model_validator(mode="after")
    def _sweepable(self) -> Self:
        if isinstance(self.range, tuple):
            self.range = "{!r}:{!r}".format(*self.range)
        if self.sweep != "search" and (self.budget, self.seed) != (None, None):
            raise UsageError("A budget and a seed are for the `search` sweep only.")
        listed = (name for given in self.functions for name in functions.expanded(given))
        named = dict.fromkeys(map(self.function, listed))
        self.functions = [function.name for function in named]
        for function in named:
            for fmt in map(formats.lookup, self.dtypes):
                checked_axis(function, fmt, self.sweep, parse_range(self.range_text))
        return self

    def function(self, name: str) -> Function:
        return functions.lookup(name)

    @property
    def range_text(self) -> str | None:
        return None if self.range is None else str(self.range)

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """A job from the fields that are not None. Raises UsageError."""
        with plain_validation():
            return cls(**{name: value for name, value in fields.items() if value is not None})


class Declarations(BaseModel):
    """How a user's subject is called."""

    signature: Name | None = Field(None, description="What each parameter is")
    grid: Annotated[Name | int, pydantic.AfterValidator(extents.parse_grid)] | None = None
    block: Annotated[int | Name, pydantic.AfterValidator(extents.parse_block)] | None = None
    multiple: int | None = Field(None, description="Of the elements, or of a matrix's columns")
    aligned: int | None = Field(None, description="The bytes to which its arrays are aligned")
    setup: Name | None = Field(None, description="A function of its file, to call first")

    @property
    def declared(self) -> dict[str, Any]:
        return self.model_dump(include={*DECLARED}, exclude_none=True)


class LocalJob(Declarations, Job):
    """A job that may also name the user's files. The service never takes one from a client."""

    inputs: Name | None = None
    flags: list[Name] = Field([], max_length=256)
    compile_commands: Name | None = None
    probe_large: bool = False
    directory: str = ""  # what its relative paths start from
    name: Name | None = None  # what results call its one subject

    @pydantic.model_validator(mode="after")
    def _one_sweep(self) -> Self:
        if self.inputs and self.sweep != "standard":
            raise UsageError("A file of inputs takes the place of a sweep. Give one or the other.")
        if self.name and (len(self.subjects) > 1 or self.name != " ".join(self.name.split())):
            raise UsageError("A name is one line, with no spaces around it, for one subject.")
        return self

    def function(self, name: str) -> Function:
        return custom.lookup(name, self.directory)

    def configured(self, specs: Sequence[Spec]) -> list[Spec]:
        """The subjects, each with those of the job's options that it takes."""
        done = registry.configured(
            specs, self.flags, compile_commands=self.compile_commands, **self.declared
        )
        return done if len(self.dtypes) == 1 else [replace(s, dtype_declared=False) for s in done]


def checked_labels(labels: dict[str, str]) -> dict[str, str]:
    try:
        return TypeAdapter(Labels).validate_python(labels)
    except ValidationError as error:
        raise UsageError(f"A label is not valid. {error.errors()[0]['msg']}.") from None


@contextmanager
def plain_validation(opening: str = "") -> Iterator[None]:
    """Turn pydantic's error into a UsageError."""
    try:
        yield
    except ValidationError as error:
        raise UsageError(opening + plain_errors(error.errors())) from None


def plain_errors(errors: Sequence[Any]) -> str:
    """pydantic's errors in plain lines. Our own messages already name their place."""
    return "\n".join(
        str(item["ctx"]["error"])
        if item["type"] == "value_error"
        else f"{'.'.join(map(str, item['loc']))}: {item['msg']}"
        for item in errors[:10]
    )
