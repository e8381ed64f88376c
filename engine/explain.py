"""Single inputs, judged by mpmath itself and not by the fast oracle."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mpmath import mp

from ulpwatch.engine import pool, worker
from ulpwatch.engine.runner import Status
from ulpwatch.engine.sweeps import Listed
from ulpwatch.reference import exact
from ulpwatch.reference.definition import Function, precision
from ulpwatch.reference.errors import SubjectError, UnsupportedError, UsageError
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
) -> list[Explanation]:
    truths = [exact.evaluate(function, fmt, *point) for point in points]
    answers: list[list[Answer]] = [[] for _ in points]
    with pool.slots(1, timeout) as (slot,):
        for spec in specs:
            task = worker.Task.of(spec, function, fmt)
            for point, truth, found in zip(points, truths, answers, strict=True):
                found.append(_ask(slot, task, fmt, point, truth))
    return [
        Explanation(point, _decimal(truth), truth.rounded, truth.ulp_exponent, found)
        for point, truth, found in zip(points, truths, answers, strict=True)
    ]


def _ask(
    slot: pool.Slot, task: worker.Task, fmt: Format, point: list[float], truth: exact.Exact
) -> Answer:
    # A whole batch of copies, as some libraries take another code path for a short array, and the
    # point is to reproduce what an audit saw.
    batch = Listed(np.repeat(fmt.ordinals(np.array(point))[:, None], 4096, axis=1))
    try:
        setting, outputs = slot.result(slot.submit(task.spec, worker.outputs, task, batch))
    except UnsupportedError as error:
        return Answer(task.spec.typed, "unsupported", str(error))
    except SubjectError as error:
        return Answer(task.spec.typed, "error", str(error))
    y = float(outputs[0])
    return Answer(task.spec.typed, "ok", None, setting, y, truth.error(y))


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
