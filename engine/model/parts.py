"""The parts of a result. Workers make them, so they are plain dataclasses that need no pydantic.

Inputs and outputs are hex floats, as in the run document.
"""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self, get_args

from ulpwatch.kernels.fidelity import Fidelity
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import ARGUMENTS, Function, Point

Status = Literal["ok", "unsupported", "error"]
Severity = Literal["note", "warning", "error"]
ProbeVerdict = Literal[
    "same",
    "refused",
    "differs",
    "unstable",
    "unwritten",
    "input_changed",
    "out_of_bounds",
    "crashed",
    "skipped",
]
Basis = Literal["every input", "search", "sample"]
GROSS = 2.0**-6
"""An output that is off by this share of the true value, or of 1, would be seen by any test."""
NOISE = {8: 3.0, 16: 6.0, 32: 16.0, 64: 16.0}
"""By a format's bits: the scaled error that a handful of roundings can add up to. It is less in
the narrow formats, where 16 ULP would be most of the digits."""
PROBED = (
    "layout_dependent",
    "nondeterministic",
    "unwritten",
    "neighbour_dependent",
    "out_of_bounds",
    "input_changed",
    "portability",
)
"""The kinds of finding that come from probes."""
REPRODUCE = " Reproduce: "


def excused(kind: str | None, gross: bool, allowed: Container[str]) -> bool:
    """Whether `allow` covers a probe's finding. "Other bits" does not cover a gross error."""
    by_size = kind in ("layout_dependent", "nondeterministic", "neighbour_dependent")
    return kind in allowed and not (gross and by_size)


def show_call(name: str, inputs: str) -> str:
    """Such as `gelu(1.5)`, or with parameters `elu(1.5, alpha=2)`."""
    base, bracket, parameters = name.rpartition("(")
    return (
        f"{base}({inputs}, {parameters}" if name.endswith(")") and bracket else f"{name}({inputs})"
    )


def severity_rank(severity: Severity | None) -> int:
    """0 for no finding, and more for a graver one."""
    return (None, *get_args(Severity)).index(severity)


def _optional(description: str) -> Any:
    """A field that is None by default, with its description for the OpenAPI document."""
    return field(default=None, metadata={"description": description})


@dataclass(frozen=True, kw_only=True)
class Witness:
    """One input, the subject's output and the correctly rounded one, as hex floats."""

    x: str
    x2: str | None = field(default=None, metadata={"exclude_if": lambda value: value is None})
    x3: str | None = field(default=None, metadata={"exclude_if": lambda value: value is None})
    y: str
    expected: str

    @classmethod
    def of(
        cls, function: Function, fmt: Format, point: Point, y: float, r: float | None = None
    ) -> Self:
        """`point` may be padded, as a tally's is. Unless `r` is given, mpmath works it out."""
        values = {name: float(x) for name, x in zip(function.arguments, point, strict=False)}
        r = function.exact(fmt, [*values.values()], float(y)).rounded if r is None else r
        values |= {"y": y, "expected": r}
        return cls(**{name: float(value).hex() for name, value in values.items()})

    @property
    def point(self) -> list[float]:
        return [float.fromhex(x) for name in ARGUMENTS if (x := getattr(self, name))]


@dataclass(frozen=True)
class FaultRange:
    """Where a fault class occurs: from `low` to `high`, not necessarily at every input between."""

    fault: str
    low: str
    high: str
    witness: Witness = field(metadata={"description": "The faulty input nearest to zero"})


@dataclass(frozen=True)
class Interval:
    """A range of x, or of x + x2, as hex floats. Both ends are included."""

    low: str
    high: str

    @property
    def ends(self) -> tuple[float, float]:
        return float.fromhex(self.low), float.fromhex(self.high)


