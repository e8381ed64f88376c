"""Finds which views of a tensor a Triton wrapper takes.

A wrapper may demand contiguous tensors, so it is probed only in the views that it takes. The gate
fails an edit that makes any view's outcome worse.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from ulpwatch.kernels import watching
from ulpwatch.reference.formats import Floats, Format, widen
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.base import Kernel, Placement
from ulpwatch.subjects.libraries.layouts import CallLayout, ShapeError
from ulpwatch.subjects.views import TensorView, ViewOutcome

_ROWS = 4


def with_views(kernel: Kernel, layout: CallLayout, function: Function, fmt: Format) -> Kernel:
    """The kernel with the views that it takes, and with the outcome of each that was tried."""
    shape = (len(function.arguments), _ROWS * layout.padded(layout.columns))
    values = np.random.default_rng(0).integers(1, 8, shape) / 8

    @cache
    def called_in(view: TensorView | None) -> tuple[Floats, watching.LaunchLog]:
        assert kernel.placed
        with watching.logging_to(log := watching.LaunchLog()):
            return widen(kernel.placed(Placement(view=view))(*map(fmt.narrow, values))), log

    def outcome(view: TensorView) -> ViewOutcome:
        try:
            (usual, usual_log), (y, log) = called_in(None), called_in(view)
        except ShapeError:
            return "wrong shape"
        except Exception:
            return "refused"
        is_alike = np.allclose(y, usual, rtol=0.25, atol=0, equal_nan=True)
        if not is_alike or log.strays > usual_log.strays:
            return "wrong values"
        return "right" if log.emulated == usual_log.emulated else "left to torch"

    found = {view: outcome(view) for view in layout.views(function)}
    runtime = replace(kernel.runtime, views={view.label: found[view] for view in found})
    taken = tuple(view for view in found if found[view] == "right")
    return replace(kernel, placed_views=taken, runtime=runtime)
