"""Forms: the ways in which a model applies a base function F, such as F'(x) or F(x + x2).

A form owns all that differs between them: how many inputs there are, how they are sampled, the
exact value, and the location by which an input falls in a region. Other code carries the inputs as
one value, an array with a row for each argument, and never counts the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ulpwatch.reference import sampling
from ulpwatch.reference.definition import Definition
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.exact import Exact, evaluate
from ulpwatch.reference.formats import Floats, Format, Ordinals

Inputs = Floats  # a row for each argument, and a column for each point
Point = Sequence[float] | Floats  # one value for each argument
ARGUMENTS = ("x", "x2")  # of any form. Witnesses and stored tables have a field for each.


class Form:
    """The plain form F(x). Each other form overrides what differs from it."""

    arguments: tuple[str, ...] = ARGUMENTS[:1]
    location_name = "x"
    ordered = True  # the inputs lie on a line, so each has two neighbours and is its own location
    typed_as, advice = "one number, such as -5.5", "one input: leave out x2"

    def of(self, base: Definition) -> "Function":
        return Function(base.name, base.formula, base, self)

    def addends(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """Two floats whose exact sum is the argument of F. Adding -0 changes no float."""
        return inputs[0], np.full_like(inputs[0], -0.0)

    def exact(self, definition: Definition, fmt: Format, point: Point) -> Exact:
        return evaluate(definition, fmt, *map(float, self.addends(np.array(point, float))))

    def location(self, inputs: Inputs) -> Floats:
        """The number that regions, findings and charts go by, rounded to a float64."""
        with np.errstate(all="ignore"):
            return np.add(*self.addends(inputs))

    def show_location(self, fmt: Format, location: float) -> str:
        return fmt.show(location)

    def inputs_at(self, locations: Floats, like: Point | None = None) -> Inputs:
        """Inputs at these locations. Only x varies: the others are those of `like`, or neutral."""
        return locations[None]

    def sample(self, definition: Definition, fmt: Format, low: int, high: int) -> Ordinals:
        """The standard sweep's inputs between two ordinals, where there are too many for all."""
        return sampling.singles(definition, fmt, low, high)


class _Gradient(Form):
    def of(self, base: Definition) -> "Function":
        assert base.derivative is not None
        return replace(super().of(base.derivative), forward=PLAIN.of(base))


class _Sum(Form):
    arguments, location_name, ordered = ARGUMENTS[:2], "x + x2", False
    typed_as, advice = "X,X2, such as 1.5,-0.25", "two inputs: give x2"

    def of(self, base: Definition) -> "Function":
        return Function(f"add_{base.name}", f"{base.name}(x + x2), summed exactly", base, self)

    def addends(self, inputs: Inputs) -> tuple[Floats, Floats]:
        return inputs[0], inputs[1]

    def show_location(self, fmt: Format, location: float) -> str:
        return f"{location:.9g}"  # a sum need not be a value of the format

    def inputs_at(self, locations: Floats, like: Point | None = None) -> Inputs:
        x2 = 0.0 if like is None else like[1]
        return np.array([locations - x2, np.full_like(locations, x2)])

    def sample(self, definition: Definition, fmt: Format, low: int, high: int) -> Ordinals:
        return sampling.pairs(definition, fmt, low, high)


PLAIN, GRADIENT, SUM = Form(), _Gradient(), _Sum()


@dataclass(frozen=True)
class Function:
    """What is audited: a definition in a form."""

    name: str
    formula: str
    definition: Definition
    form: Form
    forward: "Function | None" = None  # the function whose gradient this is
    file: Path | None = None  # of a user's own function
    sha256: str | None = None  # of that file

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.form.arguments

    def exact(self, fmt: Format, point: Point) -> Exact:
        return self.form.exact(self.definition, fmt, point)

    def parse(self, fmt: Format, text: str) -> list[float]:
        """A point as it is typed, with commas between its inputs."""
        parts = text.split(",")
        if len(parts) != len(self.arguments):
            raise UsageError(f"{self.name} takes {self.form.typed_as}, not {text[:80]!r}.")
        return [fmt.parse(part) for part in parts]

    def accept(self, fmt: Format, *arrays: Any) -> Inputs:
        """A caller's array or None for each of `ARGUMENTS`, checked and broadcast to one shape."""
        given = {k: array for k, array in zip(ARGUMENTS, arrays, strict=True) if array is not None}
        if tuple(given) != self.arguments:
            raise UsageError(f"{self.name} takes {self.form.advice}.")
        columns = {name: fmt.accept(array, name) for name, array in given.items()}
        try:
            return np.array(np.broadcast_arrays(*columns.values()))
        except ValueError:
            shapes = " and ".join(f"{name} has shape {c.shape}" for name, c in columns.items())
            raise UsageError(f"The inputs do not fit each other: {shapes}.") from None
