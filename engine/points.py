"""Judged outputs, one by one, for the work that a tally cannot do."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine import judge
from ulpwatch.reference import oracle
from ulpwatch.reference.definition import Function
from ulpwatch.reference.formats import Floats, Format
from ulpwatch.reference.oracle import Truth

Mask = NDArray[np.bool_]
_STEEPEST = 4096.0  # above the condition number of any tail that float64 can still hold


@dataclass(frozen=True)
class Points:
    """The last three are signed, and NaN where y or r is not finite."""

    x: Floats
    x2: Floats
    where: Floats  # x + x2
    y: Floats
    r: Floats
    v: Floats
    ulp_exponent: NDArray[np.int64]
    error: Floats  # in ULP
    gap: Floats  # y - v
    scaled: Floats
    """Relative error over the condition number, in units of the format's epsilon. It is within a
    factor of two of the scaled ULP error, and unlike that does not jump at each binade."""

    @classmethod
    def of(cls, fmt: Format, x: Floats, x2: Floats, y: Floats, truth: Truth) -> Self:
        error, r, exponent = np.empty(len(y)), truth.rounded, truth.ulp_exponent
        judge.errors(y, truth, error)
        with np.errstate(all="ignore"):
            rest = np.ldexp(truth.offset, exponent)
            condition = np.ldexp(truth.condition, truth.condition_exponent)
            condition = np.fmax(np.where(r == 0, np.fmin(condition, _STEEPEST), condition), 1)
            digits = np.maximum(np.ldexp(abs(r), 1 - fmt.precision - exponent), 1)
            gap = np.where(np.isnan(error), np.nan, np.nan_to_num((y - r) - rest))
            scaled = error / condition / digits
            return cls(x, x2, x + x2, y, r, r + rest, exponent, error, gap, scaled)

    @classmethod
    def judged(cls, function: Function, fmt: Format, x: Floats, x2: Floats, y: Floats) -> Self:
        return cls.of(fmt, x, x2, y, oracle.evaluate(function, fmt, x, x2))

    @property
    def right(self) -> Mask:
        """Where y has the bits of r, any NaN being as good as another."""
        same: Mask = (self.y == self.r) & (np.signbit(self.y) == np.signbit(self.r))
        return same | (np.isnan(self.y) & np.isnan(self.r))

    @property
    def witness(self) -> tuple[float, float, float]:
        """Of one point."""
        return float(self.x), float(self.x2), float(self.y)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, which: Any) -> "Points":
        """An integer gives one point, whose fields are scalars."""
        return Points(*(column[which] for column in vars(self).values()))
