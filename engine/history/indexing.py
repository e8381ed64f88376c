"""Keeps the index in step with `runs/`, whoever adds or deletes a run."""

import json
import sqlite3
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any

from ulpwatch.engine.gate import entries, rules
from ulpwatch.engine.gate.entries import Entry
from ulpwatch.engine.gate.verdict import Change
from ulpwatch.engine.history import database
from ulpwatch.engine.history.records import Cell
from ulpwatch.engine.model.parts import severity_rank
from ulpwatch.engine.storage.store import Store
from ulpwatch.reference import cache as disk
from ulpwatch.reference.errors import NotFoundError, StoreError

_BATCH = 50  # runs in one transaction
_LEADING = 4  # changes kept with a point
_REGRESSIONS = 30  # how far back the first bad run is sought
_SETTLED = 2 * 10**9  # ns after which a folder's time of change can be trusted
_GATE = {"pass": "passed", "fail": "failed", "error": "not judged"}


class Indexer:
    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._seen: tuple[int, bool] | None = None
        self._pending: list[str] = []

    def catch_up(self, patience: float) -> int:
        """Work for about so many seconds, the newest runs first. Gives the number left."""
        deadline = time.monotonic() + patience
        if not self._lock.acquire(timeout=patience):
            return len(self._pending)
        try:
            with suppress(StoreError):  # a corrupt index is deleted, so a second try starts anew
                return self._advance(deadline)
            self._seen = None
            return self._advance(deadline)
        finally:
            self._lock.release()

    def _advance(self, deadline: float) -> int:
        with database.opened(self._store.root) as db:
            stamp = self._store.changed()
            state = stamp, bool(db.execute("SELECT 1 FROM runs LIMIT 1").fetchone())
            damaged = _ids(db, "WHERE damage IS NOT NULL LIMIT 20")
            if state != self._seen:
                self._pending = sorted({*self._store.ids()} ^ {*_ids(db)})
                self._seen = state if time.time_ns() - stamp > _SETTLED else None
            # One that was still being copied in may be whole by now.
            batch = [*damaged, *self._pending[-_BATCH:]]
            while batch:
                _Writer(db, self._store).refresh(batch)
                del self._pending[-_BATCH:]
                batch = self._pending[-_BATCH:] if time.monotonic() < deadline else []
            return len(self._pending)


