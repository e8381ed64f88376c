"""How far a result can be trusted to be a GPU's. docs/emulator.md explains each level."""

from dataclasses import dataclass
from typing import Literal

Fidelity = Literal["native", "exact", "modelled"]


@dataclass(frozen=True)
class Approximation:
    """An instruction whose result on a GPU the emulator can only estimate."""

    instruction: str
    bound: str  # its error bound, as the PTX ISA gives it
    relative_error: float  # the same as a number; 0 where only a rounding is in question
