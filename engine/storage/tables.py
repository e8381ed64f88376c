"""From a case's tally to its rows in a run's tables. docs/store.md gives the columns."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from ulpwatch.engine.model import tally
from ulpwatch.engine.model.case import Case, Key
from ulpwatch.engine.model.tally import FAULTS, SUM_SCALE, Tally
from ulpwatch.reference import formats, functions, regions
from ulpwatch.reference.forms import ARGUMENTS
from ulpwatch.subjects.base import Spec


def of_cases(tallies: Iterable[tuple[Case, Tally | None]]) -> dict[str, pd.DataFrame]:
    """Every table but the summary. A case without a tally gives no rows, only the columns."""
    frames: dict[str, list[pd.DataFrame]] = {}
    for case, bins in tallies:
        layout, key = regions.layout(case.fmt), case.key._asdict()
        for name, columns in _columns(layout, tally.empty(len(layout)) if bins is None else bins):
            frames.setdefault(name, []).append(pd.DataFrame(key | columns))
    text = dict.fromkeys((*Key._fields, "region"), "str") | {"out_dtype": "string"}  # it has nulls
    return {name: pd.concat(each, ignore_index=True).astype(text) for name, each in frames.items()}


def blank() -> dict[str, pd.DataFrame]:
    case = Case(Spec("", ""), functions.lookup(functions.DEFAULT[0]), formats.lookup("float32"))
    return of_cases([(case, None)])


def _columns(layout: regions.Layout, bins: Tally) -> Iterator[tuple[str, dict[str, Any]]]:
    names = np.array(layout.region)

    def witness(rows: Tally, *more: str) -> dict[str, Any]:
        inputs = dict(zip(ARGUMENTS, rows["point"].T, strict=True))
        return inputs | {name: rows[name] for name in ("y", *more)}

    def statistics(rows: Tally, first: Any, last: Any) -> dict[str, Any]:
        worst = witness(rows, "expected")
        return {
            "region": names[first],
            "x_low": layout.low[first],
            "x_high": layout.high[last],
            **{name: rows[name] for name in ("inputs", "measured", "misrounded", "saturated")},
            **figures(rows),
            **{f"worst_{k}": np.where(rows["measured"], v, np.nan) for k, v in worst.items()},
            **{name: rows["faults"]["count"][:, k] for k, name in enumerate(FAULTS)},
        }

    used = bins["inputs"].nonzero()[0]
    yield "bins", statistics(bins[used], used, used)

    groups = [list(group) for _, group in groupby(range(len(layout)), layout.region.__getitem__)]
    groups = [group for group in groups if bins["inputs"][group].any()]
    rows = np.array([tally.total(bins[group]) for group in groups], tally.ROW)
    first, last = (np.array([group[end] for group in groups], np.intp) for end in (0, -1))
    yield "regions", statistics(rows, first, last)

    ranked = tally.ranking(rows, tally.badness(rows))[: np.count_nonzero(rows["measured"])]
    ranks = {"rank": np.arange(len(ranked)) + 1, "region": names[first[ranked]]}
    yield "worst", ranks | witness(rows[ranked], "expected") | {"ulp_error": rows["error"][ranked]}

    region, kind = rows["faults"]["count"].nonzero()
    faults = rows["faults"][region, kind]
    low, high = extent(faults)
    which = {"region": names[first[region]], "fault": np.array(FAULTS)[kind]}
    which |= {"count": faults["count"], "x_low": low, "x_high": high}
    yield "faults", which | witness(faults)


def figures(rows: Any) -> dict[str, Any]:
    """The figures, or NaN where there are none. The most exact, `max_ulp`, caps two others."""
    top = rows["max_ulp"]
    mean = rows["sum_ulp"] / np.maximum(rows["measured"], 1) / SUM_SCALE
    found = {"max_ulp": top, "mean_ulp": np.minimum(mean, top), "max_abs": rows["max_abs"]}
    found["max_scaled_ulp"] = np.minimum(rows["max_scaled"], top)
    return {name: np.where(rows["measured"], value, np.nan) for name, value in found.items()}


def extent(faults: Any) -> tuple[Any, Any]:
    """The least and greatest location of each fault, or NaN where all of its inputs were NaN."""
    some = faults["low"] <= faults["high"]
    return np.where(some, faults["low"], np.nan), np.where(some, faults["high"], np.nan)
