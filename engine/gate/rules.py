"""What counts as worse. No figure does for a kernel that is at least as accurate at every input."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import get_args

from ulpwatch.engine.gate import mending
from ulpwatch.engine.gate.entries import DIGITS, FIGURES, Entry, ProbeFigures, Region
from ulpwatch.engine.gate.verdict import CaseStatus, Change, Direction
from ulpwatch.engine.model.parts import PROBED, excused, severity_rank
from ulpwatch.engine.model.tally import FAULTS, UNMEASURED
from ulpwatch.subjects.base import DECLARED
from ulpwatch.subjects.views import ViewOutcome

_DECLARED = ("flags", *DECLARED)
_LIMITS = ("multiple", "aligned", "widest row")  # a trial notes these only where there is one
_MENDED = "Faults were mended here."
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
    views = list(_views(before, after))
    is_explained = status(views) == "worse"  # a lost view says why the probes compared less
    found = [
        *_listed(before, after, allowances),
        *_launch(before, after),
        *views,
        *(
            c
            for c in _probes(before, after, allowances)
            if not (is_explained and c.what == "probed")
        ),
    ]
    for name, new in after.regions.items():
        if new != before.regions[name]:
            found += _region(before, name, new, allowances, _BLOCK_ERROR * by_blocks)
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
    order = [
        "launch",
        "view",
        "finding",
        "approximation",
        *UNMEASURED,
        "max_ulp",
        *FAULTS,
        *FIGURES,
    ]
    order += ["misrounded", "saturated", "stray", "probed", "probe_ulp"]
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
            gated = kind in PROBED and not excused(kind, "error" in (was, now), allowances.allow)
            direction = "noted" if not gated else "worse" if graver else "better"
            sides = [each and f"{kind} ({each})" for each in (was, now)]
            yield Change(
                direction=direction, what="finding", before=sides[0], after=sides[1], finding=kind
            )


def _launch(before: Entry, after: Entry) -> Iterator[Change]:
    """A trial adapts to a kernel's new habits, but the kernel's callers do not."""
    redeclared = any(before.environment.get(k) != after.environment.get(k) for k in _DECLARED)
    known = {*before.inferred, *(_LIMITS if before.inferred else ())}
    for name in sorted(known & after.inferred.keys()):
        if (old := before.inferred.get(name, "any")) != (new := after.inferred[name]):
            fits = (
                redeclared or (name == "grid" and _covers(new, old)) or _takes_more(name, new, old)
            )
            yield Change(
                direction="noted" if fits else "worse",
                what="launch",
                before=f"{name} {old}",
                after=f"{name} {new}",
                remark=None if fits else "Code that calls it as before may now get other results.",
            )


def _takes_more(name: str, new: str, old: str) -> bool:
    is_limited = name in _LIMITS and old != "any"
    return is_limited and (int(new) > int(old)) == (name == "widest row")


def _covers(new: str, old: str) -> bool:
    """Whether the old grid is enough for a kernel that now needs the new one."""
    each = [int(grid[2:]) for grid in (old, new) if grid.startswith("n/")]
    return new == "any" or (len(each) == 2 and each[0] < each[1])


def _views(before: Entry, after: Entry) -> Iterator[Change]:
    rank = get_args(ViewOutcome).index
    for label, new in after.views.items():
        if (old := before.views.get(label, new)) != new:
            direction: Direction = "worse" if rank(new) > rank(old) else "better"
            yield Change(direction=direction, what="view", where=label, before=old, after=new)


def _probes(before: Entry, after: Entry, allowances: Allowances) -> Iterator[Change]:
    """Layouts that it no longer takes, or in which a fault that it had already has grown."""
    if before.method != after.method or not after.probes or "nondeterministic" in after.findings:
        return
    for name, old in before.probes.items():
        new = after.probes.get(name, ProbeFigures(0, None, 0))
        worse = partial(Change, direction="worse", where=name)
        if 0 < old.stray < new.stray:
            yield worse(what="stray", before=old.stray, after=new.stray)
        if name in ("inputs", "bounds", "fenced", "portability"):
            continue
        if new.compared < old.compared:
            remark = "It no longer runs in a layout in which it did."
            yield worse(what="probed", before=old.compared, after=new.compared, remark=remark)
        elif (
            new.compared == old.compared
            and old.mean_ulp is not None
            and (new.mean_ulp or 0) > old.mean_ulp * (1 + _LAST_DIGIT) + allowances.slack
        ):
            yield worse(what="probe_ulp", before=old.mean_ulp, after=new.mean_ulp)


def _region(
    entry: Entry, name: str, new: Region, allowances: Allowances, error_bound: float
) -> Iterator[Change]:
    def change(what: str, before: float, after: float, excuse: str | None) -> Change:
        direction: Direction = "better" if after < before else "noted" if excuse else "worse"
        remark = excuse if after > before else None
        return Change(
            direction=direction, what=what, where=name, before=before, after=after, remark=remark
        )

    old, count, slack = entry.regions[name], mending.count, "Within the slack."
    mended = mending.mended(old, new, allowances.allow)
    fair = dict.fromkeys(mending.fair(entry, name, new, allowances.allow), _MENDED)

    for figure in FIGURES:
        before, after = getattr(old, figure), getattr(new, figure)
        if before is None and after is not None and figure not in fair:
            remark = "Faults were mended here, but the new outputs are worse than their neighbours."
            yield Change(direction="worse", what=figure, where=name, after=after, remark=remark)
        if before is None or after is None:
            continue
        absolute = figure == "max_abs"
        ulp = before / max(old.max_ulp or 0, 0.5) if absolute else 1.0
        noise = _LAST_DIGIT * max(before, after) + (error_bound + 1e-9) * ulp
        noise += error_bound * before * absolute
        if abs(after - before) > noise:
            room = allowances.slack * (allowances.ulps.get(name, 0.0) if absolute else 1.0)
            yield change(
                figure,
                before,
                after,
                fair.get(figure) or (slack if after - before <= room + noise else None),
            )
    if old.misrounded != new.misrounded:
        explained = allowances.allow and new.misrounded - old.misrounded <= mended
        excuse = slack if allowances.slack else _MENDED if explained else None
        yield change("misrounded", old.misrounded, new.misrounded, excuse)

    saturated = [count(each, "saturated") for each in (old, new)]
    others = [count(each, "missed_special") - count(each, "saturated") for each in (old, new)]
    if saturated[1] < saturated[0] and others[1] > others[0]:
        remark = "Where the true value overflows, it no longer gives the largest one."
        yield Change(
            direction="worse",
            what="saturated",
            where=name,
            before=saturated[0],
            after=saturated[1],
            remark=remark,
        )
    nearer = (new.mean_ulp or 0) < (old.mean_ulp or 0) or new.misrounded < old.misrounded
    for fault in FAULTS:
        before, after = count(old, fault), count(new, fault)
        if before == after:
            continue
        swapped = fault in UNMEASURED and count(new, *UNMEASURED) == count(old, *UNMEASURED)
        if fault == "non_monotonic" or (swapped and after < before):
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
