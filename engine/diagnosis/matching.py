"""Whether the outputs follow another known function, or the right one with one term mis-scaled.

Each guess is screened by mpmath on a few inputs, so that only a likely one costs a table.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from mpmath import mp

from ulpwatch.engine.diagnosis.found import Found
from ulpwatch.engine.diagnosis.profile import PLAIN, Profile, remoteness, runs, spread
from ulpwatch.engine.points import Mask, Points
from ulpwatch.reference.definition import Function, precision
from ulpwatch.reference.formats import Floats
from ulpwatch.reference.functions import FUNCTIONS

_SCREEN = 8  # inputs
_NEARER = 4  # times: a guess must shrink the error this much
_MOST = 0.75  # at this share of the inputs that can tell


class Match(NamedTuple):
    found: Found
    rest: Profile  # in which to look for further findings
    explained: Mask


def find(profile: Profile) -> Match | None:
    p = profile.points
    telling = _usual(p, abs(p.error) > PLAIN)
    if np.count_nonzero(telling) < _SCREEN:
        return None
    # The largest gaps, as a tail would be within noise of any function.
    few = p[spread(telling & (abs(p.gap) >= np.median(abs(p.gap[telling]))), _SCREEN)]
    guesses = {other: _values(other, tuple(few.where)) for other in _others(profile.function)}
    for other, values in sorted(guesses.items(), key=lambda g: _doubt(few.y - g[1], few)):
        if _doubt(few.y - values, few) < 1 / _NEARER and (match := _function(profile, other)):
            return match
    if not _usual(p, profile.off(p)).any():
        return None
    name = profile.function.name
    terms: list[tuple[str, Floats, Function | None]] = [
        (f"It is {name} times {{scale}}.", few.v, None),
        ("It is {share} throughout.", few.v * 0 + 1, None),
    ]
    terms += [
        (
            f"The gap is {{share}} ({name} - {other.name}): "
            f"the part of {name} beyond {other.name} has a wrong factor of {{scale}}.",
            few.v - values,
            other,
        )
        for other, values in guesses.items()
    ]
    doubts = [_doubt(few.gap - np.median(few.gap / term) * term, few) for _, term, _ in terms]
    best = int(np.argmin(doubts))
    if doubts[best] > 1 / _NEARER**2:
        return None
    words, _, subtracted = terms[best]
    term = p.v - profile.against(subtracted).points.v if subtracted else (p.v, p.v * 0 + 1)[best]
    return _term(profile, term, words)


def _others(function: Function) -> Iterator[Function]:
    """One name for each formula: the fused one, for a fused function."""
    formulas = {function.value}
    for other in sorted(FUNCTIONS.values(), key=lambda other: other.inputs != function.inputs):
        if other.value not in formulas:
            formulas.add(other.value)
            yield other


@lru_cache(maxsize=64)
def _values(function: Function, inputs: tuple[float, ...]) -> Floats:
    low, high = function.domain
    with precision(64):
        inside = (low < x < high and abs(x) < 2**16 for x in inputs)
        return np.array(
            [
                float(function.value(mp.mpf(x))) if ok else np.nan
                for x, ok in zip(inputs, inside, strict=True)
            ]
        )


def _doubt(left: Floats, few: Points) -> float:
    """The share of the gap that a guess leaves."""
    return float(np.median(np.nan_to_num(abs(left / few.gap), nan=np.inf)))


def _usual(p: Points, mask: Mask) -> Mask:
    """Of ordinary size, if enough are. A zero follows every function whose tail is small."""
    mask = mask & p.y.astype(bool)
    usual: Mask = mask & (remoteness(p.where) < 5) & (abs(p.where) < 8)
    return usual if np.count_nonzero(usual) >= _SCREEN else mask


def _function(profile: Profile, other: Function) -> Match | None:
    rest = profile.against(other)
    p, q = profile.points, rest.points
    apart = np.nan_to_num(abs(p.error - np.ldexp(q.gap, -p.ulp_exponent)), nan=np.inf) > PLAIN
    telling = _usual(p, apart)
    nearer = abs(q.gap) * _NEARER < abs(p.gap)
    if np.count_nonzero(nearer & telling) < max(_MOST * np.count_nonzero(telling), _SCREEN):
        return None
    gap, own = (float(np.nanmax(abs(each[telling]))) for each in (p.gap - q.gap, q.gap))
    why = (
        f"The two functions differ by up to {gap:.3g} there. Its own error, against {other.name}, "
        f"is up to {own:.3g}, and typically {np.nanmedian(abs(q.error[telling])):.2g} ULP."
    )
    what = f"It computes {other.name}, not {profile.function.name}, which shows"
    found = _found(profile, what, why, apart & nearer, telling & nearer)
    rest = rest.measurable()
    figures = {"matches": other.name, "gap": gap, "own_error": own}
    return Match(replace(found, figures=figures), rest, np.zeros(len(rest.points), np.bool_))


def _term(profile: Profile, term: Floats, words: str) -> Match | None:
    p = profile.points
    off = _usual(p, profile.off(p)) & np.isfinite(term)
    large = off & (abs(p.gap) >= np.median(abs(p.gap[off])))
    share = float(np.median(p.gap[large] / term[large]))
    # It must also hold wherever it predicts an error, or a cutoff would pass for a factor.
    predicted = abs(np.ldexp(share * term, -p.ulp_exponent)) > profile.noise
    telling = off | (_usual(p, np.isfinite(term)) & predicted)
    left = p.gap - share * term
    explained = abs(left) * _NEARER < abs(p.gap)
    if not np.mean(explained[telling]) >= _MOST:
        return None
    gap, own = (float(abs(each[telling]).max()) for each in (share * term, left))
    digits = int(np.clip(np.log10(gap / max(own, gap * 1e-9)), 2, 6)) + 1
    scale = (
        f"{1 + share:.{digits}g}" if abs(share) > 0.01 else f"1 {'-+'[share > 0]} {abs(share):.3g}"
    )
    why = words.format(share=f"{share:.{digits}g}", scale=scale)
    why += f" That makes up to {gap:.3g}, and its own error up to {own:.3g}."
    mask = explained & (abs(p.error) > PLAIN)
    found = _found(profile, "A systematic gap", why, mask, telling & explained)
    return Match(replace(found, figures={"gap": gap, "own_error": own}), profile, explained)


def _found(profile: Profile, what: str, why: str, mask: Mask, clearest: Mask) -> Found:
    p = profile.points
    at = int(np.where(clearest, abs(p.gap), -1).argmax())
    mask = (mask & (abs(p.error) > PLAIN)) | (np.arange(len(p)) == at)
    for run in runs(abs(p.error) > PLAIN):
        mask[run] = mask[run].any()
    return profile.found(
        "wrong_function", "error", what, why, mask, lambda q: abs(q.error) > PLAIN, at
    )
