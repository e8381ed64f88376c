"""The search for the worst input, which follows the standard sweep.

A rounding error is a sum of saw teeth with many periods. So the search keeps the worst inputs that
it has met, and tries others at every scale of distance from them. A small move keeps the slow teeth
at their peaks and draws the fast ones anew, and a large one explores.
"""

from collections.abc import Callable

import numpy as np

from ulpwatch.engine.inputs.batches import InputList
from ulpwatch.engine.inputs.sweeps import SearchPlan
from ulpwatch.engine.judging.builder import TallyBuilder
from ulpwatch.engine.model.case import Case
from ulpwatch.engine.model.tally import PartialTally
from ulpwatch.reference.formats import Floats, Format, Ordinals

_KEPT = 64


def run(plan: SearchPlan, case: Case, outputs_of: Callable[[InputList], Floats]) -> PartialTally:
    function, fmt, allowed = case.function, case.fmt, case.allowed
    builder = TallyBuilder(function, fmt, allowed)
    random = np.random.PCG64([plan.seed, plan.number])

    def sizes(into: TallyBuilder, ordinals: Ordinals) -> Floats:
        inputs = InputList(ordinals)
        points = into.add_scattered(inputs.values(fmt), outputs_of(inputs))
        scores = points.scaled if plan.by_scaled else points.error
        if plan.tolerance:
            with np.errstate(all="ignore"):
                scores = points.gap / (plan.tolerance[0] * abs(points.r) + plan.tolerance[1])
        return np.nan_to_num(abs(scores), nan=-1)

    # The sweep has counted the starting points already.
    kept = plan.start.ordinals
    scores = sizes(TallyBuilder(function, fmt, allowed), kept)
    for done in range(0, plan.size, plan.batch):
        kept, scores = _best(kept, scores, fmt, done / plan.size)
        tried = _around(kept, min(plan.batch, plan.size - done), plan, fmt, random)
        kept, scores = np.hstack([kept, tried]), np.append(scores, sizes(builder, tried))
    return builder.part()


def _best(ordinals: Ordinals, scores: Floats, fmt: Format, share: float) -> tuple[Ordinals, Floats]:
    """Keep the worst input of each bad neighbourhood. These narrow as the budget is spent."""
    cut = max(len(scores) - 16 * _KEPT, 0)
    threshold = np.partition(scores, cut)[cut]
    order = np.flatnonzero(scores >= threshold)
    order = order[np.argsort(-scores[order], kind="stable")][: 16 * _KEPT]
    cells = ordinals[:, order] >> int((fmt.precision - 5) * (1 - share / 2) * (fmt.precision > 5))
    first = np.sort(np.unique(cells, axis=1, return_index=True)[1])
    return ordinals[:, order[first[:_KEPT]]], scores[order[first[:_KEPT]]]


def _around(
    kept: Ordinals, count: int, plan: SearchPlan, fmt: Format, random: np.random.PCG64
) -> Ordinals:
    """Inputs near the kept ones. Raw random bits make a seed mean the same in every NumPy."""
    choices, offsets = random.random_raw((2, len(kept), count))
    picks = (choices[0] & 0xFFFF) * (choices[0] >> 16 & 0xFFFF) * kept.shape[1] >> 32
    scales = 2 + (choices >> 32) % max(fmt.precision - 2, 1)
    centres = kept[:, picks]
    moves = offsets.view(np.int64) >> (63 - scales).astype(np.int64)
    low, high = plan.axis
    tried = centres + moves
    # One that would leave the range moves the other way.
    tried = np.where((tried < low) | (tried > high), centres - moves, tried)
    inside: Ordinals = np.clip(tried, low, high)
    return inside
