"""Errors that lean one way. They are about 1 ULP, which every other finding takes for noise."""

import numpy as np

from ulpwatch.engine.diagnosis.evidence import Evidence
from ulpwatch.engine.judging.points import JudgedPoints
from ulpwatch.engine.model.parts import Finding, Severity
from ulpwatch.reference.formats import Floats

_FEWEST = 6  # points
_NEAR = 0.9  # of them are within 2 ULP, or the fault is not one of rounding
_LEANING = 0.35  # ULP of mean error. Rounding to nearest gives 0, and dropping bits 1/2.


def find(evidence: Evidence) -> list[Finding]:
    p, out = evidence.ordinary, evidence.out
    p = p[np.isfinite(p.error) & (abs(p.r) >= out.least_normal)]
    offset = np.ldexp(p.y - p.r, -p.ulp_exponent) - p.error
    telling = abs(offset) > 1 / 16  # an exact value cannot be rounded the wrong way
    near = telling & (abs(p.error) <= 2)
    if near.sum() < max(2 * _FEWEST, _NEAR * telling.sum()):
        return _ties(evidence)
    way, leaning = _direction(p[near])
    mean, spread = leaning.mean(), leaning.std()
    if mean < max(_LEANING, 4 * spread / np.sqrt(near.sum())):
        return _ties(evidence)
    is_directed = np.quantile(abs(leaning - 0.5), 0.98) < 0.55
    cause = "a store drops bits and does not round" if is_directed else "a constant is rounded"
    severity: Severity = "warning" if is_directed or out.bits < 32 else "note"
    found = Finding("biased", severity, f"Its errors lean {way}, by {mean:.2f} ULP on average,")
    why = (
        "Rounding to nearest leans neither way. Such errors add up in a sum, and come when "
        f"{cause}."
    )
    return [evidence.shown_throughout(found, why, p, near & p.misrounded)]


def _ties(evidence: Evidence) -> list[Finding]:
    """Rounding to nearest, but with every tie sent one way."""
    p = evidence.ordinary.joined(evidence.points)
    p = p[np.isfinite(p.error) & (abs(p.r) >= evidence.out.least_normal)]
    wrong = p.misrounded
    if wrong.sum() < _FEWEST or (abs(p.error[wrong]) != 0.5).any():
        return []
    way, leaning = _direction(p[wrong])
    found = Finding("biased", "note", f"Ties are rounded {way}, and not to even,")
    return [evidence.shown_throughout(found, "", p, wrong)] if leaning.min() > 0 else []


def _direction(p: JudgedPoints) -> tuple[str, Floats]:
    """The way in which the errors lean most, and each of them measured that way."""
    outwards = p.error * np.sign(p.r)
    ways = {"towards zero": -outwards, "away from zero": outwards, "down": -p.error, "up": p.error}
    return max(ways.items(), key=lambda way: way[1].mean())
