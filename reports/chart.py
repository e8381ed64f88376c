"""Error against input, as a Plotly figure. Each step is a bin's maximum, so no spike is lost."""

import html
import math
from typing import Any

import numpy as np
import pandas as pd

from ulpwatch.engine.regions import CORE
from ulpwatch.engine.tally import FAULTS
from ulpwatch.reference.formats import Floats, Format
from ulpwatch.reports import figures

FLOOR = 0.01  # smaller errors are drawn here, as a log axis has no zero
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_DASHES = ("solid", "dot", "dash", "dashdot")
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


def figure(bins: pd.DataFrame, subjects: list[str], fmt: Format) -> dict[str, Any]:
    """`bins` holds one function in one dtype. A subject keeps its colour from chart to chart."""
    bins = bins[bins["x_low"].notna()]
    traces = []
    for number, subject in enumerate(subjects):
        rows = bins[bins["subject"] == subject]
        if len(rows):
            style = {"color": _COLOURS[number % len(_COLOURS)]}
            common = {"name": html.escape(subject), "legendgroup": str(number), "hoverinfo": "text"}
            line = {**style, "dash": _DASHES[number % len(_DASHES)], "width": 2}
            traces.append({**common, **_envelope(rows, fmt), "mode": "lines", "line": line})
            marker = {**style, "symbol": "x-thin", "size": 7, "line": {**style, "width": 1.5}}
            traces.append({**common, **_faults(rows, fmt, number), "marker": marker})
    top = max(bins["max_ulp"].max(), 1.0) if bins["max_ulp"].notna().any() else 1.0
    half = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 0.5, "y1": 0.5}
    return {
        "data": traces,
        "layout": {
            "xaxis": {**_ticks(bins, fmt), "zeroline": False},
            "yaxis": {
                "type": "log",
                "title": {"text": "largest error (ULP)"},
                "range": [math.log10(FLOOR) - 0.2, math.log10(top) * 1.03 + 0.3],
                "domain": [0, 0.88],
                "exponentformat": "e",
                "dtick": max(1, math.ceil(math.log10(top) / 8)),
            },
            "yaxis2": {
                "domain": [0.9, 1],
                "range": [len(subjects) - 0.3, -0.7],
                "tickvals": [(len(subjects) - 1) / 2],
                "ticktext": ["faults"],
                "showgrid": False,
                "zeroline": False,
                "fixedrange": True,
            },
            "shapes": [{**half, "layer": "below", "line": {"color": "#888", "width": 1}}],
            "showlegend": True,
            "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
            "margin": {"l": 64, "r": 12, "t": 32, "b": 56},
            "hovermode": "closest",
        },
    }


def _envelope(rows: pd.DataFrame, fmt: Format) -> dict[str, Any]:
    x: list[float] = []
    y: list[float | None] = []
    text: list[str] = []
    low, high = (position(fmt, rows[end].to_numpy()) for end in ("x_low", "x_high"))
    for left, right, row in zip(low, high, rows.to_dict("records"), strict=True):
        x += [round(left, 5), round(right, 5)]
        y += [max(row["max_ulp"], FLOOR) if row["measured"] else None] * 2
        at = ", ".join(fmt.show(row[k]) for k in ("worst_x", "worst_x2") if not math.isnan(row[k]))
        text += [f"{figures.number(row['max_ulp'])} ULP at {at}"] * 2
    return {"x": x, "y": y, "text": text}


def _faults(rows: pd.DataFrame, fmt: Format, lane: int) -> dict[str, Any]:
    rows = rows[rows[list(FAULTS)].sum(axis=1) > 0]
    middle = sum(position(fmt, rows[end].to_numpy()) for end in ("x_low", "x_high")) / 2
    text = [
        ", ".join(f"{row[name]:,} {name}" for name in FAULTS if row[name])
        + f"<br>between {row['x_low']:.6g} and {row['x_high']:.6g}"
        for row in rows.to_dict("records")
    ]
    points = {"x": np.round(middle, 5).tolist(), "y": [lane] * len(text), "text": text}
    return {**points, "mode": "markers", "yaxis": "y2", "showlegend": False}


def _ticks(bins: pd.DataFrame, fmt: Format) -> dict[str, Any]:
    ends = np.array([bins["x_low"].min(), bins["x_high"].max()])
    left, right = position(fmt, ends)
    if right - left < 0.3:  # a narrowed sweep: mark the bins' own edges
        edges = np.union1d(bins["x_low"], bins["x_high"])
        marks = edges[:: len(edges) // 10 + 1]
    else:
        sizes = np.array([1e-3, 0.01, 0.1, 1, 10, 100, math.inf])
        sizes = sizes[(sizes > fmt.least * 2) & (np.isinf(sizes) | (sizes < fmt.largest))]
        marks = np.concatenate([-sizes[::-1], [0], sizes])
    two = bins["worst_x2"].notna().any()
    return {
        "title": {"text": f"{'x + x2' if two else 'x'} (signed log scale)"},
        "tickvals": position(fmt, marks).tolist(),
        "ticktext": [f"{mark:.5g}" for mark in marks],
        "range": [left - (right - left) / 100 - 1e-4, right + (right - left) / 100 + 1e-4],
    }
