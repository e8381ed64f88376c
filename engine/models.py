"""The one model of a job and of a result, shared by the Python API, the CLI and the REST API."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from ulpwatch.engine import sweeps
from ulpwatch.engine.cases import Status
from ulpwatch.engine.diagnosis.found import Severity
from ulpwatch.engine.probes import Verdict
from ulpwatch.reference import custom, formats, functions
from ulpwatch.reference.definition import Function
from ulpwatch.reference.errors import UsageError
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import Fidelity

Name = Annotated[str, StringConstraints(min_length=1, max_length=1000)]
Names = Annotated[list[Name], Field(min_length=1, max_length=64)]
Labels = Annotated[
    dict[Name, Annotated[str, StringConstraints(max_length=1000)]], Field(max_length=64)
]
_EXAMPLE: Any = {"subjects": ["ulpwatch", "torch"], "functions": ["gelu"], "dtypes": ["bfloat16"]}


def _count(given: Any) -> Any:
    """`5e9` and `1,000,000` are counts too."""
    return formats.parse_number(given.replace(",", "")) if isinstance(given, str) else given


class Job(BaseModel):
    """An audit to run: every subject, on every function, in every dtype."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [_EXAMPLE]})

    subjects: Names
    functions: Names = list(functions.DEFAULT)
    dtypes: Names = list(formats.WIDE)
    sweep: Annotated[Name, AfterValidator(sweeps.lookup)] = Field(
        "standard", description="`standard`, `exhaustive` or `search`"
    )
    budget: Annotated[int, BeforeValidator(_count), Field(ge=1, le=2**36)] | None = Field(
        None, description="The inputs that a search tries after the standard sweep; by default 2^25"
    )
    seed: int | None = Field(None, ge=0, lt=2**53, description="Of a search; by default 0")
    against: Name | None = Field(
        None, description="A subject to compare each one with, bit for bit"
    )
    range: Name | tuple[float, float] | None = Field(
        None, description="`LO:HI` or `[LO, HI]`, both included"
    )
    device: Annotated[Name, AfterValidator(registry.parse_device)] | None = Field(
        None, description="`cpu` or `cuda[:N]`; by default the GPU where there is one"
    )
    labels: Labels = {}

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
        if self.sweep != "search" and (self.budget, self.seed) != (None, None):
            raise UsageError("A budget and a seed are for the `search` sweep only.")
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
    probe_large: bool = False
    directory: str = ""  # what its relative paths start from

    @model_validator(mode="after")
    def _one_sweep(self) -> Self:
        if self.inputs and self.sweep != "standard":
            raise UsageError("A file of inputs takes the place of a sweep. Give one or the other.")
        return self

    def function(self, name: str) -> Function:
        return custom.lookup(name, self.directory)


def checked_labels(labels: dict[str, str]) -> dict[str, str]:
    try:
        return TypeAdapter(Labels).validate_python(labels)
    except ValidationError as error:
        raise UsageError(f"A label is not valid. {error.errors()[0]['msg']}.") from None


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

    @property
    def inputs(self) -> list[float]:
        return [float.fromhex(x) for x in (self.x, self.x2) if x is not None]


class FaultRange(BaseModel):
    """Where a fault class occurs: from `low` to `high`, not necessarily at every input between."""

    fault: str
    low: str
    high: str
    witness: Witness = Field(description="The faulty input nearest to zero")


class Interval(BaseModel):
    """Of x, or of x + x2, as hex floats. Both ends are included."""

    low: str
    high: str


class Stretch(Interval):
    onset: str | None = Field(description="An affected input whose neighbour is not")


class Finding(BaseModel):
    kind: str
    severity: Severity
    message: str
    ranges: list[Stretch] = Field(
        default=[], description="Not every input in them need be affected"
    )
    witness: Witness | None = None
    command: str | None = Field(default=None, description="Shows the witness again")
    matches: str | None = Field(
        default=None, description="The known function that the outputs follow"
    )
    gap: float | None = Field(default=None, description="The systematic part of the absolute error")
    own_error: float | None = Field(default=None, description="The rest of it")
    effective_bits: int | None = None


class Probe(BaseModel):
    """The same values, passed in another way."""

    name: str
    verdict: Verdict
    compared: int
    differing: int
    detail: str | None


class Tolerance(BaseModel):
    """Against correctly rounded values of the same dtype, on the inputs that were judged."""

    rtol: float
    atol: float
    line: str
    uncovered: int = Field(description="Faults at NaNs and infinities, which no tolerance covers")


class Within(BaseModel):
    ulp: int
    ranges: list[Interval] = Field(description="The longest in which no judged input is worse")


class Parity(BaseModel):
    """A bit-for-bit comparison with another subject. Null figures unless `status` is `ok`."""

    against: str
    status: Status
    reason: str | None = None
    device: str | None = None
    fidelity: Fidelity | None = None
    inputs: int | None = None
    equal: int | None = None
    share_equal: float | None = None
    max_distance: float | None = Field(default=None, description="In values of the dtype")
    unordered: int | None = Field(default=None, description="Only one of the two outputs is NaN")
    subject_nearer: int | None = Field(
        default=None, description="To the true value, where they differ"
    )
    against_nearer: int | None = None
    witness: Witness | None = Field(default=None, description="At the largest distance")
    against_y: str | None = Field(default=None, description="The other subject's output there")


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
    budget: int | None = Field(None, description="Of a search, in inputs")
    seed: int | None = None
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
    histogram: list[int] = Field(
        [], description="Correctly rounded, up to 1, 2, 4, 16, 256 and 65536 ULP, and above"
    )
    worst: Witness | None = None
    faults: dict[str, int] = Field({}, description="The classes that occur, with their counts")
    fault_ranges: list[FaultRange] = []
    findings: list[Finding] = Field([], description="The gravest first")
    probes: list[Probe] = []
    tolerance: Tolerance | None = None
    within: list[Within] = []
    parity: Parity | None = None
    notes: list[str] = []
    flags: list[str] = []
    signature: str | None = None
    nameless: bool = Field(
        False, description="A callable or a registered subject: no command names it"
    )
    asked_device: str | None = Field(None, description="What the subject was told to run on")
    directory: str | None = Field(None, description="A suite's folder, where its paths start")
    source_sha256: str | None = Field(None, description="Of the subject's file")
    includes_sha256: str | None = Field(None, description="Of what that includes or imports")
    function_sha256: str | None = Field(None, description="Of a user's function's file")
    inputs_sha256: str | None = Field(None, description="Of the file of inputs")
    versions: dict[str, str] = Field({}, description="Of the subject's compiler and libraries")

    @property
    def arity(self) -> int:
        witnesses = (self.worst, *(fault.witness for fault in self.fault_ranges))
        return max((len(each.inputs) for each in witnesses if each), default=1)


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

    @property
    def complete(self) -> bool:
        """Whether all that could be judged was."""
        return all("error" not in (r.status, r.parity and r.parity.status) for r in self.results)
