"""How far a region's figures may rise when faults in it are mended.

Inputs that had no figure now have one, so some rise is fair. But they must be about as good as
their neighbours, or else mending a NaN would excuse any error in its place.
"""

from collections.abc import Collection

from ulpwatch.engine.gate.entries import FIGURES, Entry, Region
from ulpwatch.engine.model.parts import NOISE
from ulpwatch.engine.model.tally import UNMEASURED
from ulpwatch.reference import formats

_FACTOR = 2  # on the neighbours' figures


def count(region: Region, *classes: str) -> int:
    return sum(region.faults.get(each, 0) for each in {*classes})


def mended(old: Region, new: Region, allowed: Collection[str]) -> int:
    """How many inputs left a class that kept them out of the figures."""
    return sum(max(count(old, each) - count(new, each), 0) for each in {*UNMEASURED, *allowed})


def fair(before: Entry, name: str, new: Region, allowed: Collection[str]) -> set[str]:
    """The figures of this region that mending explains."""
    old, fmt = before.regions[name], formats.lookup(before.out_dtype or before.dtype)
    if not (gained := mended(old, new, allowed)) or new.max_ulp is None:
        return set()
    names, noise = list(before.regions), NOISE[fmt.bits]
    sides = (names[: names.index(name)][::-1], names[names.index(name) + 1 :])
    measured = ([before.regions[n] for n in side if before.regions[n].worst] for side in sides)
    near = [side[0] for side in measured if side] + [old] * bool(old.worst)
    most = {f: _FACTOR * max((getattr(each, f) for each in near), default=0) for f in FIGURES}
    ulp, mean, scaled, absolute = (getattr(new, figure) for figure in FIGURES)

    zeros = ("flushed", "false_zero")
    if count(new, *zeros) > count(old, *zeros) and absolute <= max(
        most["max_abs"], noise * fmt.least_normal
    ):
        return {*FIGURES}  # a zero for a value that is smaller than the errors beside it
    sound = scaled <= noise and ulp <= noise * 4096  # no tail's condition number is above 4096
    was, now = (each.inputs - count(each, *UNMEASURED) for each in (old, new))
    each_gained = ulp if sound else max(most["mean_ulp"], most["max_ulp"] / _FACTOR)
    holds = {
        "max_ulp": sound or ulp <= most["max_ulp"],
        "mean_ulp": mean * now <= ((old.mean_ulp or 0) * was + gained * each_gained) * (1 + 1e-6),
        "max_scaled_ulp": sound or scaled <= most["max_scaled_ulp"],
        "max_abs": sound
        or absolute <= most["max_abs"]
        or scaled <= _FACTOR * min((each.max_scaled_ulp or 0 for each in near), default=0),
    }
    return {figure for figure in FIGURES if holds[figure]}