@dataclass(frozen=True)
class AffectedRange(Interval):
    """A range in which a finding shows. Not every input in it need be affected."""

    onset: str | None = _optional("An affected input whose neighbour is not")

    @classmethod
    def of(cls, low: float, high: float, onset: float | None = None) -> Self:
        return cls(low.hex(), high.hex(), None if onset is None else onset.hex())


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Severity
    message: str
    ranges: list[AffectedRange] = field(default_factory=list)
    witness: Witness | None = None
    command: str | None = _optional("Shows the witness again")
    matches: str | None = _optional("The known function that the outputs follow")
    gap: float | None = _optional("The systematic part of the absolute error")
    own_error: float | None = _optional("The rest of the absolute error")
    effective_bits: int | None = None

    def with_command(self, command: str) -> Self:
        return replace(self, message=self.message + REPRODUCE + command, command=command)

    def shown(
        self,
        function: Function,
        fmt: Format,
        ranges: Iterable[AffectedRange],
        witness: Witness,
        why: str,
    ) -> Self:
        """Complete a message that says what happens: where it does, an example, and the cause."""
        show, ranges = partial(function.form.show_location, fmt), list(ranges)

        def place(each: AffectedRange) -> str:
            low, high = each.ends
            if low == high or math.isnan(low):
                return f"at {show(low)}"
            start, end = (high, low) if each.onset == each.high else (low, high)
            return f"from {show(start)}{' (the onset)' if each.onset else ''} to {show(end)}"

        out = function.output(fmt)
        y, right = (out.show(float.fromhex(value)) for value in (witness.y, witness.expected))
        gives = f"gives {y}" if y == right else f"gives {y}, not {right}"
        gives = "is missing" if self.kind == "unwritten" else gives
        places = f"for {function.form.location_name} {' and '.join(map(place, ranges))}"
        call = show_call(function.name, fmt.show_point(witness.point))
        message = f"{self.message} {places}: {call} {gives}. {why}".rstrip()
        return replace(self, message=message, ranges=ranges, witness=witness)


@dataclass(frozen=True)
class Probe:
    """What came of passing the same values in another way."""

    name: str
    verdict: ProbeVerdict
    compared: int = 0
    differing: int = 0
    detail: str | None = _optional("How the witness was passed, or why there is no verdict")
    mean_ulp: float | None = _optional("Of its outputs, each capped, if those of any probe differ")
    stray: int = field(default=0, metadata={"description": "Accesses outside the arrays"})

    @property
    def kind(self) -> str | None:
        """The kind of finding that it gives, if any."""
        if self.verdict in ("differs", "crashed"):
            return _KIND_BY_NAME.get((self.name, self.verdict), "layout_dependent")
        return {"unstable": "nondeterministic"}.get(
            self.verdict, self.verdict if self.verdict in PROBED else None
        )


_KIND_BY_NAME = {
    ("neighbours", "differs"): "neighbour_dependent",
    ("portability", "differs"): "portability",
    ("fenced", "crashed"): "out_of_bounds",
}


@dataclass(frozen=True)
class Tolerance:
    """For comparing with correctly rounded values of the same dtype."""

    rtol: float
    atol: float
    line: str
    uncovered: int = field(metadata={"description": "Faults that no tolerance covers, like NaNs"})
    basis: Basis = field(default="sample", metadata={"description": "What it was worked out from"})
    margin: float = field(
        default=1.0,
        metadata={"description": "Above 1: the factor on what was seen, to which 1 ULP is added"},
    )
    snippet: str | None = _optional("Python that defines `check(x, actual)`")


@dataclass(frozen=True)
class Within:
    """The longest ranges in which every input was tried, and none is more than `ulp` off."""

    ulp: int
    ranges: list[Interval]


@dataclass(frozen=True)
class Parity:
    """A bit-for-bit comparison with another subject. Null figures unless `status` is `ok`."""

    against: str
    status: Status
    reason: str | None = None
    device: str | None = None
    fidelity: Fidelity | None = None
    inputs: int | None = None
    equal: int | None = None
    share_equal: float | None = None
    max_distance: float | None = _optional("In values of the dtype")
    unordered: int | None = _optional("Only one of the two outputs is NaN")
    subject_nearer: int | None = _optional("To the true value, where they differ")
    against_nearer: int | None = None
    witness: Witness | None = None  # at the largest distance
    against_y: str | None = _optional("The other subject's output there")

    def __add__(self, later: "Parity") -> "Parity":
        """The counts of both, and the witness of the one whose outputs lie farther apart."""
        names = ("inputs", "equal", "unordered", "subject_nearer", "against_nearer")
        counts: Any = {n: (getattr(self, n) or 0) + (getattr(later, n) or 0) for n in names}
        # Where only one output is NaN there is a witness but no distance, and it ranks lowest.
        seen = [each for each in (self, later) if each.witness] or [self]
        farther = max(seen, key=lambda p: -1 if p.max_distance is None else p.max_distance)
        return replace(farther, **counts)


NO_PARITY = Parity("", "ok")  # of no inputs; `against` is filled in when the result is made
