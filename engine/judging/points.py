"""Judged outputs, one by one, for the work that a tally cannot do."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine.judging import judge
from ulpwatch.reference import oracle
from ulpwatch.reference.formats import Floats, Format, Mask
from ulpwatch.reference.forms import Function, Inputs
from ulpwatch.reference.oracle import Truth

_STEEPEST = 4096.0  # above the condition number of any tail that float64 can still hold


@dataclass(frozen=True)
class JudgedPoints:
    """Columns of equal length. The last three are signed, and NaN where y or r is not finite."""

    inputs: Inputs
    where: Floats  # the location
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
    def of(
        cls, function: Function, fmt: Format, inputs: Inputs, y: Floats, truth: Truth | None = None
    ) -> Self:
        truth = truth or oracle.evaluate(function, fmt, inputs, y)
        precision = function.output(fmt).precision
        error, r, exponent = np.empty(len(y)), truth.rounded, truth.ulp_exponent
        judge.errors(y, truth, error)
        with np.errstate(all="ignore"):
            rest = np.ldexp(truth.offset, exponent)
            condition = np.ldexp(truth.condition, truth.condition_exponent)
            condition = np.fmax(np.where(r == 0, np.fmin(condition, _STEEPEST), condition), 1)
            digits = np.maximum(np.ldexp(abs(r), 1 - precision - exponent), 1)
            gap = np.where(np.isnan(error), np.nan, np.nan_to_num((y - r) - rest))
            scaled = error / condition / digits
            where = function.form.location(inputs)
            return cls(inputs, where, y, r, r + rest, exponent, error, gap, scaled)

    @property
    def right(self) -> Mask:
        """Where y has the bits of r, any NaN being as good as another."""
        same: Mask = (self.y == self.r) & (np.signbit(self.y) == np.signbit(self.r))
        return same | (np.isnan(self.y) & np.isnan(self.r))

    @property
    def misrounded(self) -> Mask:
        """Where y has an error in ULP, and is not r."""
        return np.asarray(np.isfinite(self.error) & (self.y != self.r))

    def per_unit(self, scale: Floats) -> "JudgedPoints":
        """With the true value and the gap divided by a product's factors. The output stays."""
        with np.errstate(all="ignore"):
            return replace(self, r=self.r / scale, v=self.v / scale, gap=self.gap / scale)

    def joined(self, other: "JudgedPoints") -> "JudgedPoints":
        """The points of both, in ascending order of location."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        both = JudgedPoints(*(np.concatenate(pair, axis=-1) for pair in pairs))
        return both[np.argsort(both.where, kind="stable")]

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, which: Any) -> "JudgedPoints":
        """Some of the points, as NumPy would index each column."""
        return JudgedPoints(*(column[..., which] for column in vars(self).values()))
