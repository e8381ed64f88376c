"""The service's targets, on loopback: pages with many runs, many clients, and a Dask cluster.

It takes about ten minutes on two cores, and exits 1 if a target is missed.
"""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from harness import CORES, EXHAUSTIVE, Figure, audit, main

import ulpwatch
from ulpwatch.engine.storage.store import TABLES, Run, Store, new_id

CLIENTS, SECONDS = 50, 20


class Connection(http.client.HTTPConnection):
    def ask(self, path: str, body: Any = None) -> str:
        headers = {"Content-Type": "application/json"}
        self.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        answer = self.getresponse()
        text = answer.read().decode()
        if answer.status >= 300:
            raise http.client.HTTPException(f"{path}: {answer.status} {text[:200]}")
        return text

    def timed(self, path: str) -> float:
        start = time.perf_counter()
        self.ask(path)
        return 1000 * (time.perf_counter() - start)


@contextmanager
def serving(store: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "ulpwatch", "serve", "--port=0", f"--store={store}"]
    command += ["--host=127.0.0.1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdout is not None
        try:
            yield server.stdout.readline().decode().rpartition("/")[2].strip()
        finally:
            server.terminate()


def two_runs(store: Path) -> list[Run]:
    """Six real cases each. One subject is worse on [1, 2) in the second."""

    def version(factor: float) -> Any:
        def kernel(x: Any) -> Any:
            return (np.tanh(x) * np.where((x >= 1) & (x < 2), factor, 1)).astype(x.dtype)

        return kernel

    dtypes = ["float16", "bfloat16", "float32"]
    return [ulpwatch.audit([version(f), "torch"], "tanh", dtypes, store=store) for f in (1, 1.01)]


def add(store: Path, runs: list[Run], number: int) -> None:
    """A copy of a real run. Every other one is on main, and the rest are five to a branch."""
    source, when = (
        runs[number // 70 % 2],
        datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=number),
    )
    manifest = json.loads((source.folder / "manifest.json").read_text())
    labels = {
        "commit": f"{number:07x}",
        "branch": f"topic-{number // 10}" if number % 2 else "main",
    }
    manifest |= {"id": new_id(when), "created": when.isoformat(), "labels": labels}
    (draft := store / "draft").mkdir()
    (draft / "manifest.json").write_text(json.dumps(manifest))
    for table in TABLES:
        os.link(source.folder / f"{table}.parquet", draft / f"{table}.parquet")
    draft.rename(store / "runs" / manifest["id"])


def pages() -> Iterator[Figure]:
    with TemporaryDirectory() as folder, ExitStack() as stack:
        runs, servers = two_runs(Path(folder, "real")), []
        for count in (1000, 10_000):
            (store := Store(Path(folder, str(count)))).prepare()
            for number in range(count):
                add(store.root, runs, number)
            start, waits = time.perf_counter(), []
            servers.append((address := stack.enter_context(serving(store.root)), store))
            with closing(Connection(address)) as server:
                while "still being indexed" in server.ask("/"):
                    waits.append(server.timed("/trends"))
                    time.sleep(0.5)
            yield Figure(f"indexing {count:,} runs from nothing, s", time.perf_counter() - start)
            yield Figure("  trends meanwhile, median ms", float(np.median(waits)), "<=", 300)
        paths = {"home": "/", "trends": "/trends", "a case": "/runs/{run}/cases/2"}
        paths |= {"a trend": "{trend}", "the leaderboard": "/leaderboard"}
        for name, path in paths.items():
            times = []
            for address, store in servers * 16:  # in turns; the first of each warms up
                with closing(Connection(address)) as server:
                    listed = server.ask("/trends?branch=main&subject=python:kernel")
                    trend = re.findall(r"/trends/\w+", listed)[0]
                    times.append(server.timed(path.format(run=store.ids()[1], trend=trend)))
            few, many = np.median(np.reshape(times, (-1, 2))[1:], axis=0)
            yield Figure(f"{name} with 10,000 runs, median ms", many, "<=", 300)
            yield Figure("  times that with 1,000", many / few, "<=", 2)
        address, store = servers[1]
        add(store.root, runs, 10_000)
        with closing(Connection(address)) as server:
            yield Figure("home just after one more run, ms", server.timed("/"), "<=", 300)


def crowd(address: str, paths: list[str]) -> tuple[list[float], int]:
    """Each client asks again as soon as it is answered. Gives each path's 95th percentile."""
    end, times = time.monotonic() + SECONDS, {path: list[float]() for path in paths}

    def client(_: int) -> int:
        failures = 0
        with closing(Connection(address, timeout=30)) as server:
            while time.monotonic() < end:
                for path in paths:
                    try:
                        times[path].append(server.timed(path))
                    except (OSError, http.client.HTTPException):
                        failures += 1
                        server.close()
        return failures

    with ThreadPoolExecutor(CLIENTS) as threads:
        failed = sum(threads.map(client, range(CLIENTS)))
    return [float(np.percentile(each, 95)) for each in times.values()], failed


def clients() -> Iterator[Figure]:
    with TemporaryDirectory() as folder, serving(Path(folder)) as address:

        def ask(path: str, body: Any = None) -> Any:
            with closing(Connection(address)) as server:
                return json.loads(server.ask(path, body))

        run = ulpwatch.audit(["ulpwatch", "torch"], ["gelu", "erf"], ["bf16", "f32"], store=folder)
        job = {"subjects": ["ulpwatch"], "dtypes": ["float32"], "sweep": "exhaustive"}
        paths = [f"/api/v1/jobs/{ask('/api/v1/jobs', job)['id']}", f"/api/v1/runs/{run.id}"]
        while not (before := ask(paths[0])["progress"]):
            time.sleep(0.2)
        busy, failed = crowd(address, paths)
        if not before < ask(paths[0])["progress"] < 1:
            raise SystemExit("The audit was not running throughout.")
        while ask(paths[0])["status"] == "running":
            time.sleep(1)
        idle, _ = crowd(address, paths)
    yield Figure(f"failed requests of {CLIENTS} clients during an audit", failed, "<=", 0)
    for name, during, after in zip(("job status", "reading a run"), busy, idle, strict=True):
        yield Figure(f"{name}: 95th percentile, ms", during, "<=", 250)
        yield Figure("  times that with no audit running", during / after)


def cluster() -> Iterator[Figure]:
    from distributed import LocalCluster

    case = ("torch", "--function", "erf", *EXHAUSTIVE)
    with LocalCluster(
        n_workers=CORES,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        processes=True,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    ) as dask:
        ways = ((), ("--scheduler", dask.scheduler_address))
        done = [[audit(*case, *way) for way in ways] for _ in range(4)][1:]
    if len({str(json.loads(each.output)["results"]) for turn in done for each in turn}) > 1:
        raise SystemExit("The audits disagree, so their times cannot be compared.")
    local, remote = np.median([[each.seconds for each in turn] for turn in done], axis=0)
    yield Figure("exhaustive float32 torch.erf on two Dask workers, s", remote)
    yield Figure("  times the local audit", remote / local, "<=", 1.3)


if __name__ == "__main__":
    sys.exit(main(pages, clients, cluster))
