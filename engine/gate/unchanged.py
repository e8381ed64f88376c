"""Gates a compiled float32 kernel on every input, without a long sweep for each commit.

The same compiled code, launched in the same way on the same device and judged by the same method,
gives the same figures. So the baseline keeps a hash of all that, and while it holds, only the
standard sweep and the probes are run.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ulpwatch.engine.gate import entries
from ulpwatch.engine.gate.checks import Check, CheckResult, Measure
from ulpwatch.engine.gate.entries import Entry
from ulpwatch.engine.model.parts import PROBED
from ulpwatch.subjects.base import DECLARED, sha256_of


def one_input(check: Check) -> Check:
    """A check that only tells what the subject compiles to, and where it runs."""
    case = check.case
    x = float(case.fmt.at(np.array([case.axis.first + case.axis.size // 2]))[0]).hex()
    return Check(case.bare()._replace(range=f"{x}:{x}", against=None))


def measured(
    checks: Sequence[Check], known: Sequence[Entry], measure: Measure
) -> list[CheckResult]:
    """Measure each check. A widened one has the figures of every input: new, or the baseline's."""
    hashed = {
        k: [e for e in known if e.key == c.case.key and e.code]
        for k, c in enumerate(checks)
        if c.widened
    }

    def match(k: int, done: CheckResult) -> Entry | None:
        return next((e for e in hashed[k] if e.code == _code(checks[k], done)), None)

    def measure_each(some: dict[int, Check]) -> dict[int, CheckResult]:
        return dict(zip(some, measure([*some.values()]), strict=True))

    # An edited file has new code, as a rule. One input tells that sooner than a sweep does.
    edited = {k for k, found in hashed.items() if found and not _same_files(checks[k], found)}
    tried = measure_each({k: one_input(checks[k]) for k in sorted(edited)})
    changed = {k for k in hashed if not hashed[k] or (k in edited and not match(k, tried[k]))}
    done = measure_each({k: check for k, check in enumerate(checks) if k not in changed})
    for k in hashed.keys() - changed:
        if (entry := match(k, done[k])) and _bounds(entry, done[k].measured.entry):
            done[k] = _with_entry(done[k], _renewed(entry, done[k].measured.entry))
        elif done[k].stored.status == "ok":
            changed.add(k)
    whole = measure_each({k: checks[k].with_case(sweep="exhaustive") for k in sorted(changed)})
    for k, each in whole.items():
        # A broken budget is not in the baseline, so it must be found again each time.
        code = None if each.measured.over else _code(checks[k], each)
        done[k] = _with_entry(each, each.measured.entry.model_copy(update={"code": code}))
    return [done[k] for k in range(len(checks))]


def _code(check: Check, done: CheckResult) -> str | None:
    result, entry = done.measured.result, done.measured.entry
    if not (result.status == "ok" and result.code_sha256):
        return None
    ran = (
        result.code_sha256,
        entry.device,
        sorted(result.versions.items()),
        entry.inferred,
        entry.method,
    )
    asked = (
        *(getattr(result, name) for name in DECLARED),
        check.case.range,
        check.allow,
        check.budget,
        check.within,
    )
    return sha256_of(repr((ran, asked)))[:32]


def _same_files(check: Check, known: Sequence[Entry]) -> bool:
    spec = check.case.spec
    now = [(digest or "")[: entries.HASH] for digest in (spec.source_sha256, spec.includes_sha256)]
    return any(
        [e.environment.get(name, "") for name in ("source", "included source")] == now
        for e in known
    )


def _bounds(whole: Entry, sample: Entry) -> bool:
    """Whether the baseline's figures bound the sample's, as they must if the code is the same."""
    return all(
        (old := whole.regions.get(name)) is not None
        and (new.max_ulp or 0) <= (old.max_ulp or 0) * (1 + 1e-5) + 1e-3
        and all(old.faults.get(fault) for fault in new.faults.keys() - {"non_monotonic"})
        for name, new in sample.regions.items()
    )


def _renewed(whole: Entry, sample: Entry) -> Entry:
    """The baseline's entry, with all that the sample's run has learnt anew."""
    findings = {kind: severity for kind, severity in whole.findings.items() if kind not in PROBED}
    findings |= {kind: severity for kind, severity in sample.findings.items() if kind in PROBED}
    kept = {"sweep": whole.sweep, "regions": whole.regions, "code": whole.code}
    return sample.model_copy(update=kept | {"findings": dict(sorted(findings.items()))})


def _with_entry(done: CheckResult, entry: Entry) -> CheckResult:
    return replace(done, measured=done.measured._replace(entry=entry))
