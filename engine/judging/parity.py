"""Parity: two subjects' outputs for the same inputs, compared bit for bit."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine.inputs.batches import Batch
from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.engine.model.parts import NO_PARITY, Parity, Witness
from ulpwatch.reference import formats
from ulpwatch.reference.formats import Format, widen
from ulpwatch.reference.forms import Function


def compare(
    function: Function, fmt: Format, batch: Batch, ours: NDArray[Any], theirs: NDArray[Any]
) -> Parity:
    at = formats.differing(ours, theirs)
    counted = replace(NO_PARITY, inputs=batch.size, equal=batch.size - len(at))
    if not len(at):
        return counted
    inputs, outputs = widen([x[at] for x in batch.arrays(fmt)]), widen([ours[at], theirs[at]])
    a, b = (JudgedPoints.of(function, fmt, inputs, y) for y in outputs)

    def beats(p: JudgedPoints, q: JudgedPoints) -> int:
        """How often p is nearer the truth. On one side, order decides, as huge errors may tie."""
        between = ((p.r <= p.y) & (p.y < q.y)) | ((q.y < p.y) & (p.y <= p.r))
        smaller = (abs(p.gap) <= abs(q.gap)) & (abs(p.error) < abs(q.error))
        across = ((p.y < p.r) != (q.y < q.r)) & smaller
        only_number = np.isfinite(p.error) & np.isnan(q.error)
        return int(np.count_nonzero(p.right | (~q.right & (between | across | only_number))))

    # Both zeros have one place, so that they are no distance apart.
    first, second = (function.output(fmt).ordinals(y) + np.signbit(y) for y in outputs)
    steps = np.maximum(first, second).view(np.uint64) - np.minimum(first, second).view(np.uint64)
    unordered = np.isnan(a.y) | np.isnan(b.y)
    k = int(np.where(unordered, 0, steps + 1).argmax())
    return replace(
        counted,
        max_distance=None if unordered[k] else int(steps[k]),
        unordered=int(np.count_nonzero(unordered)),
        subject_nearer=beats(a, b),
        against_nearer=beats(b, a),
        witness=Witness.of(function, fmt, inputs[:, k], a.y[k], a.r[k]),
        against_y=float(b.y[k]).hex(),
    )
