"""The index's tables."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ulpwatch.reference.errors import StoreError

FILTERS = ("subject", "function", "dtype", "device", "branch")
_SCHEMA = """
-- Edition 3. Raise it when the gate's rules or the records change.
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS runs (
    id TEXT PRIMARY KEY, branch TEXT, gate TEXT, verdict TEXT, severity TEXT, damage TEXT,
    words TEXT, head TEXT
);
CREATE INDEX IF NOT EXISTS runs_by_verdict ON runs (verdict, id);
CREATE INDEX IF NOT EXISTS runs_by_branch ON runs (branch, id);
CREATE INDEX IF NOT EXISTS damaged ON runs (id) WHERE damage IS NOT NULL;
CREATE TABLE IF NOT EXISTS series (
    id TEXT PRIMARY KEY, subject TEXT, function TEXT, dtype TEXT, out_dtype TEXT, device TEXT,
    sweep TEXT, branch TEXT, repository TEXT, whole INTEGER, runs INTEGER, last TEXT, first_bad TEXT
);
CREATE INDEX IF NOT EXISTS series_in_order
    ON series (first_bad IS NULL, runs = 1, last DESC, subject, function, dtype);
CREATE INDEX IF NOT EXISTS series_by_branch ON series (branch);
CREATE INDEX IF NOT EXISTS series_by_case ON series (whole, subject, function, dtype, device, last);
CREATE TABLE IF NOT EXISTS choices (name TEXT, value TEXT, last TEXT, PRIMARY KEY (name, value));
CREATE TABLE IF NOT EXISTS points (
    series TEXT, run TEXT, number INTEGER, "commit" TEXT, cell TEXT, digest TEXT,
    move TEXT DEFAULT 'first', previous TEXT, changes TEXT DEFAULT '[]',
    PRIMARY KEY (series, run)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS points_by_run ON points (run);
CREATE INDEX IF NOT EXISTS regressions ON points (series, run) WHERE move = 'worse';
CREATE TABLE IF NOT EXISTS entries (digest TEXT PRIMARY KEY, entry TEXT);
"""
_NAME = f"index-{zlib.crc32(_SCHEMA.encode()):08x}.sqlite"  # so another schema starts afresh


@contextmanager
def opened(store: Path) -> Iterator[sqlite3.Connection]:
    path = store / _NAME
    try:
        store.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as database:
            database.row_factory = sqlite3.Row
            database.execute("PRAGMA synchronous = NORMAL")
            if not database.execute("PRAGMA table_info(entries)").fetchone():
                database.executescript(_SCHEMA)
            yield database
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            for file in store.glob(f"{_NAME}*"):
                file.unlink(missing_ok=True)
        raise StoreError(
            f"Cannot use the index of runs: {error}. It is rebuilt when it can be."
        ) from error
