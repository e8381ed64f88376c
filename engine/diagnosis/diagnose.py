"""The order in which findings are sought. Each takes the inputs that it explains from the next."""

from dataclasses import replace

import numpy as np

from ulpwatch.engine.diagnosis import (
    bias,
    cancellation,
    double_rounding,
    faults,
    gaps,
    matching,
    products,
    steps,
)
from ulpwatch.engine.diagnosis.evidence import Evidence
from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.engine.judging.tolerance import runs
from ulpwatch.engine.model.parts import NOISE, Finding
from ulpwatch.reference.formats import Mask


def diagnose(evidence: Evidence, shapes: bool) -> list[Finding]:
    """With `shapes`, look at the error's shape too, and not only at single outputs."""
    if not shapes or len(evidence.measurable().points) < 2:
        return list(faults.find(evidence))
    if not evidence.function.form.ordered and (rearranged := matching.rearranged(evidence)):
        return [rearranged]
    p, form = evidence.points, evidence.function.form
    twice, explained = double_rounding.find(evidence) or (None, np.zeros(len(p), np.bool_))
    rounded = [twice] if twice else bias.find(evidence)
    if form.factors or form.own > 1:
        parted = products.PartedProduct(evidence)
        kept = replace(evidence, points=p[~parted.is_excused].joined(parted.along))
        along = _along_a_line(parted.line, np.zeros(len(parted.line.points), np.bool_))
        shaped = [*along, *parted.findings(explained, [*rounded, *along])]
    else:
        kept, measured = evidence, np.isfinite(p.error) & np.isfinite(p.where)
        shaped = _along_a_line(evidence.measurable(), explained[measured])
    # The errors of a subject that computes something else lean as a matter of course.
    is_identified = any(each.own_error is not None for each in shaped)
    return [*faults.find(kept), *([] if is_identified and not twice else rounded), *shaped]


def _along_a_line(evidence: Evidence, explained: Mask) -> list[Finding]:
    if len(evidence.points) < 2:
        return []
    if explained.mean() > 0.99 or (match := matching.find(evidence)) is None:
        return _shapes(evidence, explained) + _ill_conditioned(evidence, explained)
    further = _shapes(match.rest, match.explained)
    if match.rest.function is evidence.function:
        further = [each for each in further if each.kind != "wrong_function"]
    else:
        beside = f" This is measured against {match.rest.function.name}."
        further = [replace(each, message=each.message + beside) for each in further]
    return [match.finding, *further]


def _ill_conditioned(evidence: Evidence, explained: Mask) -> list[Finding]:
    """Large errors that the scaled error forgives, unless they lead up to one that it does not."""

    def large(p: JudgedPoints) -> Mask:
        return np.asarray(abs(p.error) > 4 * NOISE[evidence.out.bits])

    p = evidence.points
    beyond, mask = p.where[evidence.beyond_noise(p)], large(p) & ~explained
    for run in runs(mask):
        reach = np.outer(p.where[run][[0, -1]], (0.5, 2))  # a binade to each side
        mask[run] = not ((reach.min() <= beyond) & (beyond <= reach.max())).any()
    if not mask.any():
        return []
    worst = p[int(np.where(mask, abs(p.error), 0).argmax())]
    finding = Finding("ill_conditioned", "note", f"Errors reach {abs(float(worst.error)):.3g} ULP")
    why = (
        "The function is so steep there that rounding the input, or an intermediate, would do as "
        "much. A kernel that carries more digits does better."
    )
    return [evidence.shown(finding, why, evidence.ranges(mask, large), worst)]


def _shapes(evidence: Evidence, explained: Mask) -> list[Finding]:
    p = evidence.points
    beyond_noise, near_underflow = evidence.beyond_noise(p) & ~explained, evidence.near_underflow(p)
    if not beyond_noise.any():
        return []
    found, explained = cancellation.find(evidence, beyond_noise & ~near_underflow)
    beyond_noise &= ~explained

    treads = steps.jumps(evidence, beyond_noise & ~near_underflow)
    coarse = gaps.rough(
        evidence, beyond_noise & ~near_underflow, treads if len(treads) > steps.MOST else treads[:0]
    )
    beyond_noise &= ~coarse

    # A cutoff to zero explains the tail beyond it too, however faint.
    jumps, explained = steps.find(
        evidence, beyond_noise, steps.jumps(evidence, beyond_noise & ~near_underflow)[: steps.MOST]
    )
    beyond_noise &= ~explained

    jumps = [matching.with_threshold(evidence, each) for each in jumps]
    rest = beyond_noise & ~near_underflow
    if gaps.scattered(evidence, rest):
        coarse, rest = coarse | rest, np.zeros_like(rest)
    found += [*gaps.low_precision(evidence, coarse), *jumps, *gaps.wrong_function(evidence, rest)]
    return found + gaps.flush(evidence, beyond_noise & near_underflow)
