"""Takes a product apart: the function of x alone, and what the other operands add to its errors.

An error's shape shows only along a line. So the subject is called again with the other operands at
1, and those outputs are diagnosed as any function of one input is. An output at other operands
needs no finding of its own if it is that output times them.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from ulpwatch.engine.diagnosis import gaps
from ulpwatch.engine.diagnosis.evidence import Evidence, remoteness
from ulpwatch.engine.inputs.batches import InputList
from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.engine.model.parts import AffectedRange, Finding
from ulpwatch.reference import oracle
from ulpwatch.reference.formats import FORMATS, Floats, Mask, widen


class PartedProduct:
    """`line` is the evidence along x. The masks are of the whole evidence's points."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, p, form, fmt = (
            evidence,
            evidence.points,
            evidence.function.form,
            evidence.fmt,
        )
        one = widen(fmt.at(np.clip(fmt.ordinals(np.ones(1)), *evidence.axis)))[0]
        neutral = form.inputs_at(p.where, [one] * len(form.arguments))
        wide = replace(evidence.function, out=FORMATS["float64"])
        alone = oracle.evaluate(wide, fmt, neutral).rounded / form.scale(neutral)
        if evidence.call:
            y = evidence.call(InputList(fmt.ordinals(neutral)))
            _, first = np.unique(fmt.ordinals(neutral[0]), return_index=True)
            self.along = JudgedPoints.of(evidence.function, fmt, neutral[:, first], y[first])
            own = y / form.scale(neutral)
        else:
            self.along, own = p[(remoteness(p.inputs[1:]) <= 2).all(axis=0)], alone
        along = self.along.per_unit(form.scale(self.along.inputs))
        self.line = replace(evidence, points=along, per_unit=True).measurable()

        factors, out = form.multipliers(p.inputs), evidence.out
        predicted = _product([own, *factors]) if form.own == 1 else p.v
        slack = evidence.noise * 2.0 ** (1 - out.precision)
        self.is_faint = self._faint([alone, *factors]) | (abs(p.r) < evidence.faint)
        self.follows = abs(p.y - predicted) <= slack * abs(predicted) + out.least
        self._is_lost_alone = self._faint([alone])
        at_the_top = np.isfinite(own) & (abs(predicted) >= (1 - slack) * out.largest)
        self.is_excused = np.isfinite(p.inputs).all(axis=0) & np.where(
            np.isfinite(p.y), self.follows | (self.is_faint & ~np.isfinite(p.r)), at_the_top
        )
        # Infinity times a value that has been lost is no fault of its own.
        self.is_excused |= np.isinf(factors).any(axis=0) & (
            self.is_faint | (own * alone < 0) | (own == 0) & (alone != 0)
        )
        self.is_excused |= np.isinf(p.where) & self.is_faint

    def _faint(self, terms: list[Floats]) -> Mask:
        """Where a term, or a product of some, is so small that it may have underflowed."""
        evidence, p = self._evidence, self._evidence.points
        least = max(evidence.faint, 2.0 ** (0.8 * evidence.fmt.emin))
        faint = (abs(p.inputs) < evidence.fmt.least_normal) & (p.inputs != 0)
        groups = (group for size in (1, 2) for group in combinations(terms, size))
        small = [
            (abs(_product([*group])) < least) & (p.r != 0) & ~np.isnan(p.r) for group in groups
        ]
        return np.asarray(faint.any(axis=0) | np.any(small, axis=0))

    def findings(self, explained: Mask, along: list[Finding]) -> list[Finding]:
        """What is wrong beyond `along`, the findings on the line."""
        evidence, p = self._evidence, self._evidence.points
        wrong = evidence.beyond_noise(p) & ~explained & ~self.follows
        found, kinds = [], {each.kind for each in along}
        is_known = evidence.call and evidence.function.form.own == 1
        if (rest := wrong & ~self.is_faint).any() and (is_known or kinds <= {"flush_to_zero"}):
            found += self._depends(rest)
        lost = evidence.beyond_noise(p) & ~explained & self.is_faint
        lost &= ~self.follows | self._is_lost_alone
        if lost.any() and not kinds & {"flush_to_zero", "double_rounding", "wrong_function"}:
            what = "Zero, or few good digits, where an operand or a partial product is tiny,"
            why = "It underflows or cancels there, though the whole product need not."
            found.append(self._shown(Finding("flush_to_zero", "note", what), why, lost))
        return [each for each in found if each.kind not in kinds]

    def _depends(self, mask: Mask) -> list[Finding]:
        evidence, p = self._evidence, self._evidence.points
        if gaps.is_small(evidence, mask) and 0.2 < np.mean(p.gap[mask] * p.r[mask] > 0) < 0.8:
            return gaps.low_precision(evidence, mask)
        names = " and ".join(evidence.function.arguments[1:])
        what = f"An error that depends on {names}"
        why = f"Its errors where {names} = 1 do not explain it. Look for a clamp, or a lost sign."
        return [self._shown(Finding("wrong_function", evidence.severity(mask), what), why, mask)]

    def _shown(self, found: Finding, why: str, mask: Mask) -> Finding:
        p = self._evidence.points[mask]
        plainness = remoteness(p.inputs).sum(axis=0) - np.minimum(np.log2(abs(p.error)), 8)
        extent = AffectedRange.of(float(np.nanmin(p.where)), float(np.nanmax(p.where)))
        return self._evidence.shown(found, why, [extent], p[int(plainness.argmin())])


def _product(terms: list[Floats]) -> Floats:
    """The product, with no overflow or underflow on the way."""
    digits, exponents = np.frexp(np.array(terms))
    return np.asarray(np.ldexp(digits.prod(axis=0), exponents.sum(axis=0)))
