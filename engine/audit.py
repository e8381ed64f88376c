"""A job in, a stored run out. The Python API, the CLI and the service all come through here."""

from collections.abc import Sequence

from ulpwatch.engine import environment, results, runner
from ulpwatch.engine.models import Job
from ulpwatch.engine.settings import Settings
from ulpwatch.engine.store import Run, Store
from ulpwatch.reference import formats, functions
from ulpwatch.subjects import registry
from ulpwatch.subjects.base import Spec


def perform(
    job: Job,
    settings: Settings,
    progress: runner.Progress | None = None,
    specs: Sequence[Spec] | None = None,
) -> Run:
    """`specs` stands in for the job's subjects where some are callables and so have no spelling."""
    cases = [
        runner.Case(
            spec, functions.lookup(function), formats.lookup(dtype), job.sweep, job.interval
        )
        for spec in specs or [registry.parse(subject, job.device) for subject in job.subjects]
        for function in job.functions
        for dtype in job.dtypes
    ]
    store = Store(settings.store)
    with store.staging() as staging:
        outcomes = runner.run(cases, settings.workers, settings.timeout, progress)
        range_ = None if job.range is None else str(job.range)
        summary = [results.result(outcome, range_) for outcome in outcomes]
        return store.publish(
            staging, job, environment.describe(), summary, results.tables(outcomes)
        )
