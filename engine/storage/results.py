"""From a case's outcome to its result."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from ulpwatch.engine.judging import tolerance
from ulpwatch.engine.model import tally
from ulpwatch.engine.model.case import Outcome, SubjectStatus
from ulpwatch.engine.model.parts import (
    FaultRange,
    Finding,
    Parity,
    Witness,
    severity_rank,
    show_call,
)
from ulpwatch.engine.model.result import Result
from ulpwatch.engine.model.tally import FAULTS, UNMEASURED
from ulpwatch.engine.probing import from_probes
from ulpwatch.engine.storage import tables
from ulpwatch.subjects.abi import signatures
from ulpwatch.subjects.base import DECLARED, Spec

_FROM_SPEC = ("flags", *DECLARED, "nameless", "source_sha256", "includes_sha256")
_COARSE = 16  # ULP of the dtype


def result(outcome: Outcome) -> Result:
    case, spec, subject = outcome.case, outcome.case.spec, outcome.subject
    fields: dict[str, Any] = {
        **case.key._asdict(),
        "form": case.function.form.name,
        "arguments": case.function.arguments,
        "named_subject": spec.typed if spec.alias else None,
        "sweep": case.sweep,
        "range": case.range,
        **({"budget": case.budget, "seed": case.seed} if case.budget else {}),
        **{name: getattr(spec, name) for name in _FROM_SPEC},
        "asked_device": spec.device,
        "directory": None if spec.directory in ("", ".") or spec.uploaded else spec.directory,
        "function_sha256": case.function.sha256,
        "inputs_sha256": case.inputs_sha256,
        "status": subject.status,
        "reason": subject.reason,
        "needs_declaration": subject.needs_declaration,
        **(
            asdict(subject.runtime.with_notes(*outcome.notes))
            if subject.runtime
            else {"device": spec.device}
        ),
    }
    fields.pop("stray", None)  # it becomes a finding
    if subject.status != "ok":
        return Result(**fields)
    is_unit = case.function.form.is_gradient and not case.function.form.factors
    upstream = ["the upstream gradient at 1"] if is_unit else []
    fields["held_constant"] = [*signatures.constants(spec), *fields["held_constant"], *upstream]

    def witness(row: Any) -> Witness:
        return Witness.of(case.function, case.fmt, row["point"], row["y"])

    def fault_range(name: str, fault: Any) -> FaultRange:
        low, high = (float(end).hex() for end in tables.extent(fault))
        return FaultRange(name, low, high, witness(fault))

    total = tally.total(outcome.bins)
    faults = {name: f for name, f in zip(FAULTS, total["faults"], strict=True) if f["count"]}
    if total["measured"]:
        fields |= {name: float(value) for name, value in tables.figures(total).items()}
        fields["worst"] = witness(total)
    made = Result(
        **fields,
        inputs=int(total["inputs"]),
        exhaustive=outcome.exhaustive,
        histogram=total["histogram"].tolist(),
        misrounded=int(total["misrounded"]),
        faults={name: int(fault["count"]) for name, fault in faults.items()},
        fault_ranges=[fault_range(name, fault) for name, fault in faults.items()],
        probes=list(outcome.probes),
        tolerance=tolerance.advise(outcome),
        within=tolerance.within(outcome),
        parity=_parity(outcome.parity, case.against, outcome.against) if case.against else None,
    )
    made.notes += _beyond_sweep(outcome, total)
    made.findings = sorted(_findings(outcome, made), key=lambda each: -severity_rank(each.severity))
    return made


def _beyond_sweep(outcome: Outcome, swept: Any) -> Iterator[str]:
    """What the probes and the further inputs showed that the sweep's figures would hide."""
    function, fmt, seen = outcome.case.function, outcome.case.fmt, tally.total(outcome.further)

    def example(row: Any) -> str:
        point = fmt.show_point(row["point"][: len(function.arguments)])
        return f"{show_call(function.name, point)} gave {outcome.case.out.show(row['y'])}"

    if seen["max_ulp"] > 1.5 * max(swept["max_ulp"], 0.5):
        yield f"Outside the sweep, {example(seen)}: {seen['max_ulp']:.4g} ULP off."
    for name, new, old in zip(FAULTS, seen["faults"], swept["faults"], strict=True):
        if new["count"] and not old["count"] and name in UNMEASURED and outcome.consistent:
            yield f"Outside the sweep, {example(new)}: a `{name}` fault."


def _parity(found: Parity, against: Spec, other: SubjectStatus) -> Parity:
    if other.status != "ok" or other.runtime is None or not found.inputs:
        return Parity(against.typed, other.status, other.reason)
    return replace(
        found,
        against=against.typed,
        device=other.runtime.device,
        fidelity=other.runtime.fidelity,
        share_equal=1 - (found.inputs - (found.equal or 0)) / found.inputs,
        max_distance=float(found.max_distance or 0),
    )


def _findings(outcome: Outcome, made: Result) -> Iterator[Finding]:
    """Each with the command that shows it again, which only the parent process can write."""
    for assumed in made.approximations:
        if assumed.relative_error > _COARSE * 2.0 ** (1 - made.out.precision):
            message = (
                f"{assumed.instruction} is far coarser than {made.out.name}, and the model "
                "takes it at its best. A GPU may do worse than these figures."
            )
            yield Finding("unmodelled", "warning", message)
    stray = outcome.subject.runtime and outcome.subject.runtime.stray
    if stray and not any(probe.kind == "out_of_bounds" for probe in outcome.probes):
        yield from_probes.of_call("out_of_bounds", f"In the sweep: {stray}")
    yield from from_probes.find(outcome.probes, outcome.case.function, made.fmt, made.command)
    for finding in outcome.findings:
        assert finding.witness is not None
        yield finding.with_command(made.command(finding.witness.point))
