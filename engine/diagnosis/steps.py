"""Steps: the error jumps between two neighbouring inputs."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ulpwatch.engine.diagnosis.evidence import Evidence
from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.engine.judging.tolerance import runs
from ulpwatch.engine.model.parts import AffectedRange, Finding
from ulpwatch.reference.formats import Mask

_BESIDE, _TIMES = 12, 8  # a jump is this many times any change among so many points on one side
MOST = 8  # more are the treads of one staircase


def jumps(evidence: Evidence, unexplained: Mask) -> NDArray[np.intp]:
    """Each point after which the error may jump."""
    p = evidence.points
    change = np.nan_to_num(abs(np.diff(p.gap)))
    calm = sliding_window_view(np.pad(change, _BESIDE, constant_values=np.nan), _BESIDE)
    calm = np.fmax.reduce(calm, axis=1)
    calmer = np.fmin(calm[: len(change)], calm[_BESIDE + 1 :])
    local = np.maximum(*(np.pad(change, 1)[k : k + len(change)] for k in (0, 2)))
    sudden = (change > _TIMES * calmer) & (change >= local / 2) & _changes_beyond_noise(evidence, p)
    return np.flatnonzero(sudden & (unexplained[1:] | unexplained[:-1]))


def _changes_beyond_noise(evidence: Evidence, p: JudgedPoints) -> Mask:
    """For each two neighbours, whether the error changes between them by more than noise."""
    beyond_noise, scaled = evidence.beyond_noise(p), abs(np.diff(p.scaled)) > evidence.noise
    large: Mask = (beyond_noise[1:] | beyond_noise[:-1]) & (
        scaled | (beyond_noise[1:] != beyond_noise[:-1]) & (p.y[1:] * p.y[:-1] == 0)
    )
    return large


def find(
    evidence: Evidence, unexplained: Mask, candidates: NDArray[np.intp]
) -> tuple[list[Finding], Mask]:
    p, explained = evidence.points, np.zeros(len(evidence.points), np.bool_)
    steps = [(int(k), pair) for k in candidates if (pair := _confirmed(evidence, int(k)))]
    if not steps:
        return [], explained
    ranges: dict[int, AffectedRange] = {}
    steps.sort(key=lambda step: -abs(np.diff(step[1].gap)[0]))
    for number, pair in steps:
        jump = abs(np.diff(pair.gap)[0])
        worse = number + int(abs(p.gap[number + 1]) > abs(p.gap[number]))
        run = next(
            (r for r in runs(unexplained) if r.start <= worse < r.stop), slice(worse, worse + 1)
        )
        run = slice(worse, run.stop) if worse > number else slice(run.start, worse + 1)
        mask = np.zeros(len(p), np.bool_)
        mask[run] = True
        # A gap that goes on to grow far past the jump is a finding of its own.
        if abs(p.gap[run]).max() <= 4 * jump or not np.ptp(p.y[run]):
            explained |= mask
        edge = float(pair.where[worse - number])
        around = [*evidence.ranges(mask, evidence.beyond_noise)]
        ends = (edge, around[-1].ends[1]) if worse > number else (around[0].ends[0], edge)
        ranges.setdefault(run.start, AffectedRange.of(*ends, edge if evidence.call else None))
    pair = steps[0][1]
    at = int(abs(pair.gap).argmax())
    why = (
        f"Its error is {pair.gap[at]:.3g} there and {pair.gap[1 - at]:.3g} at the input beside it, "
        "as at a cutoff, or where two approximations do not meet."
    )
    severity = replace(evidence, points=pair).severity(np.ones(2, np.bool_))
    ascending = sorted(ranges.values(), key=lambda each: each.ends)
    return [
        evidence.shown(Finding("step", severity, "The error jumps,"), why, ascending, pair[at])
    ], explained


def _confirmed(evidence: Evidence, number: int) -> JudgedPoints | None:
    """The two inputs between which it jumps. A steep but smooth change dissolves on the way."""
    wide = evidence.points[number : number + 2]
    if evidence.call is None:
        return wide

    def largest(p: JudgedPoints) -> int:
        return int(np.nan_to_num(abs(np.diff(p.gap))).argmax())

    pair = evidence.narrowed(number, number + 1, largest)
    if pair is None or not _changes_beyond_noise(evidence, pair)[0]:
        return None
    return pair if abs(np.diff(pair.gap)[0]) > abs(np.diff(wide.gap)[0]) / 4 else None
