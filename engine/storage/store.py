"""The store: a folder of Parquet tables for each finished run. docs/store.md gives the format."""

import dataclasses
import json
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, is_dataclass
from datetime import datetime
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ulpwatch.engine.model.result import Result, RunDocument, RunHead
from ulpwatch.engine.model.tally import FAULTS
from ulpwatch.reference.errors import NotFoundError, StoreError, file_errors

FORMAT_VERSION = 2
MARKER = "ulpwatch-store"  # an empty file, which says that this folder is a store
DRAFT = "ulpwatch-"  # starts the name of all that we put in `tmp/`
TABLES = ("summary", "regions", "bins", "worst", "faults")
ID = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{8}")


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
    if is_dataclass(annotation):
        return pa.struct([(f.name, _arrow(f.type)) for f in dataclasses.fields(annotation)])
    return {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}.get(annotation, pa.string())


_SUMMARY = pa.schema([(name, _arrow(f.annotation)) for name, f in Result.model_fields.items()])
_MAPS = [field.name for field in _SUMMARY if pa.types.is_map(field.type)]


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

    def rows(self, table: str) -> list[dict[str, Any]]:
        """A table as dictionaries. For a small one that is quicker than making a DataFrame."""
        with _reading(self.folder):
            rows: list[dict[str, Any]] = _read(self._path(table)).to_pylist()
        return rows

    def columns(self, table: str) -> list[str]:
        with _reading(self.folder):
            return list(pq.read_schema(self._path(table)).names)

    def parquet(self, table: str) -> bytes:
        """A table's file, once it is known to be whole."""
        with _reading(self.folder):
            content = self._path(table).read_bytes()
            _read(pa.BufferReader(content))
        return content

    def _table(self, name: str) -> pd.DataFrame:
        with _reading(self.folder):
            frame: pd.DataFrame = _read(self._path(name)).to_pandas()
        return frame

    def _path(self, table: str) -> Path:
        if table not in TABLES:
            raise NotFoundError(f"No table {table[:80]!r}. A run has: {', '.join(TABLES)}.")
        return self.folder / f"{table}.parquet"


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()
        self._runs, self._drafts = self.root / "runs", self.root / "tmp"

    def prepare(self) -> None:
        with self._writing():
            if not self.root.exists():
                self.root.mkdir(parents=True, exist_ok=True)
                (self.root / ".gitignore").write_text("*\n")
            self._runs.mkdir(exist_ok=True)
            self._drafts.mkdir(exist_ok=True)
            (self.root / MARKER).touch()

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A folder to write a run in. Take it first, so that a bad store shows before the work."""
        self.prepare()
        with self._writing():
            folder = tempfile.TemporaryDirectory(
                prefix=f"{DRAFT}run-", dir=self._drafts, ignore_cleanup_errors=True
            )
        with folder:
            yield Path(folder.name, "run")

    def write(self, staging: Path, document: RunDocument, tables: dict[str, pd.DataFrame]) -> Run:
        """Write a run beside `runs/`, where nobody sees it until `commit`."""
        manifest = {"format_version": FORMAT_VERSION, **document.model_dump(exclude={"results"})}
        no_faults = dict.fromkeys(FAULTS, 0)
        rows = [r.model_dump() | {"faults": no_faults | r.faults} for r in document.results]
        with self._writing():
            staging.mkdir(parents=True)
            (staging / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
            arrow = {
                name: pa.Table.from_pandas(t, preserve_index=False) for name, t in tables.items()
            }
            for name, table in (arrow | {"summary": pa.Table.from_pylist(rows, _SUMMARY)}).items():
                file = staging / f"{name}.parquet"
                pq.write_table(table, file, compression="zstd", write_page_checksum=True)
            for path in (*staging.iterdir(), staging):
                _sync(path)
        return Run(document, staging)

    def commit(self, staged: Run) -> Run:
        """Publish a staged run by one rename, so that it appears whole or not at all."""
        with self._writing():
            staged.folder.rename(self._runs / staged.id)
            _sync(self._runs)
        return Run(staged.document, self._runs / staged.id)

    def holds(self, run_id: str) -> bool:
        return bool(ID.fullmatch(run_id)) and (self._runs / run_id).is_dir()

    def ids(self) -> list[str]:
        """The ids of the stored runs, newest first."""
        found = os.listdir(self._runs) if self._runs.is_dir() else []  # noqa: PTH208 (far quicker)
        return sorted(filter(ID.fullmatch, found), reverse=True)

    def changed(self) -> int:
        """When a run was last added or removed, in ns."""
        return self._runs.stat().st_mtime_ns if self._runs.is_dir() else 0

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
        folder = self._folder(run_id)
        return self.read(folder, folder.name)

    @staticmethod
    def read(folder: Path, run_id: str) -> Run:
        with _reading(folder):
            manifest = _manifest(folder) | {"id": run_id}
            rows = _read(folder / "summary.parquet").to_pylist()
            for row in rows:
                row["faults"] = {name: count for name, count in row["faults"].items() if count}
                row |= {name: dict(row.get(name, ())) for name in _MAPS}
            return Run(RunDocument.model_validate(manifest | {"results": rows}), folder)

    def stamp(self, run_id: str) -> object:
        """A cache key that changes if the id comes to mean another run, or its files change."""
        folder = self._folder(run_id)
        with _reading(folder):
            files = ((folder / name).stat() for name in ("manifest.json", "summary.parquet"))
            return folder.name, *((each.st_mtime_ns, each.st_size) for each in files)

    def _folder(self, run_id: str) -> Path:
        if run_id == "latest":
            run_id = next(iter(self.ids()), run_id)
        if not self.holds(run_id):
            raise NotFoundError(f"There is no run {run_id[:80]!r} in this store.")
        return self._runs / run_id

    def _writing(self) -> AbstractContextManager[None]:
        return file_errors(f"Cannot write to the store {self.root}", StoreError)


def new_id(now: datetime) -> str:
    """An id for a run. Ids sort by time, to 1/65,536 s."""
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond * 2**16 // 10**6:04x}{secrets.token_hex(2)}"


def _read(source: Any) -> Any:
    return pq.ParquetFile(source, page_checksum_verification=True).read(use_threads=False)


def _manifest(folder: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads((folder / "manifest.json").read_bytes())
    if manifest["format_version"] > FORMAT_VERSION:
        raise StoreError(f"Run {folder.name} was written by a newer ulpwatch. Upgrade to read it.")
    return manifest | {"id": folder.name}


def _reading(folder: Path) -> AbstractContextManager[None]:
    others = (ValueError, KeyError, TypeError, pa.ArrowException)
    return file_errors(f"Run {folder.name} is damaged", StoreError, *others)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
