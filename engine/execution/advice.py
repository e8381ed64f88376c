"""Tries a subject beyond its sweep, so that advice holds on inputs that the sweep lacks."""

import numpy as np

from ulpwatch.engine.execution import tasks
from ulpwatch.engine.execution.steps import Step, Steps
from ulpwatch.engine.inputs import sweeps
from ulpwatch.engine.inputs.batches import InputList
from ulpwatch.engine.judging import tolerance
from ulpwatch.engine.model.case import FAILURES, Outcome
from ulpwatch.engine.model.ranges import is_judged_in_blocks, parse_range
from ulpwatch.engine.probing import probe_calls

_MOST_IN_BLOCKS, _MOST_SINGLY, _MOST_BY_MPMATH = 2**28, 2**22, 2**16  # inputs, to try them all
_MOST_SECONDS = 20  # of the subject's own time
_ROUNDS = 16


def steps(outcome: Outcome, sweep: sweeps.Sweep) -> Steps:
    """Try every input if that takes seconds, and else search for one that breaks the tolerance."""
    case, function, fmt = outcome.case, outcome.case.function, outcome.case.fmt
    size = case.axis.size ** len(function.arguments)
    most = _MOST_IN_BLOCKS if is_judged_in_blocks(function, fmt) else _MOST_SINGLY
    most = most if function.tabulated else _MOST_BY_MPMATH
    try:
        if not sweep.exhaustive and size <= most:
            pace = yield Step.of(case, tasks.pace, sweep.sample)
            if pace * size < _MOST_SECONDS:
                sweep = sweeps.plan(function, fmt, "exhaustive", parse_range(case.range))
                yield from _swept(outcome, sweep, strided=False)
                outcome.basis = "every input"
        if any(probe.name == "strided" and probe.differing for probe in outcome.probes):
            again = sweep
            if sweep.size > most:
                again = sweeps.plan(function, fmt, "standard", parse_range(case.range))
            yield from _swept(outcome, again, strided=True)
        if outcome.basis != "every input" and (found := tolerance.tightest(outcome.seen, case.out)):
            worst = outcome.bins[outcome.bins["measured"] > 0]["point"].T[: len(function.arguments)]
            start = InputList(np.hstack([fmt.ordinals(worst.copy()), sweep.sample[:1].ordinals]))
            budget = _ROUNDS * (probe_calls.SIZE if function.tabulated else 64)
            plan = sweeps.SearchPlan(
                start, case.axis, budget, 0, 0, _ROUNDS, tolerance.widened(found, case.out)
            )
            outcome.add_further((yield Step.of(case, tasks.search, case.allowed, plan)).part)
            outcome.basis = "search"
    except FAILURES as error:
        outcome.notes += (
            f"It failed on inputs beyond the sweep, which were tried for advice. {error}",
        )


def _swept(outcome: Outcome, sweep: sweeps.Sweep, strided: bool) -> Steps:
    task = tasks.judge_strided if strided else tasks.judge_chunk
    for chunk in sweep.chunks:
        outcome.add_further((yield Step.of(outcome.case, task, outcome.case.allowed, chunk)).part)
