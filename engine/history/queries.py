"""Reading the index. Only a search for rare words has to go through all of the runs."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

from ulpwatch.engine.history import database
from ulpwatch.engine.history.database import FILTERS
from ulpwatch.engine.history.indexing import Indexer
from ulpwatch.engine.history.records import Listing, Series, TrendPoint
from ulpwatch.engine.storage.store import Store
from ulpwatch.reference.errors import NotFoundError

_MOST_CHOICES = 100


class History:
    def __init__(self, store: Store, indexer: Indexer | None = None) -> None:
        self.store, self.catch_up = store, (indexer or Indexer(store)).catch_up

    def runs(self, words: str, branch: str, verdict: str, limit: int, offset: int) -> list[Listing]:
        wanted = words.lower().split()[:10]
        test, values = _equal({"branch": branch, "verdict": verdict})
        test += " AND instr(words, ?)" * len(wanted)
        query = f"SELECT * FROM runs WHERE {test} ORDER BY id DESC LIMIT ? OFFSET ?"
        rows = self._rows(query, *values, *wanted, limit, offset)
        return [Listing(**{**row, "head": json.loads(row["head"] or "null")}) for row in rows]

    def choices(self, column: str) -> list[str]:
        """The most recently used values of one of the `FILTERS`."""
        query = "SELECT value FROM choices WHERE name = ? AND value != '' ORDER BY last DESC"
        return sorted(row[0] for row in self._rows(f"{query} LIMIT ?", column, _MOST_CHOICES))

    def series(self, filters: Mapping[str, str], limit: int, offset: int = 0) -> list[Series]:
        """The series that stand regressed, then those with a history, the most recent first."""
        test, values = _equal({name: filters.get(name, "") for name in FILTERS})
        order = "first_bad IS NULL, runs = 1, last DESC, subject, function, dtype"
        return self._series(f"{test} ORDER BY {order} LIMIT ? OFFSET ?", *values, limit, offset)

    def one(self, series: str) -> Series:
        for found in self._series("id = ?", series):
            return found
        raise NotFoundError(f"There is no trend {series[:80]!r}.")

    def of_run(self, run: str) -> dict[int, tuple[Series, TrendPoint]]:
        """Each case's series and point, by the case's number in the run."""
        rows = self._rows("SELECT * FROM points WHERE run = ?", run)
        points = {row["series"]: _point(row) for row in rows}
        found = self._series("id IN (SELECT series FROM points WHERE run = ?)", run)
        return {point.number: (each, point) for each in found if (point := points.get(each.id))}

    def leaders(self, branch: str, limit: int) -> list[Series]:
        """The latest audit over all inputs of each case on each device."""
        test, values = _equal({"branch": branch})
        latest = (
            f"SELECT id, max(last) FROM series WHERE whole = 1 AND {test} GROUP BY "
            "subject, function, dtype, out_dtype, device"
        )
        return self._series(
            f"id IN (SELECT id FROM ({latest})) ORDER BY last DESC LIMIT ?", *values, limit
        )

    def points(self, series: str, limit: int, until: str = "") -> list[TrendPoint]:
        """The last points of a series up to a run, oldest first."""
        query = "SELECT * FROM points WHERE series = ? AND run <= ? ORDER BY run DESC LIMIT ?"
        return [_point(row) for row in self._rows(query, series, until or "~", limit)[::-1]]

    def region_maxima(self, digests: Sequence[str], region: str) -> list[float | None]:
        """One region's largest ULP error in each of these entries."""
        rows = self._rows(
            "SELECT digest, json_extract(entry, ?) FROM entries WHERE digest IN "
            "(SELECT value FROM json_each(?))",
            f'$.regions."{region}"[2]',
            json.dumps([*{*digests}]),
        )
        return list(map({row[0]: row[1] for row in rows}.get, digests))

    def _series(self, clause: str, *values: Any) -> list[Series]:
        with database.opened(self.store.root) as db, db:
            db.execute("BEGIN")

            def point(series: sqlite3.Row, column: str) -> TrendPoint | None:
                query = "SELECT * FROM points WHERE series = ? AND run = ?"
                row = db.execute(query, [series["id"], series[column]]).fetchone()
                return _point(row) if row else None

            rows = db.execute(f"SELECT * FROM series WHERE {clause}", values).fetchall()
            ends = [{name: point(row, name) for name in ("last", "first_bad")} for row in rows]
            return [Series(**{**row, **both}) for row, both in zip(rows, ends, strict=True)]

    def _rows(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        with database.opened(self.store.root) as db:
            return db.execute(statement, values).fetchall()


def _equal(columns: Mapping[str, str]) -> tuple[str, list[str]]:
    given = {name: value for name, value in columns.items() if value}
    return " AND ".join(["1", *(f"{name} = ?" for name in given)]), [*given.values()]


def _point(row: sqlite3.Row) -> TrendPoint:
    return TrendPoint(**{**row, **{name: json.loads(row[name]) for name in ("cell", "changes")}})
