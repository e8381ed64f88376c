"""Single inputs, judged by mpmath itself and not by the fast oracle."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mpmath import mp

from ulpwatch.engine import cases, pool, probes, runner, tasks
from ulpwatch.engine.cases import FAILURES, Case, Outcome, Standing, Status, Steps
from ulpwatch.engine.sweeps import Listed
from ulpwatch.reference import exact
from ulpwatch.reference.definition import Function, precision
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import Format
from ulpwatch.subjects.base import Setting, Spec

_DIGITS = 25


@dataclass(frozen=True)
class Answer:
    subject: str
    status: Status
    reason: str | None = None
    setting: Setting | None = None
    y: float = math.nan
    ulp_error: float | None = None
    reports: Sequence[probes.Report] = ()


@dataclass(frozen=True)
class Explanation:
    inputs: list[float]
    true_value: str
    expected: float
    ulp_exponent: int
    answers: list[Answer]


def parse_point(function: Function, fmt: Format, text: str) -> list[float]:
    parts = text.split(",")
    if len(parts) != function.inputs:
        form = "X,X2, such as 1.5,-0.25" if function.inputs == 2 else "one number, such as -5.5"
        raise UsageError(f"{function.name} takes {form}, not {text[:80]!r}.")
    return [fmt.parse(part) for part in parts]


def explain(
    function: Function,
    fmt: Format,
    points: list[list[float]],
    specs: Sequence[Spec],
    timeout: float,
    probed: Sequence[str] = (),
) -> list[Explanation]:
    """`probed` names the probes to try on each input."""
    truths = [exact.evaluate(function, fmt, *point) for point in points]
    answers: list[list[Answer]] = [[] for _ in points]
    queue = [
        (Outcome(case), _ask(case, point, truth, probed, found))
        for case in (Case(spec, function, fmt) for spec in specs)
        for point, truth, found in zip(points, truths, answers, strict=True)
    ]
    with pool.local(1, pool.Limits(timeout)) as crew:
        runner.Driver(crew).drive(queue)
    return [
        Explanation(point, _decimal(truth), truth.rounded, truth.ulp_exponent, found)
        for point, truth, found in zip(points, truths, answers, strict=True)
    ]


def _ask(
    case: Case,
    point: list[float],
    truth: exact.Exact,
    probed: Sequence[str],
    answers: list[Answer],
) -> Steps:
    ordinals, typed = case.fmt.ordinals(np.array(point))[:, None], case.spec.typed
    try:
        setting, outputs = yield case.step(tasks.outputs, Listed(ordinals))
    except FAILURES as error:
        standing = Standing()
        standing.fail(error)
        answers.append(Answer(typed, standing.status, standing.reason))
        return
    # The input takes the even places and then the odd ones. Another value between shows a mix-up.
    other = case.fmt.ordinals(np.full(len(point), 0.25 if point[0] == 0.5 else 0.5))[:, None]
    turns = []
    for phase in range(2 if probed else 0):
        watched = np.arange(probes.SIZE) % 2 == phase
        values = Listed(np.where(watched, ordinals, other))
        turns.append((yield from cases.probed(case, values, probed, watched)))
    reports = [max(each, key=lambda report: report.worst) for each in zip(*turns, strict=True)]
    y = float(outputs[0])
    answers.append(Answer(typed, "ok", None, setting, y, truth.error(y), reports))


def _decimal(truth: exact.Exact) -> str:
    """The true value; as `1 - 2.1e-45` where its digits alone would hide the remainder."""
    if not truth.remainder and (truth.lead == float(truth.lead) or mp.isnan(truth.lead)):
        return repr(float(truth.lead) or truth.rounded).removesuffix(".0")
    with precision(128):
        sign, size = "-" if truth.remainder < 0 else "+", abs(truth.remainder)
        rest = "(too small to show)" if size and mp.mag(size) < -333000 else mp.nstr(size, 6)
        if 0 < size < abs(truth.lead) * 1e-20:
            return f"{mp.nstr(truth.lead, _DIGITS).removesuffix('.0')} {sign} {rest}"
        if rest.startswith("("):
            return f"0 {sign} {rest}"
        return str(mp.nstr(truth.lead + truth.remainder, _DIGITS, min_fixed=-5))
