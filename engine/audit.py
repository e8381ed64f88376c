"""Jobs in, a stored run out. The Python API, the CLI and the service all come through here."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import Any, Protocol

from ulpwatch.engine import results, runner, sweeps
from ulpwatch.engine.cases import INPUTS, RECORDED, Case, Outcome
from ulpwatch.engine.models import Job, LocalJob, Result, RunDocument
from ulpwatch.engine.settings import Settings
from ulpwatch.engine.store import Run, Store, new_id
from ulpwatch.engine.tally import Tally
from ulpwatch.reference import formats
from ulpwatch.reference.errors import UsageError
from ulpwatch.subjects import datafiles, registry
from ulpwatch.subjects.base import Spec


class Journal(Protocol):
    """Where a job's progress is kept, so that it can go on after a crash."""

    def recall(self, environment: str) -> dict[int, tuple[Result, Tally]]:
        """The cases that were finished in this same environment, by number."""

    def keep(self, environment: str, number: int, result: Result, bins: Tally) -> None: ...

    def announce(self, run: str) -> None:
        """The run that is about to appear."""


def perform(
    job: Job,
    settings: Settings,
    progress: runner.Progress | None = None,
    specs: Sequence[Spec] | None = None,
    journal: Journal | None = None,
) -> Run:
    described = job.model_dump(exclude={"labels", "directory"})
    return perform_cases(cases_of(job, specs), job.labels, settings, progress, described, journal)


def perform_cases(
    cases: Sequence[Case],
    labels: dict[str, str],
    settings: Settings,
    progress: runner.Progress | None = None,
    described: dict[str, Any] | None = None,
    journal: Journal | None = None,
) -> Run:
    store = Store(settings.store)
    cases = [case._replace(diagnose=settings.diagnose) for case in cases]
    with store.staging() as staging, settings.crew() as crew:
        sources = results.sources(cases)  # before anyone edits them
        where = crew.environment()
        same = json.dumps([where, sources])
        kept = journal.recall(same) if journal else {}
        left = [number for number in range(len(cases)) if number not in kept]

        def report(share: float, name: str) -> None:
            if progress:
                progress(1 - (1 - share) * len(left) / len(cases), name)

        def finished(index: int, outcome: Outcome) -> None:
            if journal:
                result = results.result(outcome, sources[left[index]])
                kept[left[index]] = result, outcome.bins
                journal.keep(same, left[index], result, outcome.bins)

        ran = runner.run([cases[n] for n in left], crew, report, settings.case_timeout, finished)
        for number, outcome in zip(left, ran, strict=True):
            if number not in kept:
                kept[number] = results.result(outcome, sources[number]), outcome.bins
        summary, outcomes = [kept[n][0] for n in range(len(cases))], list(map(Outcome, cases))
        for number, outcome in enumerate(outcomes):
            outcome.status, outcome.bins = summary[number].status, kept[number][1]
        run = staged(store, staging, described or {}, labels, where, outcomes, summary)
        if journal:
            journal.announce(run.id)
        return store.commit(run)


def staged(
    store: Store,
    staging: Path,
    described: dict[str, Any],
    labels: dict[str, str],
    environment: dict[str, Any],
    outcomes: list[Outcome],
    summary: list[Result],
) -> Run:
    """The run's `job` lists all that its cases name, beside what is `described`."""
    subjects, functions, dtypes, swept, ranges = (
        list(dict.fromkeys(getattr(result, name) for result in summary))
        for name in ("subject", "function", "dtype", "sweep", "range")
    )
    job = {
        "subjects": subjects,
        "functions": functions,
        "dtypes": sorted(dtypes, key=[*formats.FORMATS].index),
        "range": ranges[0] if len(ranges) == 1 else None,
        **described,
        "sweep": " and ".join(swept),
    }
    now = datetime.now(UTC)
    document = RunDocument(
        id=new_id(now),
        created=now.isoformat(timespec="seconds"),
        labels=labels,
        job=job,
        statuses=Counter(result.status for result in summary),
        environment=environment,
        results=summary,
    )
    return store.write(staging, document, results.tables(outcomes))


def cases_of(job: Job, specs: Sequence[Spec] | None = None) -> list[Case]:
    """`specs` stands in for the job's subjects, and then `against`, where some are callables."""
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
