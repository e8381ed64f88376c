"""The store: a folder of Parquet tables for each finished run. docs/store.md gives the format."""

import json
import os
import re
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ulpwatch.engine.models import Result, RunDocument, RunHead
from ulpwatch.engine.tally import FAULTS
from ulpwatch.reference.errors import NotFoundError, StoreError

FORMAT_VERSION = 1
TABLES = ("summary", "regions", "bins", "worst", "faults")
_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")


def _arrow(annotation: Any) -> Any:
    """The column type for a model's field."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return _arrow(parts[0])
    if origin is list:
        return pa.list_(_arrow(parts[0]))
    if annotation == dict[str, int]:
        return pa.struct([(name, pa.int64()) for name in FAULTS])
    if origin is dict:
        return pa.map_(*map(_arrow, parts))
    if fields := getattr(annotation, "model_fields", None):
        return pa.struct([(name, _arrow(field.annotation)) for name, field in fields.items()])
    return {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}.get(annotation, pa.string())


_SUMMARY = pa.schema(_arrow(Result))


@dataclass(frozen=True, repr=False)
class Run:
    """A finished run. `summary`, `regions`, `bins`, `worst` and `faults` are DataFrames."""

    document: RunDocument
    folder: Path

    def __repr__(self) -> str:
        return f"<Run {self.id}: {len(self.results)} results>"

    @property
    def id(self) -> str:
        return self.document.id

    @property
    def results(self) -> list[Result]:
        return self.document.results

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each result, with the fields of the JSON document."""
        frame = pd.DataFrame([result.model_dump() for result in self.results])
        return frame.astype({f.name: float for f in _SUMMARY if f.type == pa.float64()})

    @property
    def regions(self) -> pd.DataFrame:
        return self._table("regions")

    @property
    def bins(self) -> pd.DataFrame:
        return self._table("bins")

    @property
    def worst(self) -> pd.DataFrame:
        return self._table("worst")

    @property
    def faults(self) -> pd.DataFrame:
        return self._table("faults")

    def parquet(self, table: str) -> bytes:
        if table not in TABLES:
            raise NotFoundError(f"No table {table[:80]!r}. A run has: {', '.join(TABLES)}.")
        with _reading(self.folder):
            return (self.folder / f"{table}.parquet").read_bytes()

    def _table(self, name: str) -> pd.DataFrame:
        with _reading(self.folder):
            return pd.read_parquet(self.folder / f"{name}.parquet")


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()
        self._runs = self.root / "runs"

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A folder for a run in the making. Taken first, it shows a bad store before the work."""
        with self._writing():
            self._runs.mkdir(parents=True, exist_ok=True)
            (self.root / "tmp").mkdir(exist_ok=True)
            folder = tempfile.TemporaryDirectory(dir=self.root / "tmp")
        with folder:
            yield Path(folder.name, "run")

    def publish(
        self,
        staging: Path,
        job: dict[str, Any],
        labels: dict[str, str],
        environment: dict[str, Any],
        results: list[Result],
        tables: dict[str, pd.DataFrame],
    ) -> Run:
        """Write the run beside `runs/`, then rename it in: it appears whole or not at all."""
        now = datetime.now(UTC)
        document = RunDocument(
            # Ids sort by time, to 1/65,536 s.
            id=f"{now:%Y%m%d-%H%M%S}-{now.microsecond * 2**16 // 10**6:04x}{secrets.token_hex(2)}",
            created=now.isoformat(timespec="seconds"),
            labels=labels,
            job=job,
            statuses=Counter(result.status for result in results),
            environment=environment,
            results=results,
        )
        manifest = {"format_version": FORMAT_VERSION, **document.model_dump(exclude={"results"})}
        no_faults = dict.fromkeys(FAULTS, 0)
        rows = [result.model_dump() | {"faults": no_faults | result.faults} for result in results]
        with self._writing():
            staging.mkdir()
            (staging / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
            pd.DataFrame(rows).to_parquet(staging / "summary.parquet", schema=_SUMMARY, index=False)
            for name, table in tables.items():
                table.to_parquet(staging / f"{name}.parquet", index=False, compression="zstd")
            for path in (*staging.iterdir(), staging):
                _sync(path)
            staging.rename(self._runs / document.id)
            _sync(self._runs)
        return Run(document, self._runs / document.id)

    def ids(self) -> list[str]:
        """Newest first."""
        found = (path.name for path in self._runs.glob("*"))
        return sorted(filter(_ID.fullmatch, found), reverse=True)

    def heads(self, limit: int, offset: int = 0) -> tuple[list[RunHead], list[str]]:
        """A page of runs, newest first, and what is wrong with each one that cannot be read."""
        heads, damaged = [], []
        for run_id in self.ids()[offset : offset + limit]:
            try:
                with _reading(self._runs / run_id):
                    heads.append(RunHead(**_manifest(self._runs / run_id)))
            except StoreError as error:
                damaged.append(str(error))
        return heads, damaged

    def load(self, run_id: str) -> Run:
        folder = self._runs / run_id
        if not (_ID.fullmatch(run_id) and folder.is_dir()):
            raise NotFoundError(f"There is no run {run_id[:80]!r} in this store.")
        with _reading(folder):
            manifest = _manifest(folder)
            rows = pq.ParquetFile(folder / "summary.parquet").read().to_pylist()
            for row in rows:
                row["faults"] = {name: count for name, count in row["faults"].items() if count}
                row["versions"] = dict(row["versions"])
            return Run(RunDocument(**manifest, results=rows), folder)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or error
            raise StoreError(f"Cannot write to the store {self.root}: {cause}.") from error


def _manifest(folder: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads((folder / "manifest.json").read_bytes())
    if manifest["format_version"] > FORMAT_VERSION:
        raise StoreError(f"Run {folder.name} was written by a newer ulpwatch. Upgrade to read it.")
    return manifest


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise StoreError(f"Run {folder.name} is damaged: {cause}") from error


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
