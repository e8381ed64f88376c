"""Makes one output of those that the configurations of an autotuned kernel give."""

from collections.abc import Sequence

import numpy as np

from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.reference import formats
from ulpwatch.reference.exact import ERROR_CAP
from ulpwatch.reference.formats import Floats, differing, widen
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.memory import HostArray


def worst(
    function: Function, inputs: Sequence[HostArray], outputs: Sequence[HostArray]
) -> HostArray:
    """For each input, the output that is farthest from the truth. A tie goes to the first."""
    fmt, chosen = formats.lookup(inputs[0].dtype.name), outputs[0].flatten()
    for other in (each.ravel() for each in outputs[1:]):
        if len(at := differing(chosen, other)):
            points = widen([x.ravel()[at] for x in inputs])
            old, new = (
                _distance(JudgedPoints.of(function, fmt, points, widen(y[at])))
                for y in (chosen, other)
            )
            chosen[at[new > old]] = other[at[new > old]]
    return chosen.reshape(outputs[0].shape)


def _distance(points: JudgedPoints) -> Floats:
    """The error in ULP. A fault that has no such figure is farther than any, a NaN the farthest."""
    faulty = np.where(np.isnan(points.y), 4 * ERROR_CAP, 2 * ERROR_CAP)
    return np.where(points.right, -1, np.where(np.isnan(points.error), faulty, abs(points.error)))
