"""Which built-in function some outputs are of, with no hint."""

from collections.abc import Callable
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ulpwatch.engine.diagnosis import guesses
from ulpwatch.reference import functions
from ulpwatch.reference.formats import Floats, Format
from ulpwatch.reference.forms import FORMS, Function, Inputs

# Near 0, across the bend, and past the clamps. Several lie where the two GELUs differ most.
_SIZES = np.array([3, 7, 13, 18, 23, 29, 36, 44, 52, 60, 68, 76, 84, 92, 100, 112, 144, 224]) / 32
_OPERANDS = ((0.75, -1.25, 2.5, -0.4375, 1.5), (1.25, -0.625, 1.75))
_NEAR = 1 / 32


class Identified(NamedTuple):
    function: Function
    order: tuple[int, ...]  # for each of its inputs, which of the subject's that is
    distance: float  # the mean bits of error


def identify(
    call: Callable[[Inputs], Floats], count: int, fmt: Format, out: Format
) -> Identified | None:
    """The nearest function of so many inputs, if any is near."""
    x = np.append(_SIZES, -_SIZES)
    points = fmt.round(np.array([x, *(np.resize(each, len(x)) for each in _OPERANDS)][:count]))
    forms = [form for form in FORMS.values() if len(form.arguments) == count]
    forms.sort(key=lambda form: (form.is_gradient, form.is_sum))
    best = None
    for order in permutations(range(count)):
        y = call(points[np.argsort(order)])
        for function in (each for form in forms for each in functions.every(form)):
            distance = _distance(function, points, y, out)
            # Of two that fit alike, as exp and its gradient do, the first is the usual name.
            if distance < (best.distance - 0.02 if best else np.inf):
                best = Identified(function, order, distance)
    return best


def _distance(function: Function, points: Inputs, y: Floats, out: Format) -> float:
    """Infinite unless nearly all outputs are near, and they vary with x."""
    with np.errstate(all="ignore"):
        scale, rough = abs(function.form.scale(points)), max(_NEAR, 2.0 ** (1 - out.precision))
        true = guesses.values(function, points) * function.form.scale(points)
        defined = np.isfinite(out.round(true))
        gap, size = (np.nan_to_num(abs(each[defined]), nan=np.inf) for each in (y - true, true))
        is_near = gap <= rough * (size + scale[defined] / 8)
        varies = len({*np.round(abs(true / scale), 9)[defined].tolist()}) > 1
        if len(gap) < 5 or is_near.mean() < 0.97 or not varies:
            return np.inf
        bits = np.log2(1 + gap / np.maximum(size, out.least_normal) * 2**out.precision)
    return float(np.minimum(bits, out.precision).mean())
