"""Taking in a run that was made elsewhere. It is stored only if it adds up and can be shown."""

import math
from base64 import b64decode
from collections import Counter
from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict, Field

from ulpwatch.engine.gate import compare, entries
from ulpwatch.engine.model.job import checked_labels
from ulpwatch.engine.model.result import RunDocument
from ulpwatch.engine.storage import tables
from ulpwatch.engine.storage.store import ID, Run, Store
from ulpwatch.reference import formats
from ulpwatch.reference.errors import ConflictError, UlpwatchError, UsageError
from ulpwatch.reports.links import Served
from ulpwatch.reports.views import Views
from ulpwatch.service.submissions import MOST_CASES

_ROWS_A_CASE, _MOST_UNPACKED = 2048, 2**28


class PublishedRun(BaseModel):
    model_config = ConfigDict(extra="forbid")

    run: RunDocument
    tables: dict[str, str] = Field(
        description="`regions`, `bins`, `worst` and `faults`: Parquet, in base64"
    )


def accept(store: Store, published: PublishedRun) -> Run:
    document = published.run
    with store.staging() as staging:
        try:
            _check_head(document)
            frames = _tables(published)
        except (ValueError, KeyError, TypeError, OSError, pa.ArrowException) as error:
            raise _invalid(error) from None
        try:
            staged = store.write(staging, document, frames)
            _check_whole(store.read(staged.folder, document.id))
        except UlpwatchError as error:
            if isinstance(error.__cause__, OSError):
                raise
            raise _invalid(error) from None
        except Exception as error:  # whatever would break a page later
            raise _invalid(error) from None
        if not store.holds(document.id):
            return store.commit(staged)
    stored = store.load(document.id)
    if stored.document != document:
        raise ConflictError(f"Another run has the id {document.id}.")
    return stored


def _invalid(error: Exception) -> UsageError:
    cause = str(error) if isinstance(error, UlpwatchError) else repr(error)
    return UsageError(f"That is not a valid run. {cause[:500]}")


def _check_head(document: RunDocument) -> None:
    if not ID.fullmatch(document.id):
        raise UsageError("Its id is not a run's id.")
    made = datetime.strptime(document.id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
    in_future = made > datetime.now(UTC) + timedelta(hours=1)
    if in_future or datetime.fromisoformat(document.created) != made:
        raise UsageError("Its time is in the future, or is not that of its id.")
    checked_labels(document.labels)
    keys = [result.key for result in document.results]
    if not 0 < len({*keys}) == len(keys) <= MOST_CASES:
        raise UsageError(f"It must have from 1 to {MOST_CASES:,} cases, each once.")
    for place, name in enumerate(("subjects", "functions", "dtypes")):
        used = [key[place] for key in keys]
        if not isinstance(document.job[name], list) or {*document.job[name]} != {*used}:
            raise UsageError(f"Its job's {name} are not those of its results.")
    statuses = dict(Counter(result.status for result in document.results))
    if {*document.job["dtypes"]} - {*formats.FORMATS} or document.statuses != statuses:
        raise UsageError("Its dtypes or its statuses are wrong.")


def _tables(published: PublishedRun) -> dict[str, pd.DataFrame]:
    found = {}
    for name, blank in tables.blank().items():
        file = pq.ParquetFile(pa.BufferReader(b64decode(published.tables[name], validate=True)))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        too_long = file.metadata.num_rows > _ROWS_A_CASE * len(published.run.results)
        if too_long or sum(group.total_byte_size for group in groups) > _MOST_UNPACKED:
            raise UsageError(f"Its table {name} is too large.")
        found[name] = file.read().to_pandas()[list(blank)].astype(blank.dtypes)
    return found


def _check_whole(run: Run) -> None:
    views = Views(Served())
    for number, (result, _, regions, *_) in enumerate(entries.of_run(run)):
        rows = regions.values()
        largest = max((row["max_ulp"] for row in rows if row["measured"]), default=None)
        totals = [sum(row[name] for row in rows) for name in ("inputs", "misrounded")]
        finite = all(math.isfinite(getattr(result, name) or 0) for name in entries.FIGURES)
        stated = [result.max_ulp, result.inputs, result.misrounded or 0]
        if not finite or [largest, *totals] != stated:
            raise UsageError(f"The figures of case {number} are not those of its regions.")
    for _ in views.cases(run):  # each must render
        pass
    views.run(run)
    compare.runs(run, run)
    run.document.model_dump_json()
