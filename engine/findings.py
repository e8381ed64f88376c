"""A case's findings, put into words, each with the command that shows it again."""

import math
import shlex
from collections.abc import Iterator, Sequence

from ulpwatch.engine import models
from ulpwatch.engine.cases import Case, Outcome
from ulpwatch.engine.diagnosis import layout
from ulpwatch.engine.diagnosis.found import Found, Stretch, gravity
from ulpwatch.engine.models import Finding, Result, Witness
from ulpwatch.reference import exact, formats

_COARSE = 16  # ULP of the dtype
REPRODUCE = " Reproduce: "


def reproduce(result: Result, inputs: Sequence[float], options: Sequence[str] = ()) -> str:
    """The command that shows one input."""
    fmt = formats.lookup(result.dtype)
    words = ["ulpwatch", "explain", result.function, fmt.name, ",".join(map(fmt.show, inputs))]
    if not result.nameless:
        words += ["--subject", result.subject, *(f"--flag={flag}" for flag in result.flags)]
        words += [f"--signature={result.signature}"] * bool(result.signature)
        if result.asked_device and "@" not in result.subject:
            words.append(f"--device={result.asked_device}")
        words += options
    command = shlex.join(words)
    return f"(cd {shlex.quote(result.directory)} && {command})" if result.directory else command


def witness(case: Case, x: float, x2: float, y: float) -> Witness:
    x, x2 = float(x), float(x2)
    return Witness(
        x=x.hex(),
        x2=x2.hex() if case.function.inputs == 2 else None,
        y=float(y).hex(),
        expected=exact.evaluate(case.function, case.fmt, x, x2).rounded.hex(),
    )


def derive(outcome: Outcome, result: Result) -> list[Finding]:
    found = [*layout.find(outcome.reports, outcome.case.fmt), *outcome.found]
    every = [*_unmodelled(outcome), *(_worded(outcome.case, each, result) for each in found)]
    return sorted(every, key=lambda finding: -gravity(finding.severity))


def _unmodelled(outcome: Outcome) -> Iterator[Finding]:
    fmt = outcome.case.fmt
    for assumed in outcome.setting.approximations if outcome.setting else ():
        if assumed["relative_error"] > _COARSE * 2.0 ** (1 - fmt.precision):
            message = (
                f"{assumed['instruction']} is far coarser than {fmt.name}, and the model "
                "takes it at its best. A GPU may do worse than these figures."
            )
            yield Finding(kind="unmodelled", severity="warning", message=message)


def _worded(case: Case, found: Found, result: Result) -> Finding:
    show, example = case.fmt.show, witness(case, *found.witness)
    inputs = list(map(float, found.witness[: case.function.inputs]))
    command, message = reproduce(result, inputs, found.options), found.what
    if found.stretches:
        y, expected = (show(float.fromhex(value)) for value in (example.y, example.expected))
        call = f"{case.function.name}({', '.join(map(show, inputs))})"
        outcome = f"{call} gives {y}" + f", not {expected}" * (y != expected)
        if found.kind == "unwritten":
            outcome = f"{call} is missing"
        message += f" {_places(case, found.stretches)}: {outcome}"
    return Finding(
        kind=found.kind,
        severity=found.severity,
        message=f"{message}. {found.why}".rstrip() + REPRODUCE + command,
        ranges=[
            models.Stretch(
                low=low.hex(), high=high.hex(), onset=None if onset is None else onset.hex()
            )
            for low, high, onset, _ in found.stretches
        ],
        witness=example if found.stretches else None,
        command=command,
        **found.figures,
    )


def _places(case: Case, stretches: Sequence[Stretch]) -> str:
    two = case.function.inputs == 2

    def show(value: float) -> str:
        return f"{value:.9g}" if two else case.fmt.show(value)  # a sum need not fit the dtype

    def place(low: float, high: float, onset: float | None) -> str:
        if low == high or math.isnan(low):
            return f"at {show(low)}"
        start, end = (high, low) if onset == high else (low, high)
        return f"from {show(start)}{' (the onset)' * (onset is not None)} to {show(end)}"

    return f"for {'x + x2' if two else 'x'} " + " and ".join(place(*each[:3]) for each in stretches)