class _Writer:
    def __init__(self, db: sqlite3.Connection, store: Store) -> None:
        self._db, self._store = db, store
        self._entry, self._compared = cache(self._read_entry), cache(self._compare)

    def refresh(self, ids: list[str]) -> None:
        """Index these runs anew, or drop those that are gone, and compare their neighbours."""
        db, places = self._db, set()
        with db:
            db.execute("BEGIN IMMEDIATE")
            for run in ids:
                gone = db.execute("DELETE FROM points WHERE run = ? RETURNING series", [run])
                places |= {(row[0], run) for row in gone.fetchall()}
                db.execute("DELETE FROM runs WHERE id = ?", [run])
                places |= {(series, run) for series in self._add(run)}
            for series, run in places:
                self._link(series, run)
            for series in {series for series, _ in places}:
                self._summarise(series)

    def _add(self, run_id: str) -> list[str]:
        try:
            run = self._store.load(run_id)
            cases = list(entries.of_run(run, witnesses=False))
        except NotFoundError:
            return []
        except StoreError as error:
            self._insert("runs", id=run_id, verdict="damaged", damage=str(error), words=run_id)
            return []
        labels, job = run.document.labels, run.document.job
        names = (str(name) for key in ("subjects", "functions", "dtypes") for name in job[key])
        severities = {finding.severity for result in run.results for finding in result.findings}
        gate = _GATE.get(labels.get("gate", ""))
        self._insert(
            "runs",
            id=run_id,
            branch=labels.get("branch", ""),
            gate=gate,
            verdict=gate or "first",
            severity=max(severities, key=severity_rank, default=None),
            words=" ".join([run_id, *names, *(f"{k}={v}" for k, v in labels.items())]).lower(),
            head=run.document.model_dump_json(exclude={"results", "environment"}),
        )
        added = []
        for number, (result, entry, *_) in enumerate(cases):
            if result.status != "ok":
                continue
            key = entry.model_dump(include={"subject", "function", "dtype", "device", "sweep"})
            key |= {name: labels.get(name, "") for name in ("branch", "repository")}
            key |= (
                {"out_dtype": entry.out_dtype} if entry.out_dtype else {}
            )  # other ids stay the same
            text = entry.model_dump_json(exclude={"environment", "code"})
            series, digest = disk.digest(json.dumps(key)), disk.digest(text)
            whole = not (result.range or result.sweep == "inputs")
            self._insert("series", id=series, whole=whole, **key)
            self._db.executemany(
                "INSERT INTO choices VALUES (?, ?, ?) "
                "ON CONFLICT DO UPDATE SET last = max(last, excluded.last)",
                [(name, key[name], run_id) for name in database.FILTERS],
            )
            self._insert("entries", digest=digest, entry=text)
            point = {"run": run_id, "number": number, "commit": labels.get("commit")}
            cell = Cell.of(result).model_dump_json()
            self._insert("points", series=series, cell=cell, digest=digest, **point)
            added.append(series)
        return added

    def _insert(self, table: str, **values: Any) -> None:
        columns, marks = ", ".join(f'"{name}"' for name in values), ", ".join("?" * len(values))
        self._db.execute(
            f"INSERT OR IGNORE INTO {table} ({columns}) VALUES ({marks})", [*values.values()]
        )

    def _link(self, series: str, run: str) -> None:
        """Compare the two points from this run on, each with the one before it."""
        db, near = self._db, "SELECT run, digest, previous FROM points WHERE series = ? AND run"
        before = db.execute(f"{near} < ? ORDER BY run DESC LIMIT 1", [series, run]).fetchone()
        for point in db.execute(f"{near} >= ? ORDER BY run LIMIT 2", [series, run]).fetchall():
            previous, found = before and before["run"], []
            if point["previous"] != previous or point["run"] != run:
                found = self._compared(before["digest"], point["digest"]) if before else []
                move = rules.status(found) if before else "first"
                leading = {c.where: c for c in found[::-1] if c.direction == move}
                kept = [c.model_dump() for c in found if c is leading.get(c.where)]
                db.execute(
                    "UPDATE points SET move = ?, previous = ?, changes = ? WHERE "
                    "series = ? AND run = ?",
                    [move, previous, json.dumps(kept[:_LEADING]), series, point["run"]],
                )
                db.execute(
                    "UPDATE runs SET verdict = coalesce(gate, (SELECT move FROM "
                    "points WHERE run = id "
                    "ORDER BY instr('worse better same first', move) LIMIT 1)) WHERE id = ?",
                    [point["run"]],
                )
            before = point

    def _summarise(self, series: str) -> None:
        db = self._db
        last = db.execute(
            "SELECT run, digest FROM points WHERE series = ? ORDER BY run DESC", [series]
        ).fetchone()
        if last is None:
            for gone in db.execute(
                "DELETE FROM series WHERE id = ? RETURNING *", [series]
            ).fetchall():
                for name in database.FILTERS:
                    db.execute(
                        "DELETE FROM choices WHERE name = :name AND value = :value "
                        f"AND NOT EXISTS (SELECT 1 FROM series WHERE {name} = :value)",
                        {"name": name, "value": gone[name]},
                    )
            return
        regressions = db.execute(
            "SELECT bad.run, good.digest, bad.digest FROM points bad INDEXED BY regressions "
            "JOIN points good ON (good.series, good.run) = (bad.series, bad.previous) "
            "WHERE bad.series = ? AND bad.move = 'worse' ORDER BY bad.run DESC LIMIT ?",
            [series, _REGRESSIONS],
        ).fetchall()
        unmended = (
            run
            for run, good, bad in regressions[::-1]
            if self._worse(good, bad) & self._worse(good, last["digest"])
        )
        db.execute(
            "UPDATE series SET last = ?, first_bad = ?, "
            "runs = (SELECT count(*) FROM points WHERE series = id) WHERE id = ?",
            [last["run"], next(unmended, None), series],
        )

    def _worse(self, before: str, after: str) -> set[str]:
        return {each.where for each in self._compared(before, after) if each.direction == "worse"}

    def _compare(self, before: str, after: str) -> list[Change]:
        if before == after:
            return []
        old, new = self._entry(before), self._entry(after)
        return [] if rules.incomparable(old, new) else rules.changes(old, new)

    def _read_entry(self, digest: str) -> Entry:
        row = self._db.execute("SELECT entry FROM entries WHERE digest = ?", [digest]).fetchone()
        return Entry.model_validate_json(row[0])


def _ids(db: sqlite3.Connection, which: str = "") -> list[str]:
    return [row[0] for row in db.execute(f"SELECT id FROM runs {which}")]
