"""The one model of a result and of a run, shared by the Python API, the CLI and the REST API."""

import operator
import shlex
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, Field

from ulpwatch.engine.model import parts
from ulpwatch.engine.model.case import Key
from ulpwatch.kernels.fidelity import Approximation, Fidelity
from ulpwatch.reference import formats, functions
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import FORMS, PLAIN, Form, Point
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import DECLARED
from ulpwatch.subjects.views import ViewOutcome


class Result(BaseModel):
    """One case. Its figures are null unless `status` is `ok`."""

    subject: str
    named_subject: str | None = Field(
        None,
        description="As typed, if `subject` is a suite's name",
        exclude_if=operator.not_,
    )
    function: str
    dtype: str
    out_dtype: str | None = Field(None, description="The output's dtype, where it is not `dtype`")
    form: str | None = Field(None, description="Such as `F_mul`. Null in a run of store format 1.")
    arguments: list[str] = Field([], description="The function's inputs, of x, x2 and x3")
    sweep: str
    range: str | None = None
    budget: int | None = Field(None, description="Of a search, in inputs")
    seed: int | None = None
    device: str | None = None
    device_name: str | None = None
    fidelity: Fidelity | None = None
    approximations: list[Approximation] = []
    status: parts.Status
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
    worst: parts.Witness | None = None
    faults: dict[str, int] = Field({}, description="The classes that occur, with their counts")
    fault_ranges: list[parts.FaultRange] = []
    findings: list[parts.Finding] = Field([], description="The gravest first")
    probes: list[parts.Probe] = []
    tolerance: parts.Tolerance | None = None
    within: list[parts.Within] = []
    parity: parts.Parity | None = None
    notes: list[str] = []
    flags: list[str] = []
    signature: str | None = None
    grid: str | None = None
    block: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    multiple: int | None = None
    aligned: int | None = None
    setup: str | None = None
    inferred: dict[str, str] = Field({}, description="How it is called, where a trial found that")
    held_constant: list[str] = Field([], description="The operands that had one value throughout")
    views: dict[str, ViewOutcome] = Field({}, description="What a Triton wrapper does with each")
    needs_declaration: bool = Field(
        False, description="The error is that no way to call it could be confirmed"
    )
    nameless: bool = Field(
        False, description="A callable or a registered subject: no command names it"
    )
    asked_device: str | None = Field(None, description="What the subject was told to run on")
    directory: str | None = Field(None, description="A suite's folder, where its paths start")
    source_sha256: str | None = Field(None, description="Of the subject's file")
    includes_sha256: str | None = Field(None, description="Of what that includes or imports")
    code_sha256: str | None = Field(None, description="Of the compiled code that ran")
    function_sha256: str | None = Field(None, description="Of a user's function's file")
    inputs_sha256: str | None = Field(None, description="Of the file of inputs")
    versions: dict[str, str] = Field({}, description="Of the subject's compiler and libraries")

    @property
    def key(self) -> Key:
        return Key(self.subject, self.function, self.dtype, self.out_dtype)

    @property
    def fmt(self) -> Format:
        return formats.lookup(self.dtype)

    @property
    def out(self) -> Format:
        return formats.lookup(self.out_dtype or self.dtype)

    @property
    def in_form(self) -> Form:
        """The function's form, found without running a user's file."""
        if self.form is None:
            return PLAIN if self.function_sha256 else functions.lookup(self.function).form
        form = FORMS[self.form]
        return replace(form, own=len(self.arguments) - len(form.arguments) + 1)

    def command(self, point: Point, *options: str) -> str:
        """The command that shows this input again."""
        words = ["ulpwatch", "explain", self.function, self.dtype, self.fmt.show_point(point, ",")]
        words += [f"--out-dtype={self.out_dtype}"] if self.out_dtype else []
        if not self.nameless:
            typed = self.named_subject or self.subject
            words += ["--subject", typed, *(f"--flag={flag}" for flag in self.flags)]
            given = self.model_dump(include={*DECLARED})
            given["device"] = not registry.DEVICE_SUFFIX.search(typed) and self.asked_device
            words += [*(f"--{name}={value}" for name, value in given.items() if value), *options]
        command = shlex.join(words)
        return f"(cd {shlex.quote(self.directory)} && {command})" if self.directory else command


class RunHead(BaseModel):
    """A run without its results."""

    id: str
    created: str
    labels: dict[str, str]
    job: dict[str, Any]
    statuses: dict[parts.Status, int] = Field(description="How many cases ended in each way")


class RunDocument(RunHead):
    environment: dict[str, Any]
    results: list[Result]

    @property
    def complete(self) -> bool:
        """Whether no case, and no subject that one was compared with, ended in an error."""
        return all("error" not in (r.status, r.parity and r.parity.status) for r in self.results)
