"""Findings that follow from the fault counts and the emulator's assumptions."""

import math
import shlex
from collections.abc import Iterator, Sequence
from typing import Literal

from ulpwatch.engine import regions, tally
from ulpwatch.engine.models import Finding
from ulpwatch.engine.runner import Case, Outcome
from ulpwatch.engine.tally import FAULTS, Tally
from ulpwatch.reference import exact
from ulpwatch.reference.formats import Format

_COARSE = 16  # ULP of the dtype
_NOT_FINITE = ("nan", "inf", "missed_special")


def reproduce(
    subject: str,
    function: str,
    fmt: Format,
    inputs: list[float],
    flags: Sequence[str],
    signature: str | None,
    directory: str | None,
) -> str:
    """The command that shows one input."""
    words = ["ulpwatch", "explain", function, fmt.name, ",".join(map(fmt.show, inputs))]
    words += ["--subject", subject, *(f"--flag={flag}" for flag in flags)]
    command = shlex.join([*words, *[f"--signature={signature}"] * bool(signature)])
    return (
        command
        if directory in (None, "", ".")
        else f"(cd {shlex.quote(str(directory))} && {command})"
    )


def derive(outcome: Outcome) -> Iterator[Finding]:
    case = outcome.case
    for assumed in outcome.setting.approximations if outcome.setting else ():
        if assumed["relative_error"] > _COARSE * 2.0 ** (1 - case.fmt.precision):
            message = (
                f"{assumed['instruction']} is far coarser than {case.fmt.name}, and the model "
                "takes it at its best. A GPU may do worse than these figures."
            )
            yield Finding(kind="unmodelled", severity="warning", message=message)

    layout = regions.layout(case.fmt)
    # By bin, as one class can mean an overflow at some inputs and a missed special at others.
    overflows, specials = [], []
    for name in _NOT_FINITE:
        faults = outcome.bins["faults"][:, FAULTS.index(name)]
        for number in faults["count"].nonzero()[0]:
            fault = faults[number]
            ordinary = name != "missed_special" and math.isfinite(layout.low[number])
            if ordinary and math.isfinite(_expected(case, fault)):
                overflows.append(fault)
            else:
                specials.append(fault)
    total = tally.total(outcome.bins)["faults"]
    range_, flushed = (total[FAULTS.index(name)] for name in ("out_of_range", "flushed"))

    kinds: tuple[tuple[str, Literal["note", "warning", "error"], str, list[Tally]], ...] = (
        ("overflow", "error", "NaN or infinity where the true value is finite", overflows),
        ("special_values", "warning", "Wrong where input or true value is not finite", specials),
        ("out_of_range", "warning", "Outside the function's range", [range_]),
        ("flush_to_zero", "note", "Zero for a subnormal input or result", [flushed]),
    )
    for kind, severity, what, evidence in kinds:
        if found := [fault for fault in evidence if fault["count"]]:
            first = min(found, key=lambda fault: (math.isnan(fault["onset"]), fault["onset"]))
            yield Finding(kind=kind, severity=severity, message=f"{what}{_witness(case, first)}")


def _expected(case: Case, fault: Tally) -> float:
    return exact.evaluate(case.function, case.fmt, float(fault["x"]), float(fault["x2"])).rounded


def _witness(case: Case, fault: Tally) -> str:
    inputs, show = [float(fault["x"]), float(fault["x2"])][: case.function.inputs], case.fmt.show
    spec = case.spec
    options = (spec.flags, spec.signature, spec.directory)
    return (
        f": {case.function.name}({', '.join(map(show, inputs))}) gives {show(float(fault['y']))}, "
        f"not {show(_expected(case, fault))}. "
        f"Reproduce: {reproduce(spec.typed, case.function.name, case.fmt, inputs, *options)}"
    )
