"""Outputs that are those of a rounded intermediate, rounded again.

That leaves errors of about 1 ULP, which every other finding takes for noise. So each likely way to
round twice is worked through, and must predict which outputs are misrounded.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ulpwatch.engine.diagnosis.evidence import Evidence
from ulpwatch.engine.inputs.batches import InputList
from ulpwatch.engine.model.parts import Finding, Severity
from ulpwatch.reference import oracle
from ulpwatch.reference.formats import FORMATS, Floats, Format, Mask
from ulpwatch.reference.forms import Inputs

_FEWEST = 6  # points that tell an explanation from correct rounding
_FOLLOWED, _EXPLAINED = 0.9, 0.7  # the shares of those, and of all misrounded points, that must fit
_DOUBLE = FORMATS["float64"]


class TwoRoundings(NamedTuple):
    """One way to round an intermediate, and the outputs that follow from it."""

    words: str  # what is rounded
    through: Format
    outputs: Callable[[Inputs], Floats]
    is_own: bool = False  # it starts from the subject's own F, with whatever error that has


def find(evidence: Evidence) -> tuple[Finding, Mask] | None:
    """The finding, and the points of the evidence that it explains."""
    p, out = evidence.ordinary, evidence.out
    if evidence.function.form.ordered and p.misrounded.sum() < _FEWEST:
        p = p.joined(evidence.points)  # a cast through a wide format shows only beside a tie
    p = p[np.isfinite(p.error) & (abs(p.r) >= out.least_normal)]
    wrong, best = p.misrounded, None
    is_inexact = abs(np.frexp(evidence.function.form.scale(p.inputs))[0]) != 0.5  # as a product
    for way in _ways(evidence) if wrong.sum() >= _FEWEST else ():
        if way.through.bits >= max(32, evidence.fmt.bits) and way.through.bits > out.bits:
            continue  # that is how a sound kernel works
        predicted = out.round(way.outputs(p.inputs))
        telling, fits = (predicted != p.r) & (is_inexact | (not way.is_own)), predicted == p.y
        if telling.sum() < _FEWEST or fits[telling].mean() < _FOLLOWED:
            continue
        # A simpler explanation comes first, and stands unless another is clearly better.
        if fits[wrong].mean() >= _EXPLAINED and (not best or (~fits).sum() < best[0] * 0.75):
            best = (~fits).sum(), way, fits, telling
    if best is None:
        return None
    _, way, fits, telling = best
    every = evidence.points
    predicted = out.round(way.outputs(every.inputs))
    explained = (predicted == every.y) | (np.isnan(predicted) & np.isnan(every.y))
    what = f"It rounds twice: {way.words} is rounded to {way.through.name}, and then the result,"
    why = (
        f"That explains {fits[wrong].mean():.0%} of its misrounded outputs at ordinary inputs, "
        f"where errors reach {abs(p.error[fits]).max():.3g} ULP."
    )
    if way.is_own:
        why = "Each output is the one that it gives for x alone, times the other operands."
    elif (explained & evidence.beyond_noise(every)).any():
        why += " They are larger where that intermediate underflows, or the function is steep."
    is_usual = way.through.bits >= 32 and way.through.precision >= out.precision
    why += "" if is_usual else " Keep it in float32, and round once."
    severity: Severity = "note" if is_usual else "warning"
    found = Finding("double_rounding", severity, what)
    return evidence.shown_throughout(found, why, p, fits & telling, explained), explained


def _ways(evidence: Evidence) -> Iterator[TwoRoundings]:
    function, fmt, out = evidence.function, evidence.fmt, evidence.out
    form, mark = function.form, "'" if function.form.is_gradient else ""
    base = function.base.rpartition(":")[2]
    name, known = f"{base}{mark}({form.location_name})", dict[bytes, Floats]()

    def true(inputs: Inputs) -> Floats:
        """F or F' alone, as a float64."""
        alone = inputs.copy()
        form.multipliers(alone)[:] = 1
        if (key := alone.tobytes()) not in known:
            known[key] = oracle.evaluate(replace(function, out=_DOUBLE), fmt, alone).rounded
        return known[key]

    def own(inputs: Inputs) -> Floats:
        """The subject's own F, with its other inputs neutral."""
        assert evidence.call
        alone = fmt.ordinals(fmt.round(form.inputs_at(form.location(inputs))))
        return evidence.call(InputList(alone))

    def product(
        first: Callable[[Inputs], Floats], through: Format, steps: str, inputs: Inputs
    ) -> Floats:
        """Work through steps such as `Fr1`: F, rounded, times the first factor."""
        total, factors = np.ones(inputs.shape[1]), form.multipliers(inputs)
        for step in steps:
            if step == "r":
                total = through.round(total)
            else:
                total = total * (first(inputs) if step == "F" else factors[int(step)])
        return total

    def rounded_sum(through: Format, inputs: Inputs) -> Floats:
        return true(form.inputs_at(through.round(form.location(inputs))))

    def rounded_gate(inputs: Inputs) -> Floats:
        return np.asarray(fmt.round(true(inputs) / inputs[0]) * inputs[0])

    if form.own > 1:
        return
    neutral = fmt.ordinals(form.inputs_at(np.zeros(1)))[1:]
    can_call = evidence.call and evidence.axis.holds(neutral).all() and out == fmt
    numbers, names = "01"[: form.factors], form.arguments[1:]
    for through in dict.fromkeys(
        (fmt, out, *(FORMATS[k] for k in ("bfloat16", "float16", "float32")))
    ):
        if form.is_sum and through.precision <= max(fmt.precision, out.precision):
            yield TwoRoundings("x + x2", through, partial(rounded_sum, through))
        if through.precision > out.precision or (form.factors and through in (fmt, out)):
            yield TwoRoundings(name, through, partial(product, true, through, f"Fr{numbers}"))
        if form.factors and out.precision < through.precision <= fmt.precision:
            whole = " ".join([name, *names])
            yield TwoRoundings(whole, through, partial(product, true, through, f"F{numbers}r"))
            both = f"{name}, as is the product,"
            yield TwoRoundings(both, through, partial(product, true, through, f"Fr{numbers}r"))
    last = "r" if out.precision < fmt.precision else ""  # a result is then cast from its dtype
    if form.factors == 2:
        yield TwoRoundings("x2 x3", fmt, partial(product, true, fmt, f"01rF{last}"))
        for a, b in permutations(numbers):
            words, both = f"{name} {names[int(a)]}", f"each of {name} and {name} {names[int(a)]}"
            yield TwoRoundings(words, fmt, partial(product, true, fmt, f"F{a}r{b}{last}"))
            yield TwoRoundings(both, fmt, partial(product, true, fmt, f"Fr{a}r{b}{last}"))
    if form.factors and can_call:
        yield TwoRoundings(name, fmt, partial(product, own, fmt, f"Fr{numbers}"), True)
        for a, b in permutations(numbers) if form.factors == 2 else ():
            words = f"each of {name} and {name} {names[int(a)]}"
            yield TwoRoundings(words, fmt, partial(product, own, fmt, f"Fr{a}r{b}"), True)
    if form.ordered and fmt.bits < 32 and not form.is_gradient:
        yield TwoRoundings(f"the factor {name} / x", fmt, rounded_gate)
