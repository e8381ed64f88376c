"""Taking in a run that was made elsewhere. It is stored only if it adds up and can be shown."""

import math
from base64 import b64decode
from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict, Field

from ulpwatch.engine import results
from ulpwatch.engine.gate import compare, entries
from ulpwatch.engine.models import RunDocument, checked_labels
from ulpwatch.engine.store import ID, Run, Store
from ulpwatch.reference import formats
from ulpwatch.reference.errors import ConflictError, UlpwatchError, UsageError
from ulpwatch.reports.links import Served
from ulpwatch.reports.views import Views
from ulpwatch.service.submissions import MOST_CASES

_ROWS_A_CASE, _MOST_UNPACKED = 2048, 2**28


class Parcel(BaseModel):
    model_config = ConfigDict(extra="forbid")

    run: RunDocument
    tables: dict[str, str] = Field(
        description="`regions`, `bins`, `worst` and `faults`: Parquet, in base64"
    )


def accept(store: Store, parcel: Parcel) -> Run:
    document = parcel.run
    with store.staging() as staging:
        try:
            _check_head(document)
            tables = _tables(parcel)
        except (ValueError, KeyError, TypeError, OSError, pa.ArrowException) as error:
            raise _invalid(error) from None
        try:
            staged = store.write(staging, document, tables)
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
    if (
        made > datetime.now(UTC) + timedelta(hours=1)
        or datetime.fromisoformat(document.created) != made
    ):
        raise UsageError("Its time is in the future, or is not that of its id.")
    checked_labels(document.labels)
    keys = [entries.key_of(result) for result in document.results]
    if not 0 < len({*keys}) == len(keys) <= MOST_CASES:
        raise UsageError(f"It must have from 1 to {MOST_CASES:,} cases, each once.")
    for name, used in zip(
        ("subjects", "functions", "dtypes"), zip(*keys, strict=True), strict=True
    ):
        if not isinstance(document.job[name], list) or {*document.job[name]} != {*used}:
            raise UsageError(f"Its job's {name} are not those of its results.")
    statuses = [result.status for result in document.results]
    if {*document.job["dtypes"]} - {*formats.FORMATS} or document.statuses != {
        s: statuses.count(s) for s in statuses
    }:
        raise UsageError("Its dtypes or its statuses are wrong.")


def _tables(parcel: Parcel) -> dict[str, pd.DataFrame]:
    found = {}
    for name, blank in results.blank_tables().items():
        file = pq.ParquetFile(pa.BufferReader(b64decode(parcel.tables[name], validate=True)))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        too_long = file.metadata.num_rows > _ROWS_A_CASE * len(parcel.run.results)
        if too_long or sum(group.total_byte_size for group in groups) > _MOST_UNPACKED:
            raise UsageError(f"Its table {name} is too large.")
        found[name] = file.read().to_pandas()[list(blank)].astype(blank.dtypes)
    return found


def _check_whole(run: Run) -> None:
    views = Views(Served())
    for number, (result, _, regions, _) in enumerate(entries.of_run(run)):
        rows = regions.values()
        largest = max((row["max_ulp"] for row in rows if row["measured"]), default=None)
        totals = [sum(row[name] for row in rows) for name in ("inputs", "misrounded")]
        finite = all(math.isfinite(getattr(result, name) or 0) for name in entries.FIGURES)
        if not finite or (largest, *totals) != (
            result.max_ulp,
            result.inputs,
            result.misrounded or 0,
        ):
            raise UsageError(f"The figures of case {number} are not those of its regions.")
    for _ in views.cases(run):  # each must render
        pass
    views.run(run)
    compare.runs(run, run)
    run.document.model_dump_json()
