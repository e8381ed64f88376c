"""Tolerance advice, and the ranges in which a subject stays within a few ULP."""

from decimal import ROUND_CEILING, Context

import numpy as np

from ulpwatch.engine import regions
from ulpwatch.engine.models import Interval, Tolerance, Within
from ulpwatch.engine.tally import FAULTS, UNMEASURED, Tally
from ulpwatch.reference.formats import Format

BOUNDS = (1, 2, 4)
_UNMEASURED = [FAULTS.index(name) for name in UNMEASURED]
_SMALL = 2.0**-12  # of the largest true value, or of 1: below it, a test's atol hides a value
_SLACK = 0.5  # bits of tightness given up for a smaller atol
_MOST_INTERVALS = 4


def advise(bins: Tally, fmt: Format) -> Tolerance | None:
    """Each bin is covered by atol or by rtol alone. Of those pairs, the one that allows least."""
    rows = bins[bins["measured"] > 0]
    if not len(rows):
        return None
    rows = rows[np.argsort(rows["max_miss"])]
    atols = np.append(0, rows["max_miss"])
    rtols = np.append(np.maximum.accumulate(rows["max_relative_miss"][::-1])[::-1], 0)
    kept = np.append(rtols[:1] >= 0, rtols[1:] < rtols[:-1])
    atols, rtols = atols[kept], rtols[kept]

    size = abs(rows["expected"])
    size = np.maximum(size, max(min(size.max(), 1) * _SMALL, fmt.least_normal))
    with np.errstate(over="ignore"):
        allowed = np.log2(atols[:, None] / size + rtols[:, None] + 2.0**-fmt.precision).mean(axis=1)
    best = int((allowed <= allowed.min() + _SLACK).argmax())

    # torch works the allowance out in the tensors' dtype, and cannot in fp8.
    margin, cast = (
        (1 + 2.0 ** (2 - fmt.precision), "") if fmt.bits > 8 else (1 + 2.0**-22, ".float()")
    )
    rtol, atol = (_up(float(each[best]) * margin) for each in (rtols, atols))
    return Tolerance(
        rtol=rtol,
        atol=atol,
        line=f"torch.testing.assert_close(actual{cast}, expected{cast}, "
        f"rtol={rtol:g}, atol={atol:g}, equal_nan=True)",
        uncovered=int(_unmeasured(bins).sum()),
    )


def _up(value: float) -> float:
    """To two digits. JSON has no infinity."""
    return min(float(Context(2, ROUND_CEILING).create_decimal(value)), 1.7e308)


def _unmeasured(bins: Tally) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
    counts: np.ndarray[tuple[int], np.dtype[np.int64]] = bins["faults"]["count"][
        :, _UNMEASURED
    ].sum(axis=1)
    return counts


def within(bins: Tally, fmt: Format, extent: tuple[float, float]) -> list[Within]:
    """Runs of whole bins, cut to the `extent` of the inputs. A bin with no input ends a run."""
    layout = regions.layout(fmt)
    first, last = layout.ordinals(fmt)
    held = np.flatnonzero(first <= last)
    sound = (bins["inputs"] > 0) & (_unmeasured(bins) == 0)
    found = []
    for bound in BOUNDS:
        good = (sound & (bins["max_ulp"] <= bound))[held]
        runs = np.flatnonzero(np.diff(good, prepend=False, append=False)).reshape(-1, 2)
        longest = np.sort(np.argsort(runs[:, 0] - runs[:, 1], kind="stable")[:_MOST_INTERVALS])
        ends = fmt.at(np.array([first[held[runs[longest, 0]]], last[held[runs[longest, 1] - 1]]]))
        intervals = [
            Interval(low=max(float(low), extent[0]).hex(), high=min(float(high), extent[1]).hex())
            for low, high in ends.T
        ]
        found.append(Within(ulp=bound, ranges=intervals))
    return found
