"""Jobs in, a stored run out. The Python API, the CLI and the service all come through here."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import Any, Protocol

from ulpwatch.engine.execution import runner
from ulpwatch.engine.execution.settings import Settings
from ulpwatch.engine.inputs import sweeps
from ulpwatch.engine.model.case import Case, Outcome
from ulpwatch.engine.model.job import Job, LocalJob
from ulpwatch.engine.model.ranges import INPUTS, RECORDED
from ulpwatch.engine.model.result import Result, RunDocument
from ulpwatch.engine.model.tally import Tally
from ulpwatch.engine.storage import results, tables
from ulpwatch.engine.storage.store import Run, Store, new_id
from ulpwatch.reference import formats, userfiles
from ulpwatch.reference.errors import UsageError
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import Spec
from ulpwatch.subjects.files import bundles, datafiles


class Journal(Protocol):
    """Where a job's progress is kept, so that it can go on after a crash."""

    def recall(self, environment: str) -> dict[int, tuple[Result, Tally]]:
        """The cases that were finished in this same environment, by number."""

    def keep(self, environment: str, number: int, result: Result, bins: Tally) -> None: ...

    def announce(self, run: str) -> None:
        """Note the id of the run that is about to be published."""


def perform(
    job: Job,
    settings: Settings,
    progress: runner.Progress | None = None,
    specs: Sequence[Spec] | None = None,
    journal: Journal | None = None,
) -> Run:
    described = job.model_dump(exclude={"labels", "directory", "name"})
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
    cases = [case if settings.diagnose else case.bare() for case in cases]
    with store.staging() as staging, settings.executor() as executor:
        where = executor.environment()
        same = json.dumps([where, [case.content for case in cases]])
        kept = journal.recall(same) if journal else {}
        left = [number for number in range(len(cases)) if number not in kept]

        def report(share: float, name: str) -> None:
            if progress:
                progress(1 - (1 - share) * len(left) / len(cases), name)

        def finished(index: int, outcome: Outcome) -> None:
            if journal:
                kept[left[index]] = results.result(outcome), outcome.bins
                journal.keep(same, left[index], *kept[left[index]])

        ran = runner.run(
            [cases[n] for n in left], executor, report, settings.case_timeout, finished
        )
        for number, outcome in zip(left, ran, strict=True):
            kept[number] = kept.get(number) or (results.result(outcome), outcome.bins)
        done = [(case, *kept[number]) for number, case in enumerate(cases)]
        run = staged(store, staging, described or {}, labels, where, done)
        if journal:
            journal.announce(run.id)
        return store.commit(run)


def staged(
    store: Store,
    staging: Path,
    described: dict[str, Any],
    labels: dict[str, str],
    environment: dict[str, Any],
    done: Sequence[tuple[Case, Result, Tally]],
) -> Run:
    """Write a run, unpublished. Its `job` has what its cases name, and what is `described`."""
    summary = [result for _, result, _ in done]
    subjects, functions, dtypes, outs, swept, ranges = (
        list(dict.fromkeys(getattr(result, name) for result in summary))
        for name in ("subject", "function", "dtype", "out_dtype", "sweep", "range")
    )
    job = {
        "subjects": subjects,
        "functions": functions,
        "dtypes": sorted(dtypes, key=[*formats.FORMATS].index),
        "range": ranges[0] if len(ranges) == 1 else None,
        "out_dtype": outs[0] if len(outs) == 1 else None,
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
    tallies = ((case, bins if result.status == "ok" else None) for case, result, bins in done)
    return store.write(staging, document, tables.of_cases(tallies))


def cases_of(job: Job, specs: Sequence[Spec] | None = None) -> list[Case]:
    """Where some subjects are callables, `specs` has the job's subjects and then its `against`."""
    local = job if isinstance(job, LocalJob) else LocalJob(**job.model_dump())
    named = [*job.subjects, *filter(None, [job.against])]
    specs = specs or [registry.parse(each, job.device, local.directory) for each in named]
    specs = list(map(bundles.identified, local.configured(specs)))
    against = specs.pop() if job.against else None
    inputs = Path(local.directory, local.inputs).expanduser().absolute() if local.inputs else None
    if against and against.kind == "file:" and not inputs and job.sweep == "standard":
        _check_recorded(against, local)
        inputs = Path(against.source)  # a record can answer for its own inputs only
    cases, digest = [], userfiles.sha256(inputs)
    for spec, name, dtype in product(specs, job.functions, job.dtypes):
        fmt = formats.lookup(dtype)
        function = local.function(name).writing(formats.optional(job.out_dtype), fmt)
        case = Case(replace(spec, alias=local.name), function, fmt, job.sweep, local.range_text)
        if spec.kind == "file:":
            _check_recorded(spec, local)
            case = case._replace(sweep=RECORDED)
        elif inputs:
            case = case._replace(sweep=INPUTS, inputs=inputs, inputs_sha256=digest)
        elif job.sweep == "search":
            usual = sweeps.BUDGET if function.tabulated else sweeps.BUDGET_BY_MPMATH
            case = case._replace(budget=job.budget or usual, seed=job.seed or 0)
        cases.append(case._replace(against=against, probe_large=local.probe_large))
    return cases


def _check_recorded(spec: Spec, job: LocalJob) -> None:
    if job.inputs or spec.device not in (None, job.device):
        raise UsageError(f"{spec.typed} is a record: it has its own inputs and its own device.")
    if Path(spec.source).suffix.lower() in datafiles.TEXT and len(job.dtypes) > 1:
        raise UsageError(f"{spec.typed} does not say its dtype. Name the one that the kernel used.")
