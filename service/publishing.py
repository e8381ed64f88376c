"""Taking in a run that was made elsewhere. It is stored only if it adds up and can be shown."""

import math
from base64 import b64decode
from collections import Counter
from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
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

_ADDED_IN_FORMAT_2 = ("out_dtype", "x3", "worst_x3", "saturated")  # columns
_ROWS_A_CASE, _MOST_UNPACKED = 2048, 2**28  # the second in bytes, for a table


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
    if {key.out_dtype for key in keys} - {None, *formats.FORMATS}:
        raise UsageError("Its output dtypes are wrong.")
    statuses = dict(Counter(result.status for result in document.results))
    if {*document.job["dtypes"]} - {*formats.FORMATS} or document.statuses != statuses:
        raise UsageError("Its dtypes or its statuses are wrong.")


def _tables(published: PublishedRun) -> dict[str, pd.DataFrame]:
    most_rows = _ROWS_A_CASE * len(published.run.results)
    return {
        name: _table(name, b64decode(published.tables[name], validate=True), blank, most_rows)
        for name, blank in tables.blank().items()
    }


def _table(name: str, content: bytes, blank: pd.DataFrame, most_rows: int) -> pd.DataFrame:
    """Text stays a dictionary until its size is known, as one long string can fill every row."""
    too_large = UsageError(f"Its table {name} is too large.")
    limits = {"thrift_string_size_limit": 2**20, "thrift_container_size_limit": 2**10}
    held = pq.ParquetFile(pa.BufferReader(content), **limits).schema_arrow.names
    columns = [each for each in blank if each in held or each not in _ADDED_IN_FORMAT_2]
    text = list(blank[columns].select_dtypes(exclude="number"))
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=text, **limits)
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    chunks = (group.column(k) for group in groups for k in range(group.num_columns))
    unpacked = sum(chunk.total_uncompressed_size for chunk in chunks)
    if sum(group.num_rows for group in groups) > most_rows or unpacked > _MOST_UNPACKED:
        raise too_large
    for each in map(file.schema_arrow.field, columns):
        flat = pa.types.is_dictionary if each.name in text else pa.types.is_primitive
        if not (flat(each.type) or pa.types.is_null(each.type)):
            raise UsageError(f"In its table {name}, {each.name} has the wrong type.")
    batches, rows, size = [], 0, 0
    for batch in file.iter_batches(columns=columns, use_threads=False):
        words = [each for each in batch.columns if pa.types.is_dictionary(each.type)]
        lengths = (pc.binary_length(each.dictionary).take(each.indices) for each in words)
        size += batch.nbytes + sum(pc.sum(each).as_py() or 0 for each in lengths)
        if (rows := rows + batch.num_rows) > most_rows or size > _MOST_UNPACKED:
            raise too_large
        batches.append(batch)
    if not batches:
        return blank
    frame: pd.DataFrame = pa.Table.from_batches(batches).to_pandas(ignore_metadata=True)
    return frame.reindex(columns=blank.columns).fillna({"saturated": 0}).astype(blank.dtypes)


def _check_whole(run: Run) -> None:
    views = Views(Served())
    for number, (result, _, regions, *_) in enumerate(entries.of_run(run)):
        rows = regions.values()
        largest = max((row["max_ulp"] for row in rows if row["measured"]), default=None)
        totals = [sum(row[name] for row in rows) for name in ("inputs", "misrounded")]
        finite = all(math.isfinite(getattr(result, name) or 0) for name in entries.FIGURES)
        if result.worst:
            result.command(result.worst.point)  # each number must be one
        stated = [result.max_ulp, result.inputs, result.misrounded or 0]
        if not finite or [largest, *totals] != stated:
            raise UsageError(f"The figures of case {number} are not those of its regions.")
    for _ in views.cases(run):  # each must render
        pass
    views.run(run)
    compare.runs(run, run)
    run.document.model_dump_json()
