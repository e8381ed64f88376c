"""From a case's tally to its result and its rows in the run's tables."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ulpwatch.engine import findings, regions, tally, tolerance
from ulpwatch.engine.cases import Case, Outcome
from ulpwatch.engine.models import FaultRange, Parity, Probe, Result, Witness
from ulpwatch.engine.tally import FAULTS, SUM_SCALE, Tally
from ulpwatch.reference import formats, functions
from ulpwatch.reference.custom import Custom
from ulpwatch.reference.userfiles import sha256
from ulpwatch.subjects import bundles
from ulpwatch.subjects.base import Spec

_FIGURES = ("max_ulp", "mean_ulp", "max_abs", "max_scaled_ulp")


def sources(cases: Sequence[Case]) -> list[dict[str, Any]]:
    """What each case is made from, as fields of its result. Cases often share their files."""
    digest, fingerprint = cache(sha256), cache(bundles.fingerprint)

    def of(case: Case) -> dict[str, Any]:
        spec, function = case.spec, case.function
        return {
            "flags": spec.flags,
            "signature": spec.signature,
            "nameless": spec.nameless,
            "asked_device": spec.device,
            "directory": None if spec.directory in ("", ".") or spec.uploaded else spec.directory,
            "source_sha256": digest(spec.source) if Path(spec.source).is_absolute() else None,
            "includes_sha256": fingerprint(spec),
            "function_sha256": function.sha256 if isinstance(function, Custom) else None,
            "inputs_sha256": digest(case.inputs),
        }

    return list(map(of, cases))


def result(outcome: Outcome, made_from: dict[str, Any]) -> Result:
    case, setting = outcome.case, outcome.setting
    fields: dict[str, Any] = {
        **_names(case),
        "sweep": case.sweep,
        "range": case.range,
        **({"budget": case.budget, "seed": case.seed} if case.budget else {}),
        **made_from,
        "status": outcome.status,
        "reason": outcome.reason,
        **(vars(setting.noting(*outcome.notes)) if setting else {"device": case.spec.device}),
    }
    if outcome.status != "ok":
        return Result(**fields)
    total = tally.total(outcome.bins)
    faults = {name: f for name, f in zip(FAULTS, total["faults"], strict=True) if f["count"]}
    if total["measured"]:
        figures = _figures(np.array([total]))
        fields |= {name: float(figures[name][0]) for name in _FIGURES}
        fields["worst"] = _witness(case, total)
    made = Result(
        **fields,
        inputs=int(total["inputs"]),
        exhaustive=outcome.exhaustive,
        histogram=total["histogram"].tolist(),
        misrounded=int(total["misrounded"]),
        faults={name: int(fault["count"]) for name, fault in faults.items()},
        fault_ranges=[_fault_range(case, name, fault) for name, fault in faults.items()],
        probes=[Probe.model_validate(vars(report)) for report in outcome.reports],
        tolerance=tolerance.advise(outcome.bins, case.fmt),
        within=tolerance.within(outcome.bins, case.fmt, outcome.extent),
        parity=_parity(outcome),
    )
    made.findings = findings.derive(outcome, made)
    return made


def _parity(outcome: Outcome) -> Parity | None:
    case, other, found = outcome.case, outcome.other, outcome.comparison
    if case.against is None:
        return None
    if other.status != "ok" or other.setting is None:
        return Parity(against=case.against.typed, status=other.status, reason=other.reason)
    return Parity(
        against=case.against.typed,
        status="ok",
        device=other.setting.device,
        fidelity=other.setting.fidelity,
        inputs=found.inputs,
        equal=found.inputs - found.differing,
        share_equal=1 - found.differing / found.inputs,
        max_distance=max(found.distance, 0),
        unordered=found.unordered,
        subject_nearer=found.subject_nearer,
        against_nearer=found.other_nearer,
        witness=findings.witness(case, *found.witness[:3]) if found.differing else None,
        against_y=found.witness[3].hex() if found.differing else None,
    )


def tables(outcomes: list[Outcome]) -> dict[str, pd.DataFrame]:
    """Every table but the summary. A case without figures gives no rows, only the columns."""
    frames: dict[str, list[pd.DataFrame]] = {}
    for outcome in outcomes:
        for name, columns in _columns(outcome):
            frame = pd.DataFrame({**_names(outcome.case), **columns})
            frames.setdefault(name, []).append(frame if outcome.status == "ok" else frame[:0])
    text = dict.fromkeys(("subject", "function", "dtype", "region"), "str")
    return {
        name: pd.concat(parts, ignore_index=True).astype(text) for name, parts in frames.items()
    }


def blank_tables() -> dict[str, pd.DataFrame]:
    return tables([Outcome(Case(Spec("", ""), functions.lookup("erf"), formats.lookup("float32")))])


def _columns(outcome: Outcome) -> Iterator[tuple[str, dict[str, Any]]]:
    layout, two = regions.layout(outcome.case.fmt), outcome.case.function.inputs == 2
    names = np.array(layout.region)

    def inputs(rows: Tally) -> dict[str, Any]:
        return {"x": rows["x"], "x2": np.where(two, rows["x2"], np.nan), "y": rows["y"]}

    def statistics(rows: Tally, first: Any, last: Any) -> dict[str, Any]:
        return {
            "region": names[first],
            "x_low": layout.low[first],
            "x_high": layout.high[last],
            **{name: rows[name] for name in ("inputs", "measured", "misrounded")},
            **_figures(rows),
            **{
                f"worst_{k}": np.where(rows["measured"], v, np.nan)
                for k, v in (inputs(rows) | {"expected": rows["expected"]}).items()
            },
            **{name: rows["faults"]["count"][:, k] for k, name in enumerate(FAULTS)},
        }

    used = outcome.bins["inputs"].nonzero()[0]
    yield "bins", statistics(outcome.bins[used], used, used)

    groups = [list(group) for _, group in groupby(range(len(layout)), layout.region.__getitem__)]
    groups = [group for group in groups if outcome.bins["inputs"][group].any()]
    rows = np.array([tally.total(outcome.bins[group]) for group in groups], tally.ROW)
    first, last = (np.array([group[end] for group in groups], np.intp) for end in (0, -1))
    yield "regions", statistics(rows, first, last)

    ranked = tally.ranking(rows, -rows["max_ulp"])[: np.count_nonzero(rows["measured"])]
    worst = rows[ranked]
    yield (
        "worst",
        {"rank": np.arange(len(worst)) + 1, "region": names[first[ranked]], **inputs(worst)}
        | {"expected": worst["expected"], "ulp_error": worst["error"]},
    )

    region, kind = rows["faults"]["count"].nonzero()
    faults = rows["faults"][region, kind]
    low, high = _ends(faults)
    yield (
        "faults",
        {"region": names[first[region]], "fault": np.array(FAULTS)[kind], "count": faults["count"]}
        | {"x_low": low, "x_high": high, **inputs(faults)},
    )


def _names(case: Case) -> dict[str, str]:
    return {"subject": case.spec.typed, "function": case.function.name, "dtype": case.fmt.name}


def _figures(rows: Tally) -> dict[str, Any]:
    """NaN where no input has a ULP figure. The largest error is the most exact, and bounds two."""
    top = rows["max_ulp"]
    mean = rows["sum_ulp"] / np.maximum(rows["measured"], 1) / SUM_SCALE
    values = (top, np.minimum(mean, top), rows["max_abs"], np.minimum(rows["max_scaled"], top))
    return {
        name: np.where(rows["measured"], value, np.nan)
        for name, value in zip(_FIGURES, values, strict=True)
    }


def _ends(faults: Any) -> tuple[Any, Any]:
    some = faults["low"] <= faults["high"]
    return np.where(some, faults["low"], np.nan), np.where(some, faults["high"], np.nan)


def _witness(case: Case, row: Any) -> Witness:
    return findings.witness(case, row["x"], row["x2"], row["y"])


def _fault_range(case: Case, name: str, fault: Any) -> FaultRange:
    low, high = (float(end).hex() for end in _ends(fault))
    return FaultRange(fault=name, low=low, high=high, witness=_witness(case, fault))
