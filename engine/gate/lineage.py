"""Whether a baseline's entry was measured as we measure now, and of the same subject."""

import math
import re
from collections.abc import Sequence

from ulpwatch.engine.gate import mending
from ulpwatch.engine.gate.entries import Entry, Region
from ulpwatch.engine.model.tally import UNMEASURED
from ulpwatch.subjects.cpus import without_vendor

_OUR_COMPILERS = ("nvcc", "nvrtc", "llvm", "libdevice", "ptxas")  # that build a user's source


def earlier(entry: Entry, known: Sequence[Entry]) -> Entry | None:
    """This case's entry for this device, or else for the like of it from another maker."""
    same = [each for each in known if each.key == entry.key and each.fidelity]
    alike = [e for e in same if without_vendor(e.device) == without_vendor(entry.device)]
    return max(alike, key=lambda each: each.device == entry.device, default=None)


def other_way(before: Entry, after: Entry) -> str | None:
    """How the measuring differed, through no choice of the user's, so that figures may too."""
    old, new = (re.sub(r" v\d+", "", each.sweep) for each in (before, after))
    widened = before.method < after.method and old.replace("standard", "every input", 1) == new
    if old != new and not widened:
        return None
    if before.sweep != after.sweep:
        return f"with another sweep ({before.sweep})"
    if before.device != after.device:
        return f"on {before.device}, where MKL may give other bits"
    for name in _OUR_COMPILERS if "source" in after.environment else ():
        if (was := before.environment.get(name)) not in (None, after.environment.get(name)):
            return f"with another compiler ({name} {was})"
    return None


def far_worse(before: Entry, after: Entry) -> bool:
    """Whether most of a region is worse than its worst was, which no way of measuring explains.

    Something has then changed that is not recorded, such as a system header or a linked library.
    """

    def lost(region: Region) -> float:
        return mending.count(region, *UNMEASURED) / region.inputs

    def worst(region: Region) -> float:
        return math.inf if region.max_ulp is None else max(region.max_ulp, 0.5)

    if "unmodelled" in before.findings and before.method < after.method:
        return False  # that emulator said itself that its figures could be far too good
    pairs = ((before.regions[k], after.regions[k]) for k in before.regions.keys() & after.regions)
    return any(
        lost(new) > lost(old) + 0.5
        or (2 * new.misrounded > new.inputs and (new.mean_ulp or 0) > 4 * worst(old))
        for old, new in pairs
        if old.inputs and new.inputs
    )


def as_recorded(before: Entry, after: Entry) -> bool:
    """Whether the subject's source, flags and libraries are those of the entry."""
    is_library = after.environment.get("subject", after.subject).partition("@")[0] == "cuda"
    ours = {"llvmlite", *(() if is_library else _OUR_COMPILERS)}  # `cuda` is NVRTC's own math
    if "ptxas" not in before.environment:  # it was not recorded, or else as part of nvJitLink
        ours |= {"ptxas", "nvidia-nvjitlink"}
    old, new = (
        {k: v for k, v in each.environment.items() if k not in ours} for each in (before, after)
    )
    return old == new
