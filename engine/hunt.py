"""The hunt that follows the standard sweep in a `search`.

A rounding error is a sum of saw teeth with many periods. So a hunt keeps the worst inputs that it
has met, and tries others at every scale of distance from them: a small move keeps the slow teeth
at their peaks and draws the fast ones anew, and a large one finds other ground.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ulpwatch.engine.ledger import Ledger
from ulpwatch.engine.sweeps import Hunt, Listed
from ulpwatch.engine.tally import Part
from ulpwatch.reference.definition import Function
from ulpwatch.reference.formats import Floats, Format, Ordinals

_KEPT = 64


def run(
    hunt: Hunt,
    function: Function,
    fmt: Format,
    excused: Sequence[str],
    ask: Callable[[Listed], Floats],
) -> Part:
    ledger, random = Ledger(function, fmt, excused), np.random.PCG64([hunt.seed, hunt.number])

    def sizes(book: Ledger, ordinals: Ordinals) -> Floats:
        inputs = Listed(ordinals)
        points = book.add_scattered(*inputs.widened(fmt), ask(inputs))
        return np.nan_to_num(abs(points.scaled if hunt.by_scaled else points.error), nan=-1)

    # The sweep has counted the starting points already.
    kept = hunt.start.ordinals
    scores = sizes(Ledger(function, fmt, excused), kept)
    for done in range(0, hunt.size, hunt.batch):
        kept, scores = _best(kept, scores, fmt, done / hunt.size)
        tried = _around(kept, min(hunt.batch, hunt.size - done), hunt, fmt, random)
        kept, scores = np.hstack([kept, tried]), np.append(scores, sizes(ledger, tried))
    return ledger.part()


def _best(ordinals: Ordinals, scores: Floats, fmt: Format, share: float) -> tuple[Ordinals, Floats]:
    """The worst input of each of the worst cells. Cells narrow as the budget is spent."""
    bar = np.partition(scores, max(len(scores) - 16 * _KEPT, 0))[max(len(scores) - 16 * _KEPT, 0)]
    order = np.flatnonzero(scores >= bar)
    order = order[np.argsort(-scores[order], kind="stable")][: 16 * _KEPT]
    cells = ordinals[:, order] >> int((fmt.precision - 5) * (1 - share / 2) * (fmt.precision > 5))
    first = np.sort(np.unique(cells, axis=1, return_index=True)[1])
    return ordinals[:, order[first[:_KEPT]]], scores[order[first[:_KEPT]]]


def _around(
    kept: Ordinals, count: int, hunt: Hunt, fmt: Format, random: np.random.PCG64
) -> Ordinals:
    """Raw generator output, so that a seed means the same under every release of NumPy."""
    choices, offsets = random.random_raw((2, len(kept), count))
    picks = (choices[0] & 0xFFFF) * (choices[0] >> 16 & 0xFFFF) * kept.shape[1] >> 32
    scales = 2 + (choices >> 32) % max(fmt.precision - 2, 1)
    centres = kept[:, picks]
    moves = offsets.view(np.int64) >> (63 - scales).astype(np.int64)
    low, high = hunt.axis.first, hunt.axis.first + hunt.axis.size - 1
    tried = centres + moves
    # One that would leave the range moves the other way.
    tried = np.where((tried < low) | (tried > high), centres - moves, tried)
    inside: Ordinals = np.clip(tried, low, high)
    return inside
