"""Forms: the ways in which a model applies a base function F, such as F'(x) or F(x) x2.

A form owns all that differs between them: how many inputs there are, how they are sampled, the
exact value, and the location by which an input falls in a region. Other code carries the inputs as
one value, an array with a row for each argument, and never counts the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, localcontext
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from ulpwatch.reference import exact, sampling, tables
from ulpwatch.reference.definition import Definition
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.exact import Call, Exact
from ulpwatch.reference.formats import Floats, Format, Ordinals
from ulpwatch.reference.sampling import landmarks, operands
from ulpwatch.reference.tables.shape import Shape

Inputs = Floats  # a row for each argument, and a column for each point
Point = Sequence[float] | Floats  # one value for each argument
ARGUMENTS = ("x", "x2", "x3")  # of any form. Witnesses and stored tables have a field for each.
_TYPED_AS = ("one number, such as -5.5", "X,X2, such as 1.5,-0.25", "X,X2,X3, such as 1.5,3,-0.25")
_ADVICE = ("one input: leave out x2 and x3", "two inputs: give x2", "three inputs: give x2 and x3")


@dataclass(frozen=True)
class Form:
    """F or its derivative, of x or of an exact sum, times some factors.

    The inputs are F's own, then the addend, then the factors.
    """

    name: str  # in which F stands for the base function
    is_gradient: bool = False
    is_sum: bool = False
    factors: int = 0
    own: int = 1  # only a user's F has more inputs than x

    @property
    def arguments(self) -> tuple[str, ...]:
        return ARGUMENTS[: self.own + self.is_sum + self.factors]

    @property
    def ordered(self) -> bool:
        """Whether the inputs lie on a line, so that each has two neighbours."""
        return len(self.arguments) == 1

    @property
    def location_name(self) -> str:
        return f"x + {ARGUMENTS[self.own]}" if self.is_sum else "x"

    @property
    def formula(self) -> str:
        inner = ", ".join([self.location_name, *ARGUMENTS[1 : self.own]])
        factors = self.arguments[self.own + self.is_sum :]
        return " ".join([f"F'({inner})" if self.is_gradient else f"F({inner})", *factors])

    def addends(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """Two floats whose exact sum is the argument of F. Adding -0 changes no float."""
        return inputs[0], inputs[self.own] if self.is_sum else np.full_like(inputs[0], -0.0)

    def multipliers(self, inputs: Inputs) -> Inputs:
        return inputs[self.own + self.is_sum :]

    def scale(self, inputs: Inputs) -> Floats:
        """The product of the factors, rounded to a float64. It is 1 where there are none."""
        with np.errstate(all="ignore"):
            return np.asarray(self.multipliers(inputs).prod(axis=0))

    def location(self, inputs: Inputs) -> Floats:
        """The number that regions, findings and charts go by, rounded to a float64."""
        with np.errstate(all="ignore"):
            return np.add(*self.addends(inputs))

    def show_location(self, fmt: Format, location: float) -> str:
        return (
            f"{location:.9g}" if self.is_sum else fmt.show(location)
        )  # a sum may be no value of it

    def inputs_at(self, locations: Floats, like: Point | None = None) -> Inputs:
        """Inputs at these locations. Only x varies: the others are those of `like`, or neutral."""
        neutral = [1.0] * self.own + [0.0] * self.is_sum + [1.0] * self.factors
        inputs = np.multiply.outer(neutral if like is None else like, np.ones_like(locations))
        inputs[0] = locations - inputs[self.own] if self.is_sum else locations
        return np.asarray(inputs)


PLAIN, GRADIENT = Form("F"), Form("F_grad", is_gradient=True)
BACKWARD, SUM = Form("F_backward", is_gradient=True, factors=1), Form("add_F", is_sum=True)
PRODUCT = Form("F_mul", factors=1)
PRODUCT_BACKWARD = Form("F_mul_backward", is_gradient=True, factors=2)
FORMS = {form.name: form for form in (PLAIN, GRADIENT, BACKWARD, SUM, PRODUCT, PRODUCT_BACKWARD)}


@dataclass(frozen=True)
class Function:
    """What is audited: a base function in a form, and its output's format if that is not x's."""

    base: str
    of_base: Definition
    form: Form = PLAIN
    parameters: tuple[tuple[str, Fraction], ...] = ()  # those that differ from their defaults
    described: str = ""  # the base function's formula, for people
    file: Path | None = None  # of a user's own function
    sha256: str | None = None  # of that file
    out: Format | None = None

    @property
    def name(self) -> str:
        file, colon, base = self.base.rpartition(":")
        listed = ", ".join(f"{name}={decimal(value)}" for name, value in self.parameters)
        return file + colon + self.form.name.replace("F", base) + (f"({listed})" if listed else "")

    @property
    def formula(self) -> str:
        where = f"{self.form.formula}, where F(x) is " if self.form != PLAIN else ""
        return where + self.described

    @property
    def definition(self) -> Definition:
        return self.of_base.derivative if self.form.is_gradient else self.of_base

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.form.arguments

    @property
    def shape(self) -> Shape:
        return tables.load(self.definition).shape

    @property
    def tabulated(self) -> bool:
        """Whether the fast oracle serves all but a few of its inputs."""
        return self.form.own == 1 and (self.definition.is_vetted or self.shape.is_complete)

    @property
    def forward(self) -> "Function | None":
        """The function whose gradient this is."""
        form = PRODUCT if self.form.factors == 2 else PLAIN
        return self.in_form(form) if self.form.is_gradient else None

    def in_form(self, form: Form) -> "Function":
        return replace(self, form=replace(form, own=self.form.own))

    def writing(self, out: Format | None, fmt: Format) -> "Function":
        """The function with its output in `out`, for inputs in `fmt`."""
        return replace(self, out=None if out == fmt else out)

    def output(self, fmt: Format) -> Format:
        return self.out or fmt

    def call(self, point: Point) -> Call:
        values, form = np.array(point, float), self.form
        definition = self.definition.given(*values[: form.own].tolist())

        x, addend = map(float, form.addends(values))
        return Call(definition, x, addend, tuple(form.multipliers(values).tolist()))

    def exact(self, fmt: Format, point: Point, y: float | None = None) -> Exact:
        """The true value for inputs in `fmt`. At a kink it is the right one that is nearest y."""
        out = self.output(fmt)
        return exact.chosen(exact.evaluate(self.call(point), out), out, y)

    def sample(self, fmt: Format, low: int, high: int) -> Ordinals:
        """The standard sweep's inputs between two ordinals, where there are too many for all."""
        form, out = self.form, self.output(fmt)
        marks = landmarks.of(self.definition if form.own == 1 else None, fmt, out)
        if form.ordered:
            return sampling.singles(marks, fmt, out, low, high, self.tabulated)
        if form.is_sum and form.own == 1:
            return operands.pairs(marks, fmt, low, high)
        return operands.products(marks, fmt, low, high, len(form.arguments) - 1, self.tabulated)

    def parse(self, fmt: Format, text: str) -> list[float]:
        """A point as it is typed, with commas between its inputs."""
        parts, count = text.split(","), len(self.arguments)
        if len(parts) != count:
            raise UsageError(f"{self.name} takes {_TYPED_AS[count - 1]}, not {text[:80]!r}.")
        return [fmt.parse(part) for part in parts]

    def accept(self, fmt: Format, *arrays: Any) -> Inputs:
        """A caller's array or None for each of `ARGUMENTS`, checked and broadcast to one shape."""
        given = {k: array for k, array in zip(ARGUMENTS, arrays, strict=True) if array is not None}
        if tuple(given) != self.arguments:
            raise UsageError(f"{self.name} takes {_ADVICE[len(self.arguments) - 1]}.")
        columns = {name: fmt.accept(array, name) for name, array in given.items()}
        try:
            return np.array(np.broadcast_arrays(*columns.values()))
        except ValueError:
            shapes = " and ".join(f"{name} has shape {c.shape}" for name, c in columns.items())
            raise UsageError(f"The inputs do not fit each other: {shapes}.") from None


def decimal(value: Fraction) -> str:
    """A parameter as it was typed, which is as an exact decimal or as a ratio."""
    short = repr(float(value)).removesuffix(".0")
    with localcontext(prec=200):
        digits = str(Decimal(value.numerator) / value.denominator)
    return next((text for text in (short, digits) if Fraction(text) == value), str(value))
