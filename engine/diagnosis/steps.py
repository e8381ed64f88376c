"""Steps: the error jumps between two neighbouring inputs."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ulpwatch.engine.diagnosis.found import Found, Stretch
from ulpwatch.engine.diagnosis.profile import Profile, runs
from ulpwatch.engine.points import Mask, Points

_BESIDE, _TIMES = 12, 8  # a jump is this many times any change among so many points on one side
MOST = 8  # more are the treads of one staircase


def jumps(profile: Profile, open_: Mask) -> NDArray[np.intp]:
    """Each point after which the error may jump."""
    p = profile.points
    change = np.nan_to_num(abs(np.diff(p.gap)))
    calm = sliding_window_view(np.pad(change, _BESIDE, constant_values=np.nan), _BESIDE)
    calm = np.fmax.reduce(calm, axis=1)
    calmer = np.fmin(calm[: len(change)], calm[_BESIDE + 1 :])
    local = np.maximum(*(np.pad(change, 1)[k : k + len(change)] for k in (0, 2)))
    sudden = (change > _TIMES * calmer) & (change >= local / 2) & _beyond_noise(profile, p)
    return np.flatnonzero(sudden & (open_[1:] | open_[:-1]))


def _beyond_noise(profile: Profile, p: Points) -> Mask:
    """For each two neighbours: one is off, by about as much as the error changes between them."""
    off, scaled = profile.off(p), abs(np.diff(p.scaled)) > profile.noise
    large: Mask = (off[1:] | off[:-1]) & (
        scaled | (off[1:] != off[:-1]) & (p.y[1:] * p.y[:-1] == 0)
    )
    return large


def find(profile: Profile, open_: Mask, candidates: NDArray[np.intp]) -> tuple[list[Found], Mask]:
    p, explained = profile.points, np.zeros(len(profile.points), np.bool_)
    steps = [(int(k), pair) for k in candidates if (pair := _confirmed(profile, int(k)))]
    if not steps:
        return [], explained
    stretches: dict[int, Stretch] = {}
    steps.sort(key=lambda step: -abs(np.diff(step[1].gap)[0]))
    for number, pair in steps:
        jump = abs(np.diff(pair.gap)[0])
        worse = number + int(abs(p.gap[number + 1]) > abs(p.gap[number]))
        run = next((r for r in runs(open_) if r.start <= worse < r.stop), slice(worse, worse + 1))
        run = slice(worse, run.stop) if worse > number else slice(run.start, worse + 1)
        mask = np.zeros(len(p), np.bool_)
        mask[run] = True
        # A gap that goes on to grow far past the jump is a finding of its own.
        if abs(p.gap[run]).max() <= 4 * jump or not np.ptp(p.y[run]):
            explained |= mask
        edge, around = float(pair.where[worse - number]), profile.stretches(mask, profile.off)
        ends = (edge, around[-1].high) if worse > number else (around[0].low, edge)
        stretches.setdefault(run.start, Stretch(*ends, edge if profile.ask else None))
    pair = steps[0][1]
    at = int(abs(pair.gap).argmax())
    why = (
        f"Its error is {pair.gap[at]:.3g} there and {pair.gap[1 - at]:.3g} at the input beside it, "
        "as at a cutoff, or where two approximations do not meet."
    )
    severity = replace(profile, points=pair).severity(np.ones(2, np.bool_))
    witness = pair[at].witness
    found = Found(
        "step", severity, "The error jumps,", why, tuple(sorted(stretches.values())), witness
    )
    return [found], explained


def _confirmed(profile: Profile, number: int) -> Points | None:
    """The two inputs between which it jumps. A steep but smooth change dissolves on the way."""
    wide = profile.points[number : number + 2]
    if profile.ask is None:
        return wide

    def largest(p: Points) -> int:
        return int(np.nan_to_num(abs(np.diff(p.gap))).argmax())

    pair = profile.narrowed(number, number + 1, largest)
    if pair is None or not _beyond_noise(profile, pair)[0]:
        return None
    return pair if abs(np.diff(pair.gap)[0]) > abs(np.diff(wide.gap)[0]) / 4 else None
