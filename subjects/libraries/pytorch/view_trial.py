"""Finds which views of a tensor a Triton wrapper takes.

A wrapper may demand contiguous tensors, so it is probed only in the views that it takes. The gate
then fails an edit by which it no longer takes one.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from ulpwatch.kernels import watching
from ulpwatch.reference.formats import Floats, Format, widen
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.base import Kernel, Placement, View
from ulpwatch.subjects.libraries.layouts import CallLayout

_ROWS = 4


def with_views(kernel: Kernel, layout: CallLayout, function: Function, fmt: Format) -> Kernel:
    """The kernel with the views that it takes, and with notes that name the others."""
    shape = (len(function.arguments), _ROWS * layout.padded(layout.columns))
    values = np.random.default_rng(0).integers(1, 8, shape) / 8

    @cache
    def called_in(view: View | None) -> tuple[Floats, watching.LaunchLog]:
        assert kernel.placed
        with watching.logging_to(log := watching.LaunchLog()):
            return widen(kernel.placed(Placement(view=view))(*map(fmt.narrow, values))), log

    def obstacle(view: View) -> str | None:
        try:
            (usual, usual_log), (y, log) = called_in(None), called_in(view)
        except Exception:
            return "it raises an error on them"
        is_alike = np.allclose(y, usual, rtol=0.25, atol=0, equal_nan=True)
        if not is_alike or log.strays > usual_log.strays:
            return "it silently goes wrong on them"
        return None if log.emulated == usual_log.emulated else "it leaves work on them to torch"

    by_obstacle: dict[str | None, list[View]] = {}
    for view in layout.views:
        by_obstacle.setdefault(obstacle(view), []).append(view)
    taken = tuple(by_obstacle.pop(None, ()))
    notes = (
        f"These views were not probed, as {why}: {'; '.join(views)}."
        for why, views in by_obstacle.items()
    )
    return replace(kernel, placed_views=taken, runtime=kernel.runtime.with_notes(*notes))
