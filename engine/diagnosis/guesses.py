"""What a subject may really compute: another base function, other parameters or another form.

Each guess is tried with mpmath on a few inputs, so that only a likely one costs a table.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.reference import functions
from ulpwatch.reference.definition import Definition, Lead
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.exact import Call
from ulpwatch.reference.formats import Floats, Format
from ulpwatch.reference.forms import FORMS, PLAIN, Function, Inputs

_SECANT_STEPS = 8
_MOST_DIGITS = 6  # of a parameter


class Arrangement(NamedTuple):
    """A function of some of the audited one's inputs, in this order."""

    function: Function
    rows: list[int]


def values(function: Function, inputs: Inputs) -> Floats:
    """Rough true values for each unit of a product's factors."""
    return np.array(
        [_value(function.definition, x) for x in function.form.location(inputs).tolist()]
    )


@lru_cache(maxsize=2**14)
def _value(definition: Definition, x: float) -> float:
    if not 0 < abs(x) < 2**16:
        return math.nan
    return float(definition.lenient.beyond(Lead(), Call(definition, x).argument, 32, 1100))


def others(function: Function) -> Iterator[Function]:
    """Each other built-in function of the same inputs. Those of the same base come first."""
    like = (function.form.is_sum, function.form.factors, function.form.own)
    forms = [form for form in FORMS.values() if (form.is_sum, form.factors, form.own) == like]
    forms.sort(key=lambda form: form != function.form)
    own = [function.in_form(form) for form in forms]
    for other in (*own, *(each for form in forms for each in functions.every(form))):
        if other.name != function.name:
            yield replace(other, out=function.out)


def parts(function: Function) -> Iterator[Function]:
    """Functions that are a term of others, as ndtr is of gelu_grad."""
    plain = functions.every(PLAIN) if function.form.ordered else ()
    wanted = (*functions.FAMILIES["Activations"], "ndtr", "erf")
    found = (each for each in plain if each.base in wanted and each.name != function.name)
    return (replace(each, out=function.out) for each in found)


def arrangements(function: Function) -> Iterator[Arrangement]:
    """The same base function in each form, on each choice of the inputs but their own."""
    count = len(function.arguments)
    for form in FORMS.values() if function.form.own == 1 else ():
        for rows in map(list, permutations(range(count), len(form.arguments))):
            symmetric = rows if form.is_sum else rows[1:]
            is_own = form == function.form and rows == sorted(rows)
            if symmetric == sorted(symmetric) and not is_own:
                yield Arrangement(function.in_form(form), rows)


def fitted(function: Function, points: JudgedPoints, precision: int) -> Iterator[Function]:
    """Each base function that has parameters, with short decimals that give about these outputs."""
    for name in sorted(functions.BASES, key=lambda name: name != function.base):
        given = {k: v for k, v in functions.BASES[name].defaults.items() if k != "threshold"}
        given |= dict(function.parameters) if name == function.base else {}
        start = dict(given)
        for parameter in (
            [key for key in given if key != "threshold"] if function.form.own == 1 else ()
        ):
            given = _solved(function, name, given, parameter, points, precision)
        if given != start:
            yield _with(function, name, given)


def cut_at(function: Function, fmt: Format, x: float) -> Iterator[Function]:
    """The function with a short `threshold` that falls beside this input, if it takes one."""
    base = functions.BASES.get(function.base)
    given = {**(base.defaults if base else {}), **dict(function.parameters)}
    if "threshold" in given:
        threshold = Fraction(
            f"{x * (given['beta'] or 1):.{min(fmt.precision // 4, _MOST_DIGITS)}g}"
        )
        with suppress(UsageError):
            yield _with(function, function.base, given | {"threshold": threshold})


def _with(function: Function, base: str, given: dict[str, Fraction | None]) -> Function:
    defaults = functions.BASES[base].defaults
    changed = ((name, given.get(name)) for name in defaults)
    parameters = tuple((k, v) for k, v in changed if v is not None and v != defaults[k])
    return replace(functions.of(base, parameters).in_form(function.form), out=function.out)


def _solved(
    function: Function,
    base: str,
    given: dict[str, Fraction | None],
    parameter: str,
    points: JudgedPoints,
    precision: int,
) -> dict[str, Fraction | None]:
    """The parameters with one of them set to fit the first or the last point, if that helps."""
    inputs, y = points.inputs, points.v + points.gap
    rounding = len(y) * 2.0**-precision

    def misses(value: Fraction | None, at: slice) -> Floats:
        with suppress(UsageError):
            other = _with(function, base, given | {parameter: value})
            return values(other, inputs[:, at]) - y[at]
        return y[at] * math.nan

    def worst(value: Fraction | None) -> float:
        return float(np.nan_to_num(abs(misses(value, slice(None)) / y), nan=np.inf).sum())

    start, found = float(given[parameter] or 0.1), []
    for at in (slice(1), slice(-1, None)):
        tried = [(each, misses(Fraction(each), at)[0]) for each in (start, start * 0.875)]
        while len(tried) < _SECANT_STEPS and abs(tried[-1][1] - tried[-2][1]) > 0:
            (a, miss_a), (b, miss_b) = tried[-2:]
            if not 1e-12 < abs(step := b - miss_b * (b - a) / (miss_b - miss_a)) < 1e12:
                break
            tried.append((step, misses(Fraction(step), at)[0]))
        if abs(tried[-1][1]) < abs(tried[0][1]) / 16:
            found += [Fraction(f"{tried[-1][0]:.{k}g}") for k in range(1, _MOST_DIGITS + 1)]
    if not found:
        return given
    scores = {value: worst(value) for value in (given[parameter], *found)}
    enough = 1.25 * min(scores.values()) + rounding
    shortest = min(
        (v for v in scores if scores[v] <= enough), key=lambda v: len(str(float(v or 0)))
    )
    return given | {parameter: shortest}
