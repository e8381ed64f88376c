"""Whether the outputs follow another known function, or the right one with one term mis-scaled."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ulpwatch.engine.diagnosis import guesses
from ulpwatch.engine.diagnosis.evidence import PLAIN, Evidence, remoteness, spread
from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.engine.judging.tolerance import runs
from ulpwatch.engine.model.parts import AffectedRange, Finding, show_call
from ulpwatch.reference.formats import Floats, Mask
from ulpwatch.reference.forms import Function

_FEW = 8  # inputs
_MOST_TRIED = 3  # functions, on all the evidence
_NEARER = 4  # times: a guess must shrink the error this much
_ROUGH = 2.0**-8  # the relative error of a rough kernel
_MOST = 0.75  # at this share of the inputs that can tell


class Match(NamedTuple):
    finding: Finding
    rest: Evidence  # in which to look for further findings
    explained: Mask
    misses: int = 0  # points that it leaves wrong


def find(evidence: Evidence) -> Match | None:
    p = evidence.points
    decisive = _usual(p, abs(p.error) > PLAIN)
    if np.count_nonzero(decisive) < _FEW:
        return None
    # The largest gaps, as a tail would be within noise of any function.
    few = p[spread(decisive & (abs(p.gap) >= np.median(abs(p.gap[decisive]))), _FEW)]
    if matches := list(
        filter(None, (_function(evidence, each) for each in _likely(evidence, few)))
    ):
        return min(matches, key=lambda match: match.misses)
    if not _usual(p, evidence.beyond_noise(p)).any():
        return None
    name = evidence.function.name
    terms: list[tuple[str, Floats, Function | None]] = [
        (f"It is {name} times {{scale}}.", few.v, None),
        ("It is {share} throughout.", few.v * 0 + 1, None),
    ]
    for other in guesses.parts(evidence.function):
        values = guesses.values(other, few.inputs)
        part = f"the part of {name} beyond {other.name} has a wrong factor of {{scale}}."
        terms.append(
            (f"The gap is {{share}} ({name} - {other.name}): {part}", few.v - values, other)
        )
    left = [_share_left(few.gap - np.median(few.gap / term) * term, few) for _, term, _ in terms]
    best = int(np.argmin(left))
    if left[best] > 1 / _NEARER**2:
        return None
    words, _, subtracted = terms[best]
    term = p.v - evidence.against(subtracted).points.v if subtracted else (p.v, p.v * 0 + 1)[best]
    return _term(evidence, term, words)


def _likely(evidence: Evidence, few: JudgedPoints) -> list[Function]:
    """The few functions that fit these points best. A fitted parameter has to fit far better."""
    p, y, shares = evidence.points, few.v + few.gap, {}
    for other in guesses.others(evidence.function):
        # Two points rule out nearly all.
        if _share_left(y[3:5] - guesses.values(other, few.inputs[:, 3:5]), few[3:5], 0) < 1 / 2:
            shares[other] = _share_left(y - guesses.values(other, few.inputs), few)
    fitting = {other: share for other, share in shares.items() if share < 1 / _NEARER}
    best = min(fitting.values(), default=1.0)
    floor = _share_left(y * 2.0 ** (1 - evidence.out.precision), few)  # what rounding leaves
    if best > floor and evidence.beyond_noise(few).any():
        some = p[spread(_usual(p, evidence.beyond_noise(p)), _FEW)]
        for other in guesses.fitted(evidence.function, some, evidence.out.precision):
            share = _share_left(y - guesses.values(other, few.inputs), few, 0.8)
            fitting |= {other: share} if share < min(best / _NEARER, max(2 * floor, 2**-10)) else {}
    # Many functions agree in a tail. The right one also fits where the subject seems sound.
    sound = p[spread((abs(p.error) <= PLAIN) & (remoteness(p.where) < 3), _FEW)]

    def rank(other: Function) -> tuple[int, float]:
        misses = abs(guesses.values(other, sound.inputs) - sound.v) > abs(sound.v) / 32
        return int(np.count_nonzero(misses)), max(fitting[other], floor)

    return sorted(fitting, key=rank)[:_MOST_TRIED]


def with_threshold(evidence: Evidence, step: Finding) -> Finding:
    """A step's finding, which names the parameter that puts a cutoff there if one does."""
    assert step.witness is not None
    for other in guesses.cut_at(evidence.function, evidence.fmt, step.witness.point[0]):
        rest = evidence.against(other)
        if not (rest.beyond_noise(rest.points) & ~rest.near_underflow(rest.points)).any():
            return replace(
                step, matches=other.name, message=f"{step.message} It computes {other.name}."
            )
    return step


def rearranged(evidence: Evidence) -> Finding | None:
    """Whether it computes the right base function, but in another form or of other inputs."""
    p, function = evidence.ordinary, evidence.function
    p = p[evidence.beyond_noise(p) & (p.y != 0)]
    if len(p) < max(_FEW, len(evidence.ordinary) / 8):
        return None
    few = p[spread(abs(p.gap) >= np.median(abs(p.gap)), _FEW)]
    for other, rows in guesses.arrangements(function):
        guess = guesses.values(other, few.inputs[rows]) * other.form.scale(few.inputs[rows])
        if _share_left(few.y - guess, few) > 1 / _NEARER**2:
            continue
        q = JudgedPoints.of(other, evidence.fmt, p.inputs[rows], p.y)
        if np.mean(nearer := abs(q.gap) * _NEARER < abs(p.gap)) < _MOST:
            continue
        names = [function.arguments[row] for row in rows]
        why = "".join(f"It ignores {each}. " for each in function.arguments if each not in names)
        if rows[0]:
            roles = "Gate and value" if not function.form.is_gradient else f"x and {names[0]}"
            why += f"{roles} are swapped. If it is meant to take them in that order, "
            why += "say so with --signature, or wrap it."
        calls = (
            show_call(f.name, ", ".join(n))
            for f, n in ((other, names), (function, function.arguments))
        )
        gap, own_error = (float(abs(each[nearer]).max()) for each in (p.gap - q.gap, q.gap))
        what = "It computes {}, not {}, which shows".format(*calls)
        found = Finding(
            "wrong_function", "error", what, matches=other.name, gap=gap, own_error=own_error
        )
        wrong = evidence.points.where[abs(evidence.points.error) > PLAIN]
        ends = np.append(p.where, wrong[np.isfinite(wrong)])
        extent = AffectedRange.of(float(ends.min()), float(ends.max()))
        return evidence.shown(
            found, why, [extent], p[int(np.where(nearer, abs(p.gap), -1).argmax())]
        )
    return None


