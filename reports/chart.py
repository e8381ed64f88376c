"""The data of the charts. static/chart.js draws them."""

import html
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ulpwatch.engine.history.records import TrendPoint
from ulpwatch.engine.model.result import Result
from ulpwatch.engine.model.tally import FAULTS
from ulpwatch.reference.formats import Floats, Format
from ulpwatch.reference.forms import Form
from ulpwatch.reference.regions import CORE
from ulpwatch.reports import verdicts

_METRICS = {"ulp": "max_ulp", "abs": "max_abs", "scaled": "max_scaled_ulp"}
_ZERO, _SMALL, _LARGE, _END = 0.02, 0.2, 0.86, 1.0  # where the axis changes its scale


def position(fmt: Format, x: Floats) -> Floats:
    """A signed-log axis that gives most of its width to the binades where functions bend."""
    least, top = math.log2(fmt.least), fmt.emax + 2
    binades = [least, max(CORE.start, least + 1), CORE.stop, top]
    with np.errstate(divide="ignore"):
        place = np.interp(
            np.log2(np.abs(x)), binades, [_ZERO, _SMALL, _LARGE, _END], 0, _END + _ZERO
        )
    signed: Floats = np.copysign(place, x)
    return signed


def errors(named: Sequence[tuple[str, pd.DataFrame]], result: Result) -> dict[str, Any] | None:
    """Error against input. Each step is a bin's maximum, so no spike is lost."""
    fmt, form = result.fmt, result.in_form
    placed = [(name, rows[rows["x_low"].notna()]) for name, rows in named]
    placed = [(name, rows) for name, rows in placed if len(rows)]
    if not placed:
        return None
    return {
        "kind": "errors",
        "series": [_envelope(name, rows, form, fmt) for name, rows in placed],
        "xaxis": _axis(placed[0][1], form, fmt),
        "digits": min(math.ceil(fmt.precision * math.log10(2)) + 1, 17),
    }


def _text(words: str) -> str:
    """Escape text for Plotly, which reads a little HTML but knows no entity for a quote."""
    return html.escape(words, quote=False)


def _numbers(values: Any) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in np.asarray(values, float).tolist()]


def _envelope(name: str, rows: pd.DataFrame, form: Form, fmt: Format) -> dict[str, Any]:
    low, high = (position(fmt, rows[end].to_numpy()).round(5) for end in ("x_low", "x_high"))
    counts = rows[list(FAULTS)].to_numpy()
    faulty = np.flatnonzero(counts.any(axis=1))
    ends = rows[["x_low", "x_high"]].to_numpy()
    texts = []
    for k in faulty:
        listed = (f"{n:,} {fault}" for fault, n in zip(FAULTS, counts[k], strict=True) if n)
        texts.append("{}<br>between {:.6g} and {:.6g}".format(", ".join(listed), *ends[k]))
    return {
        "name": _text(name),
        "low": low.tolist(),
        "high": high.tolist(),
        "at": _numbers(form.location(rows[[f"worst_{x}" for x in form.arguments]].to_numpy().T)),
        **{metric: _numbers(rows[column]) for metric, column in _METRICS.items()},
        "faults": {"x": ((low + high)[faulty] / 2).tolist(), "text": texts},
    }


def _axis(bins: pd.DataFrame, form: Form, fmt: Format) -> dict[str, Any]:
    left, right = position(fmt, np.array([bins["x_low"].min(), bins["x_high"].max()]))
    if right - left < 0.3:  # a narrowed sweep: mark the bins' own edges
        edges = np.union1d(bins["x_low"], bins["x_high"])
        marks = edges[:: len(edges) // 10 + 1]
    else:
        sizes = np.array([1e-3, 0.01, 0.1, 1, 10, 100, math.inf])
        sizes = sizes[(sizes > fmt.least * 2) & (np.isinf(sizes) | (sizes < fmt.largest))]
        marks = np.concatenate([-sizes[::-1], [0], sizes])
    return {
        "title": {"text": f"{form.location_name} (signed log scale)"},
        "tickvals": position(fmt, marks).tolist(),
        "ticktext": [f"{mark:.5g}" for mark in marks],
        "range": [left - (right - left) / 100 - 1e-4, right + (right - left) / 100 + 1e-4],
    }


def trend(
    points: Sequence[TrendPoint],
    names: Sequence[str],
    regions: Mapping[str, Sequence[float | None]],
    links: Sequence[str | None],
) -> dict[str, Any]:
    """The largest error by run: overall, and in each of some regions."""
    lines = {"all inputs": [point.cell.max_ulp for point in points], **regions}
    return {
        "kind": "trend",
        "names": list(map(_text, names)),
        "lines": [{"name": _text(name), "y": values} for name, values in lines.items()],
        "moves": [point.move for point in points],
        "notes": ["<br>".join(_text(verdicts.sentence(c)) for c in p.changes) for p in points],
        "links": links,
    }
