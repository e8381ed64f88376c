"""Whether the outputs follow another known function, or the right one with one term mis-scaled.

from ulpwatch.engine.judging.tolerance import runs

Each guess is first tried with mpmath on a few inputs, so that only a likely one costs a table.
"""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from mpmath import mp

from ulpwatch.engine.diagnosis.evidence import PLAIN, Evidence, remoteness, spread
from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.engine.judging.tolerance import runs
from ulpwatch.engine.model.parts import Finding
from ulpwatch.reference.definition import Definition, precision
from ulpwatch.reference.formats import Floats, Mask
from ulpwatch.reference.forms import Function
from ulpwatch.reference.functions import alternatives

_FEW = 8  # inputs
_NEARER = 4  # times: a guess must shrink the error this much
_MOST = 0.75  # at this share of the inputs that can tell


class Match(NamedTuple):
    finding: Finding
    rest: Evidence  # in which to look for further findings
    explained: Mask


def find(evidence: Evidence) -> Match | None:
    p = evidence.points
    decisive = _usual(p, abs(p.error) > PLAIN)
    if np.count_nonzero(decisive) < _FEW:
        return None
    # The largest gaps, as a tail would be within noise of any function.
    few = p[spread(decisive & (abs(p.gap) >= np.median(abs(p.gap[decisive]))), _FEW)]
    guesses = {
        other: _values(other.definition, tuple(few.where))
        for other in alternatives(evidence.function)
    }
    for other, values in sorted(guesses.items(), key=lambda g: _share_left(few.y - g[1], few)):
        if _share_left(few.y - values, few) < 1 / _NEARER and (match := _function(evidence, other)):
            return match
    if not _usual(p, evidence.beyond_noise(p)).any():
        return None
    name = evidence.function.name
    terms: list[tuple[str, Floats, Function | None]] = [
        (f"It is {name} times {{scale}}.", few.v, None),
        ("It is {share} throughout.", few.v * 0 + 1, None),
    ]
    for other, values in guesses.items():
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


@lru_cache(maxsize=64)
def _values(definition: Definition, inputs: tuple[float, ...]) -> Floats:
    low, high = definition.domain
    low, high = max(low, -(2**16)), min(high, 2**16)
    with precision(64):
        return np.array(
            [definition.value(mp.mpf(x)) if low < x < high else np.nan for x in inputs], float
        )


def _share_left(left: Floats, few: JudgedPoints) -> float:
    """The share of the gap that a guess leaves."""
    return float(np.median(np.nan_to_num(abs(left / few.gap), nan=np.inf)))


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
    gap, own_error = (float(np.nanmax(abs(each[decisive]))) for each in (p.gap - q.gap, q.gap))
    why = (
        f"The two functions differ by up to {gap:.3g} there. Its own error, against {other.name}, "
        f"is up to {own_error:.3g}, and typically {np.nanmedian(abs(q.error[decisive])):.2g} ULP."
    )
    what = f"It computes {other.name}, not {evidence.function.name}, which shows"
    found, rest = _found(evidence, what, why, apart & nearer, decisive & nearer), rest.measurable()
    found = replace(found, matches=other.name, gap=gap, own_error=own_error)
    return Match(found, rest, np.zeros(len(rest.points), np.bool_))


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
