"""Single inputs, judged by mpmath itself and not by the fast oracle."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from mpmath import mp

from ulpwatch.engine.execution import case_run, executors, processes, runner, tasks
from ulpwatch.engine.execution.steps import Step, Steps
from ulpwatch.engine.inputs.batches import InputList
from ulpwatch.engine.model.case import FAILURES, Case, Outcome
from ulpwatch.engine.probing import probe_calls
from ulpwatch.reference import exact
from ulpwatch.reference.definition import precision, real
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.base import Spec

_DIGITS = 25


class Answer(NamedTuple):
    """One subject's output at one input, if its `outcome` is sound, and what the probes found."""

    outcome: Outcome
    y: float = math.nan


class Explanation(NamedTuple):
    point: list[float]
    truths: tuple[exact.Exact, ...]  # two at a kink
    answers: list[Answer]


def explain(
    function: Function,
    fmt: Format,
    points: list[list[float]],
    specs: Sequence[Spec],
    timeout: float,
    probed: Sequence[str] = (),
) -> list[Explanation]:
    """The true value and each subject's output at each point, with the probes in `probed`."""
    out = function.output(fmt)
    found = [Explanation(at, exact.evaluate(function.call(at), out, True), []) for at in points]
    queue = [
        (outcome := Outcome(Case(spec, function, fmt)), _answer(outcome, each, probed))
        for spec in specs
        for each in found
    ]
    with executors.local(1, processes.Limits(timeout)) as executor:
        runner.StepScheduler(executor).run(queue)
    return found


def _answer(outcome: Outcome, explanation: Explanation, probed: Sequence[str]) -> Steps:
    case, point = outcome.case, explanation.point
    ordinals = case.fmt.ordinals(np.array(point))[:, None]
    try:
        outcome.subject.runtime, y = yield Step.of(case, tasks.outputs, InputList(ordinals))
    except FAILURES as error:
        outcome.subject.fail(error)
        explanation.answers.append(Answer(outcome))
        return
    # The input takes the even places and then the odd ones. Another value between shows a mix-up.
    other = case.fmt.ordinals(np.full(len(point), 0.25 if point[0] == 0.5 else 0.5))[:, None]
    turns = []
    for phase in range(2 if probed else 0):
        watched = np.arange(probe_calls.SIZE) % 2 == phase
        values = InputList(np.where(watched, ordinals, other))
        turns.append((yield from case_run.probed(outcome, values, probed, watched)).items())
    outcome.probes = dict(max(both, key=lambda f: f[1].size) for both in zip(*turns, strict=True))
    explanation.answers.append(Answer(outcome, float(y[0])))


def decimal(truth: exact.Exact) -> str:
    """The true value; as `1 - 2.1e-45` where its digits alone would hide the remainder."""
    with precision(128):
        lead = real(truth.lead)
        if not mp.isfinite(truth.remainder):
            return repr(float(truth.remainder))
        if not truth.remainder and lead == float(lead):
            return repr(float(lead) or truth.rounded).removesuffix(".0")
        sign, size = "-" if truth.remainder < 0 else "+", abs(truth.remainder)
        too_small = size and mp.mag(size) < -333000
        rest = "(too small to show)" if too_small else mp.nstr(size, 6)
        if 0 < size < abs(lead) * 1e-20:
            return f"{mp.nstr(lead, _DIGITS).removesuffix('.0')} {sign} {rest}"
        if too_small:
            return f"0 {sign} {rest}"
        return str(mp.nstr(lead + truth.remainder, _DIGITS, min_fixed=-5))
