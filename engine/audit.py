"""Jobs in, a stored run out. The Python API, the CLI and the service all come through here."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from ulpwatch.engine import environment, results, runner, sweeps
from ulpwatch.engine.cases import INPUTS, RECORDED, Case
from ulpwatch.engine.models import Job, LocalJob
from ulpwatch.engine.settings import Settings
from ulpwatch.engine.store import Run, Store
from ulpwatch.reference import formats
from ulpwatch.reference.errors import UsageError
from ulpwatch.subjects import datafiles, registry
from ulpwatch.subjects.base import Spec


def perform(
    job: Job,
    settings: Settings,
    progress: runner.Progress | None = None,
    specs: Sequence[Spec] | None = None,
) -> Run:
    """`specs` stands in for the job's subjects, and then `against`, where some are callables."""
    described = job.model_dump(exclude={"labels", "directory"})
    return _record(_cases(job, specs), described, job.labels, settings, progress)


def perform_suite(
    jobs: Sequence[LocalJob],
    settings: Settings,
    progress: runner.Progress | None = None,
) -> Run:
    """One run for all of them. Its `job` lists all that they name."""
    cases = [case for job in jobs for case in _cases(job)]
    name, count = Counter(map(str, cases)).most_common(1)[0]
    if count > 1:
        raise UsageError(
            f"The suite has {name} twice. To audit it in two ways, spell its path in two ways."
        )
    described: dict[str, Any] = {
        key: list(dict.fromkeys(name for job in jobs for name in getattr(job, key)))
        for key in ("subjects", "functions", "dtypes")
    }
    ranges = {job.range for job in jobs}
    described["dtypes"].sort(key=[*formats.FORMATS].index)
    described["range"] = ranges.pop() if len(ranges) == 1 else None
    return _record(cases, described, jobs[0].labels, settings, progress)


def _cases(job: Job, specs: Sequence[Spec] | None = None) -> list[Case]:
    local = job if isinstance(job, LocalJob) else LocalJob(**job.model_dump())
    named = [*job.subjects, *filter(None, [job.against])]
    specs = specs or [registry.parse(each, job.device, local.directory) for each in named]
    specs = registry.configured(specs, local.flags, local.signature)
    against = specs.pop() if job.against else None
    inputs = Path(local.directory, local.inputs).expanduser().absolute() if local.inputs else None
    if against and against.kind == "file:" and not inputs and job.sweep == "standard":
        _check_recorded(against, local)
        inputs = Path(against.source)  # a record can answer for its own inputs only
    cases = []
    for spec, name, dtype in product(specs, job.functions, job.dtypes):
        function, sweep = local.function(name), INPUTS if inputs else job.sweep
        if spec.kind == "file:":
            _check_recorded(spec, local)
            sweep = RECORDED
        budget = job.budget or (sweeps.BUDGET if function.tabulated else sweeps.BUDGET_BY_MPMATH)
        search = (budget, job.seed or 0) if sweep == "search" else (0, 0)
        swept = (sweep, local.range_text, None if sweep == RECORDED else inputs)
        cases.append(
            Case(spec, function, formats.lookup(dtype), *swept, against, *search, local.probe_large)
        )
    return cases


def _check_recorded(spec: Spec, job: LocalJob) -> None:
    if job.inputs or spec.device not in (None, job.device):
        raise UsageError(f"{spec.typed} is a record: it has its own inputs and its own device.")
    if Path(spec.source).suffix.lower() in datafiles.TEXT and len(job.dtypes) > 1:
        raise UsageError(f"{spec.typed} does not say its dtype. Name the one that the kernel used.")


def _record(
    cases: list[Case],
    job: dict[str, Any],
    labels: dict[str, str],
    settings: Settings,
    progress: runner.Progress | None,
) -> Run:
    store = Store(settings.store)
    job = job | {"sweep": " and ".join(dict.fromkeys(case.sweep for case in cases))}
    with store.staging() as staging:
        sources = list(map(results.sources, cases))  # before anyone edits them
        outcomes = runner.run(
            cases, settings.workers, settings.timeout, progress, settings.diagnose
        )
        summary = list(map(results.result, outcomes, sources))
        return store.publish(
            staging, job, labels, environment.describe(), summary, results.tables(outcomes)
        )
