"""Parity: two subjects' outputs for the same inputs, compared bit for bit."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulpwatch.engine import probes
from ulpwatch.engine.sweeps import Batch
from ulpwatch.reference.definition import Function
from ulpwatch.reference.formats import Format, widen


@dataclass(frozen=True)
class Comparison:
    inputs: int = 0
    differing: int = 0
    unordered: int = 0  # one output is NaN, so they have no distance
    subject_nearer: int = 0
    other_nearer: int = 0
    distance: int = -1  # the largest, in values of the format; -1 until two numbers differ
    witness: tuple[float, ...] = (math.nan,) * 4  # x, x2, the subject's y and the other's

    def __add__(self, later: "Comparison") -> "Comparison":
        counts = ("inputs", "differing", "unordered", "subject_nearer", "other_nearer")
        far = max(self, later, key=lambda each: (each.distance, each.differing > 0))
        totals: dict[str, Any] = {
            name: getattr(self, name) + getattr(later, name) for name in counts
        }
        return Comparison(**totals, distance=far.distance, witness=far.witness)


def compare(
    function: Function, fmt: Format, batch: Batch, ours: NDArray[Any], theirs: NDArray[Any]
) -> Comparison:
    from ulpwatch.engine.points import Points  # the parent adds comparisons up, and needs no Numba
    from ulpwatch.reference import oracle

    at = probes.differing(ours, theirs)
    if not len(at):
        return Comparison(batch.size)
    x, *others = (widen(column[at]) for column in batch.inputs(fmt))
    x2, outputs = (
        oracle.second_input(x, others[0] if others else None),
        (widen(ours[at]), widen(theirs[at])),
    )
    truth = oracle.evaluate(function, fmt, x, x2)
    a, b = (Points.of(fmt, x, x2, y, truth) for y in outputs)

    def beats(p: Points, q: Points) -> int:
        """By order where both lie on one side, as two huge errors may round to the same figure."""
        between = ((p.r <= p.y) & (p.y < q.y)) | ((q.y < p.y) & (p.y <= p.r))
        across = (
            ((p.y < p.r) != (q.y < q.r))
            & (abs(p.gap) <= abs(q.gap))
            & (abs(p.error) < abs(q.error))
        )
        only_number = np.isfinite(p.error) & np.isnan(q.error)
        return int(np.count_nonzero(p.right | (~q.right & (between | across | only_number))))

    # Both zeros have one place, so that they are no distance apart.
    first, second = (fmt.ordinals(y) + np.signbit(y) for y in outputs)
    steps = np.maximum(first, second).view(np.uint64) - np.minimum(first, second).view(np.uint64)
    unordered = np.isnan(a.y) | np.isnan(b.y)
    k = int(np.where(unordered, 0, steps + 1).argmax())
    return Comparison(
        batch.size,
        len(at),
        int(np.count_nonzero(unordered)),
        beats(a, b),
        beats(b, a),
        -1 if unordered[k] else int(steps[k]),
        (float(x[k]), float(x2[k]), float(a.y[k]), float(b.y[k])),
    )
