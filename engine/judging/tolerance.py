"""Tolerance advice, and the ranges in which a subject stays within a few ULP."""

from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np

from ulpwatch.engine.model.case import Outcome
from ulpwatch.engine.model.parts import Interval, Tolerance, Within
from ulpwatch.engine.model.tally import FAULTS, UNMEASURED, Tally
from ulpwatch.reference import regions
from ulpwatch.reference.formats import Format, Mask, widen

BOUNDS = (1, 2, 4)
_UNMEASURED = [FAULTS.index(name) for name in UNMEASURED]
_SMALL = 2.0**-12  # of the largest true value, or of 1: below it, a test's atol hides a value
_SLACK = 0.5  # bits of tightness given up for a smaller atol
_MOST_INTERVALS = 4
_MARGIN = 2.0
_SNIPPET = """import torch
from ulpwatch.reference import rounded

def check({names}, actual):
    actual = torch.as_tensor(actual)
    exact = rounded({function!r}, {dtype!r}, {names}{out}).astype("float64")
    expected = torch.from_numpy(exact).to(actual)
    {line}
"""


def advise(outcome: Outcome) -> Tolerance | None:
    """A tolerance for all that was seen, with a margin unless no other output is possible."""
    bins, fmt, function = outcome.seen, outcome.case.out, outcome.case.function
    if (found := tightest(bins, fmt)) is None:
        return None
    margin = 1.0 if outcome.basis == "every input" and outcome.consistent else _MARGIN
    found = widened(found, fmt) if margin > 1 else found
    # torch works the allowance out in the tensors' dtype, and cannot in fp8.
    spare, cast = (2.0 ** (2 - fmt.precision), "") if fmt.bits > 8 else (2.0**-22, ".float()")
    rtol, atol = (_up(each * (1 + spare)) for each in found)
    line = (
        f"torch.testing.assert_close(actual{cast}, expected{cast}, "
        f"rtol={rtol:g}, atol={atol:g}, equal_nan=True)"
    )
    names = ", ".join(function.arguments)
    dtypes = {
        "dtype": outcome.case.fmt.name,
        "out": f", out_dtype={fmt.name!r}" if function.out else "",
    }
    snippet = _SNIPPET.format(names=names, function=function.name, line=line, **dtypes)
    return Tolerance(rtol, atol, line, int(_unmeasured(bins).sum()), outcome.basis, margin, snippet)


def widened(found: tuple[float, float], fmt: Format) -> tuple[float, float]:
    """An rtol and an atol with the margin: a factor, and one more ULP."""
    return _MARGIN * found[0] + 2.0 ** (1 - fmt.precision), _MARGIN * found[1] + fmt.least


def tightest(bins: Tally, fmt: Format) -> tuple[float, float] | None:
    """The tightest rtol and atol such that one of the two, alone, covers the errors of each bin."""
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

    return float(rtols[best]), float(atols[best])


def _up(value: float) -> float:
    """Round up to two digits, but not to infinity, which JSON lacks."""
    return min(float(Context(2, ROUND_CEILING).create_decimal(value)), 1.7e308)


def _unmeasured(bins: Tally) -> Any:
    return bins["faults"]["count"][:, _UNMEASURED].sum(axis=1)


def runs(mask: Mask) -> list[slice]:
    """Each longest stretch of true values."""
    ends = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [slice(int(a), int(b)) for a, b in ends.reshape(-1, 2)]


def within(outcome: Outcome) -> list[Within]:
    """The longest runs of bins within each bound. There are none unless every input was tried."""
    if outcome.basis != "every input":
        return [Within(bound, []) for bound in BOUNDS]
    bins, fmt, extent = outcome.seen, outcome.case.fmt, outcome.extent
    layout = regions.layout(fmt)
    first, last = layout.ordinals(fmt)
    held = np.flatnonzero(first <= last)
    sound = (bins["inputs"] > 0) & (_unmeasured(bins) == 0)
    found = []
    for bound in BOUNDS:
        good = (sound & (bins["max_ulp"] <= bound))[held]
        every = runs(good)
        longest = sorted(every, key=lambda run: run.start - run.stop)[:_MOST_INTERVALS]
        intervals = []
        for run in filter(longest.__contains__, every):
            low, high = widen(fmt.at(np.array([first[held[run.start]], last[held[run.stop - 1]]])))
            intervals.append(Interval(max(low, extent[0]).hex(), min(high, extent[1]).hex()))
        found.append(Within(bound, intervals))
    return found
