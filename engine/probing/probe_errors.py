"""Judges the outputs that the probes got, as a caller could get any of them."""

from dataclasses import replace

import numpy as np

from ulpwatch.engine.inputs.batches import InputList
from ulpwatch.engine.judging.builder import TallyBuilder
from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.engine.model.case import Case, ProbeResults
from ulpwatch.engine.model.parts import GROSS, Probe, excused
from ulpwatch.engine.model.tally import PartialTally
from ulpwatch.engine.probing.probe_calls import LARGE
from ulpwatch.engine.probing.probes import Outputs

_CAP = 2.0**16  # ULP. It keeps one lost tail from hiding all else in a mean.


def judged(
    case: Case, values: InputList, found: ProbeResults, outputs: dict[str, list[Outputs]]
) -> tuple[ProbeResults, PartialTally]:
    """The probes, each with its mean error, and a tally of the outputs that no `allow` covers."""
    inputs = values.values(case.fmt)
    joined = {
        name: Outputs(*map(np.concatenate, zip(*each, strict=True)))
        for name, each in outputs.items()
    }

    def with_mean(probe: Probe) -> Probe:
        if (
            probe.name in LARGE
            or probe.name not in joined
            or probe.verdict not in ("same", "differs", "unwritten")
        ):
            return probe
        numbers, y = joined[probe.name]
        points = JudgedPoints.of(case.function, case.fmt, inputs[:, numbers], y)
        errors, r = points.error, points.r
        errors[~np.isfinite(r) & ((y == r) | (np.isnan(y) & np.isnan(r)))] = 0
        return replace(probe, mean_ulp=float(np.fmin(abs(errors), _CAP).mean()))

    counted = [
        joined[p.name]
        for p, clearest in found.items()
        if p.differing
        and p.name in joined
        and not excused(p.kind, clearest.size > GROSS, case.allowed)
    ]
    builder = TallyBuilder(case.function, case.fmt, case.allowed)
    if counted:
        numbers, y = map(np.concatenate, zip(joined[""], *counted, strict=True))
        distinct = InputList(np.array([numbers, y.view(np.int64)])).distinct().ordinals
        builder.add_scattered(inputs[:, distinct[0]], distinct[1].copy().view(np.float64))
    return {with_mean(probe): mismatch for probe, mismatch in found.items()}, builder.part()
