"""What counts as worse. Nothing does for a kernel that is at least as accurate at every input."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import get_args

from ulpwatch.engine.gate.entries import DIGITS, FIGURES, Entry, Region
from ulpwatch.engine.gate.verdict import CaseStatus, Change, Direction
from ulpwatch.engine.model.parts import severity_rank
from ulpwatch.engine.model.tally import FAULTS, UNMEASURED

PROBED = ("layout_dependent", "nondeterministic", "unwritten")
_LAST_DIGIT = 1.5 * 10.0 ** (1 - DIGITS)
_BLOCK_ERROR = 1e-4  # ULP. The fast pass over float32 cuts its blocks by the outputs that it sees.


@dataclass(frozen=True)
class Allowances:
    allow: tuple[str, ...] = ()  # fault classes, and kinds of probe finding
    slack: float = 0.0  # ULP
    ulps: Mapping[str, float] = field(default_factory=dict)  # each region's largest, for the slack


STRICT = Allowances()


def incomparable(before: Entry, after: Entry) -> str | None:
    if "search" in (before.sweep_kind, after.sweep_kind):
        return "A search picks its own inputs for each subject, so its figures cannot be compared."
    if before.sweep != after.sweep:
        return f"The inputs differ: {before.sweep} before, and {after.sweep} now."
    counts = ({name: region.inputs for name, region in e.regions.items()} for e in (before, after))
    return None if next(counts) == next(counts) else "The number of inputs in a region differs."


def changes(before: Entry, after: Entry, allowances: Allowances = STRICT) -> list[Change]:
    by_blocks = after.dtype == "float32" and after.sweep_kind == "every"
    found = list(_listed(before, after, allowances))
    for name, new in after.regions.items():
        if new != before.regions[name]:
            found += _region(name, before.regions[name], new, allowances, _BLOCK_ERROR * by_blocks)
    return sorted(found, key=lambda c: (get_args(Direction).index(c.direction), _rank(c)))


def status(found: list[Change]) -> CaseStatus:
    directions = {change.direction for change in found}
    return "worse" if "worse" in directions else "better" if "better" in directions else "same"


def differences(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return [
        f"{name}: {before.get(name, 'none')} \N{RIGHTWARDS ARROW} {after.get(name, 'none')}"
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    ]


def _rank(change: Change) -> tuple[int, float]:
    """A sort key: findings, then NaNs, then by growth of the largest ULP error, then the rest."""
    order = ("finding", "approximation", *UNMEASURED, "max_ulp", *FAULTS, *FIGURES, "misrounded")
    sides = [side for side in (change.before, change.after) if isinstance(side, float)]
    ratio = (min(sides) + 1) / (max(sides) + 1) if sides else 0
    return order.index(change.what), ratio


def _listed(before: Entry, after: Entry, allowances: Allowances) -> Iterator[Change]:
    for name in sorted({*before.approximations} ^ {*after.approximations}):
        old, new = (name if name in each.approximations else None for each in (before, after))
        direction: Direction = "worse" if new else "better"
        yield Change(direction=direction, what="approximation", before=old, after=new)
    for kind in sorted({*before.findings, *after.findings}):
        was, now = before.findings.get(kind), after.findings.get(kind)
        if was != now:
            graver = severity_rank(now) > severity_rank(was)
            gated = kind in PROBED and kind not in allowances.allow
            direction = "noted" if not gated else "worse" if graver else "better"
            sides = [each and f"{kind} ({each})" for each in (was, now)]
            yield Change(
                direction=direction, what="finding", before=sides[0], after=sides[1], finding=kind
            )


def _region(
    name: str, old: Region, new: Region, allowances: Allowances, error_bound: float
) -> Iterator[Change]:
    def change(what: str, before: float, after: float, excuse: str | None) -> Change:
        direction: Direction = "better" if after < before else "noted" if excuse else "worse"
        remark = excuse if after > before else None
        return Change(
            direction=direction, what=what, where=name, before=before, after=after, remark=remark
        )

    def count(region: Region, *classes: str) -> int:
        return sum(region.faults.get(each, 0) for each in {*classes})

    # Inputs that had no figure and now have one can raise any figure, and meet any lesser class.
    hidden = {*UNMEASURED, *allowances.allow}
    mended = (
        "Faults were mended here." if any(count(new, c) < count(old, c) for c in hidden) else None
    )
    slack = "Within the slack."

    for figure in FIGURES:
        before, after = getattr(old, figure), getattr(new, figure)
        if before is None or after is None:
            continue
        absolute = figure == "max_abs"
        ulp = before / max(old.max_ulp or 0, 0.5) if absolute else 1.0
        noise = _LAST_DIGIT * max(before, after) + (error_bound + 1e-9) * ulp
        noise += error_bound * before * absolute
        if abs(after - before) > noise:
            room = allowances.slack * (allowances.ulps.get(name, 0.0) if absolute else 1.0)
            yield change(
                figure, before, after, mended or (slack if after - before <= room else None)
            )
    if old.misrounded != new.misrounded:
        excuse = slack if allowances.slack else mended if allowances.allow else None
        yield change("misrounded", old.misrounded, new.misrounded, excuse)

    nearer = (new.mean_ulp or 0) < (old.mean_ulp or 0) or new.misrounded < old.misrounded
    for fault in FAULTS:
        before, after = count(old, fault), count(new, fault)
        if before == after:
            continue
        if fault == "non_monotonic":
            yield Change(direction="noted", what=fault, where=name, before=before, after=after)
            continue
        excuse = "Allowed." if fault in allowances.allow else None
        if fault in UNMEASURED:
            if count(new, *UNMEASURED) <= count(old, *UNMEASURED):
                excuse = excuse or "It takes the place of another fault with no figure."
        elif (mended or nearer) and after - before <= old.misrounded:
            # A zero is nearer to a tiny value than noise is, and 1 + ULP nearer to 1 than 0.9 is.
            excuse = excuse or "Outputs that were further off may have turned into it."
        yield change(fault, before, after, excuse)
