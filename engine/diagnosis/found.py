"""A finding as a worker reports it: in numbers, before it is put into a result's words."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

Severity = Literal["note", "warning", "error"]
GROSS = 2.0**-6
"""An output that is off by this share of the true value, or of 1, would be seen by any test."""


def gravity(severity: Severity | None) -> int:
    """0 for no finding, and more for a graver one."""
    return (None, *get_args(Severity)).index(severity)


class Stretch(NamedTuple):
    low: float
    high: float
    onset: float | None = None  # an affected input whose neighbour is not
    witness: tuple[float, float, float] | None = None  # there


@dataclass(frozen=True)
class Found:
    kind: str
    severity: Severity
    what: str  # a phrase, which the stretches complete
    why: str  # whole sentences
    stretches: tuple[Stretch, ...]
    witness: tuple[float, float, float]  # x, x2 and y
    figures: dict[str, Any] = field(default_factory=dict)  # fields of the result's finding
    options: tuple[str, ...] = ()  # that `explain` needs to show it