def _share_left(left: Floats, few: JudgedPoints, quantile: float = 0.5) -> float:
    """The share of the gap that a guess leaves: by default the median one."""
    return float(np.quantile(np.nan_to_num(abs(left / few.gap), nan=1e300, posinf=1e300), quantile))


def _usual(p: JudgedPoints, mask: Mask) -> Mask:
    """The masked points of ordinary size, if there are enough. A zero fits any small tail."""
    mask = mask & p.y.astype(bool)
    usual: Mask = mask & (remoteness(p.where) < 5) & (abs(p.where) < 8)
    return usual if np.count_nonzero(usual) >= _FEW else mask


def _function(evidence: Evidence, other: Function) -> Match | None:
    rest = evidence.against(other)
    p, q = evidence.points, rest.points
    apart = np.nan_to_num(abs(p.error - np.ldexp(q.gap, -p.ulp_exponent)), nan=np.inf) > PLAIN
    decisive = _usual(p, apart)
    nearer = abs(q.gap) * _NEARER < abs(p.gap)
    if np.count_nonzero(nearer & decisive) < max(_MOST * np.count_nonzero(decisive), _FEW):
        return None
    # Where it keeps to the audited function in part, it has a cutoff, and is no other function.
    faithful = decisive & (abs(p.gap) * _NEARER < abs(q.gap)) & (abs(p.error) <= PLAIN)
    if np.count_nonzero(faithful) > max(np.count_nonzero(decisive) / 32, _FEW):
        return None
    # Over a narrow range some function is always nearer. It must be as near as a kernel of it is.
    rough = max(_ROUGH, 2.0 ** (2 - evidence.out.precision))
    near = (abs(q.gap) <= rough * abs(q.v)) | (abs(q.gap) * _NEARER**4 < abs(p.gap))
    if np.mean(near[decisive]) < 1 / 3:
        return None
    gap, own_error = (float(np.nanmax(abs(each[decisive]))) for each in (p.gap - q.gap, q.gap))
    why = (
        f"The two functions differ by up to {gap:.3g} there. Its own error, against {other.name}, "
        f"is up to {own_error:.3g}, and typically {np.nanmedian(abs(q.error[decisive])):.2g} ULP."
    )
    what = f"It computes {other.name}, not {evidence.function.name}, which shows"
    found, rest = _found(evidence, what, why, apart & nearer, decisive & nearer), rest.measurable()
    found = replace(found, matches=other.name, gap=gap, own_error=own_error)
    misses = len(p) - int(np.count_nonzero(abs(q.error) <= PLAIN))
    return Match(found, rest, np.zeros(len(rest.points), np.bool_), misses)


def _term(evidence: Evidence, term: Floats, words: str) -> Match | None:
    p = evidence.points
    beyond_noise = _usual(p, evidence.beyond_noise(p)) & np.isfinite(term)
    large = beyond_noise & (abs(p.gap) >= np.median(abs(p.gap[beyond_noise])))
    share = float(np.median(p.gap[large] / term[large]))
    # It must also hold wherever it predicts an error, or a cutoff would pass for a factor.
    predicted = abs(np.ldexp(share * term, -p.ulp_exponent)) > evidence.noise
    decisive = beyond_noise | (_usual(p, np.isfinite(term)) & predicted)
    left = p.gap - share * term
    explained = abs(left) * _NEARER < abs(p.gap)
    if not np.mean(explained[decisive]) >= _MOST:
        return None
    gap, own_error = (float(abs(each[decisive]).max()) for each in (share * term, left))
    digits = int(np.clip(np.log10(gap / max(own_error, gap * 1e-9)), 2, 6)) + 1
    scale = (
        f"{1 + share:.{digits}g}" if abs(share) > 0.01 else f"1 {'-+'[share > 0]} {abs(share):.3g}"
    )
    why = words.format(share=f"{share:.{digits}g}", scale=scale)
    why += f" That makes up to {gap:.3g}, and its own error up to {own_error:.3g}."
    mask = explained & (abs(p.error) > PLAIN)
    found = _found(evidence, "A systematic gap", why, mask, decisive & explained)
    return Match(replace(found, gap=gap, own_error=own_error), evidence, explained)


def _found(evidence: Evidence, what: str, why: str, mask: Mask, clearest: Mask) -> Finding:
    p = evidence.points
    at = int(np.where(clearest, abs(p.gap), -1).argmax())
    mask = (mask & (abs(p.error) > PLAIN)) | (np.arange(len(p)) == at)
    for run in runs(abs(p.error) > PLAIN):
        mask[run] = mask[run].any()
    ranges = evidence.ranges(mask, lambda q: abs(q.error) > PLAIN)
    return evidence.shown(Finding("wrong_function", "error", what), why, ranges, p[at])
