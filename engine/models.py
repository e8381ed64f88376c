"""The one model of a job and of a result, shared by the Python API, the CLI and the REST API."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from ulpwatch.engine import sweeps
from ulpwatch.engine.runner import Status
from ulpwatch.reference import custom, formats, functions
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import UsageError
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import Fidelity

Name = Annotated[str, StringConstraints(min_length=1, max_length=1000)]
Names = Annotated[list[Name], Field(min_length=1, max_length=64)]
_EXAMPLE: Any = {"subjects": ["ulpwatch", "torch"], "functions": ["gelu"], "dtypes": ["bfloat16"]}


class Job(BaseModel):
    """An audit to run: every subject, on every function, in every dtype."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [_EXAMPLE]})

    subjects: Names
    functions: Names = list(functions.DEFAULT)
    dtypes: Names = list(formats.WIDE)
    sweep: Annotated[Name, AfterValidator(sweeps.lookup)] = Field(
        "standard", description="`standard` or `exhaustive`"
    )
    range: Name | tuple[float, float] | None = Field(
        None, description="`LO:HI` or `[LO, HI]`, both included"
    )
    device: Annotated[Name, AfterValidator(registry.parse_device)] | None = Field(
        None, description="`cpu` or `cuda[:N]`; by default the GPU where there is one"
    )
    labels: dict[Name, Annotated[str, StringConstraints(max_length=1000)]] = Field(
        {}, max_length=64
    )

    @field_validator("subjects")
    @classmethod
    def _distinct_subjects(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(names))

    @field_validator("dtypes")
    @classmethod
    def _known_dtypes(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(formats.lookup(name).name for name in names))

    @model_validator(mode="after")
    def _sweepable(self) -> Self:
        if isinstance(self.range, tuple):
            self.range = "{!r}:{!r}".format(*self.range)
        named = dict.fromkeys(map(self.function, self.functions))
        self.functions = [function.name for function in named]
        for function in named:
            for fmt in map(formats.lookup, self.dtypes):
                sweeps.check(function, fmt, self.sweep, sweeps.parse_range(self.range_text))
        return self

    def function(self, name: str) -> Function:
        return functions.lookup(name)

    @property
    def range_text(self) -> str | None:
        return None if self.range is None else str(self.range)

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """A job from the fields that are not None. Raises UsageError."""
        try:
            return cls(**{name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            raise UsageError(complaints(error.errors())) from None


class LocalJob(Job):
    """A job that may also name the user's files, so one that the service never takes."""

    inputs: Name | None = None
    flags: list[Name] = Field([], max_length=256)
    signature: Name | None = None
    directory: str = ""  # what its relative paths start from

    @model_validator(mode="after")
    def _one_sweep(self) -> Self:
        if self.inputs and self.sweep != "standard":
            raise UsageError("A file of inputs takes the place of a sweep. Give one or the other.")
        return self

    def function(self, name: str) -> Function:
        return custom.lookup(name, self.directory)


def complaints(errors: Sequence[Any]) -> str:
    """pydantic's errors in plain lines. Our own messages already name their place."""
    return "\n".join(
        str(item["ctx"]["error"])
        if item["type"] == "value_error"
        else f"{'.'.join(map(str, item['loc']))}: {item['msg']}"
        for item in errors[:10]
    )


class Witness(BaseModel):
    """One input, the subject's output and the correctly rounded one, as hex floats."""

    x: str
    x2: str | None = Field(None, exclude_if=lambda value: value is None)
    y: str
    expected: str


class FaultRange(BaseModel):
    """Where a fault class occurs: from `low` to `high`, not necessarily at every input between."""

    fault: str
    low: str
    high: str
    witness: Witness = Field(description="The faulty input nearest to zero")


class Finding(BaseModel):
    kind: str
    severity: Literal["note", "warning", "error"]
    message: str


class Approximation(BaseModel):
    """An instruction whose result on a GPU the emulator can only estimate."""

    instruction: str
    bound: str = Field(description="Its error bound in the PTX ISA")
    relative_error: float


class Result(BaseModel):
    """One case. Its figures are null unless `status` is `ok`."""

    subject: str
    function: str
    dtype: str
    sweep: str
    range: str | None = None
    device: str | None = None
    device_name: str | None = None
    fidelity: Fidelity | None = None
    approximations: list[Approximation] = []
    status: Status
    reason: str | None = None
    inputs: int = 0
    exhaustive: bool = Field(False, description="If false, the maxima are lower bounds")
    max_ulp: float | None = None
    mean_ulp: float | None = None
    max_abs: float | None = None
    max_scaled_ulp: float | None = None
    misrounded: int | None = None
    worst: Witness | None = None
    faults: dict[str, int] = Field({}, description="The classes that occur, with their counts")
    fault_ranges: list[FaultRange] = []
    findings: list[Finding] = []
    notes: list[str] = []
    flags: list[str] = []
    signature: str | None = None
    directory: str | None = Field(None, description="A suite's folder, where its paths start")
    source_sha256: str | None = Field(None, description="Of the subject's file")
    function_sha256: str | None = Field(None, description="Of a user's function's file")
    inputs_sha256: str | None = Field(None, description="Of the file of inputs")
    versions: dict[str, str] = Field({}, description="Of the subject's compiler and libraries")


class RunHead(BaseModel):
    """A run without its results."""

    id: str
    created: str
    labels: dict[str, str]
    job: dict[str, Any]
    statuses: dict[Status, int] = Field(description="How many cases ended in each way")


class RunDocument(RunHead):
    environment: dict[str, Any]
    results: list[Result]
