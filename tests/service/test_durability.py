"""Kills, shutdowns, limits and a full disk."""

import random
import resource
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest

import ulpwatch
from tests.helpers import cli, copied
from tests.service.conftest import SMALL, finished, serving, submit, until
from ulpwatch.engine.storage.store import TABLES

SUBJECTS = """
import time
from pathlib import Path
import numpy as np

def noting(x):
    with Path(__file__).with_name("calls").open("a") as file:
        print(x.dtype, file=file)
    while x.dtype == np.float64 and Path(__file__).with_name("hold").exists():
        time.sleep(0.05)
    return np.tanh(x)

def slow(x): time.sleep(1000)
def greedy(x): return np.ones(2**27).sum() + [np.ones(2**27), time.sleep(1000)]
"""


@pytest.fixture
def subjects(tmp_path):
    (tmp_path / "k.py").write_text(SUBJECTS)
    return [f"--register={n}=python:{tmp_path}/k.py:{n}" for n in ("noting", "slow", "greedy")]


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.parametrize("how", ["kill", "terminate"])
@pytest.mark.slow
def test_a_job_goes_on_without_redoing_its_finished_cases(store, tmp_path, subjects, how):
    calls, hold = tmp_path / "calls", tmp_path / "hold"
    hold.touch()
    with serving(store, *subjects) as first:
        job = submit(first, SMALL | {"subjects": ["noting"], "dtypes": ["f32", "f64"]})
        until(first, job, lambda _: calls.exists() and "float64" in calls.read_text())
        workers = psutil.Process(first.process.pid).children()
        getattr(first.process, how)()
        assert first.process.wait(60) == (0 if how == "terminate" else -9)
    for worker in workers:
        while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    for file in (calls, hold):
        file.unlink()
    with serving(store, *subjects) as second:
        assert [result["status"] for result in finished(second, job)] == ["ok", "ok"]
        assert len(second.get("/api/v1/runs").json()) == 1
    assert set(calls.read_text().split()) == {"float64"}


@pytest.mark.slow
def test_a_case_has_limits_of_time_and_memory(subjects, tmp_path):
    slow, greedy = (f"python:{tmp_path}/k.py:{name}" for name in ("slow", "greedy"))
    for subject, option, value in ((slow, "case-timeout", 1), (greedy, "memory-limit", 0.8)):
        done = cli("audit", subject, "-ferf", "-df16", f"--{option}={value}")
        assert (done.returncode, f"See --{option}" in done.stdout) == (2, True)


@pytest.mark.slow
def test_a_full_disk_fails_one_job_and_harms_no_run(store, good_and_bad):
    kept = copied(good_and_bad[0], store, 1)
    with serving(store) as client:
        finished(client, SMALL)
        server, job = psutil.Process(client.process.pid), SMALL | {"range": None}
        server.rlimit(resource.RLIMIT_FSIZE, (1024, resource.RLIM_INFINITY))
        answer = client.post("/api/v1/jobs", json=job)
        assert (answer.status_code, "Cannot use the job queue" in answer.text) == (503, True)
        assert client.get(f"/api/v1/runs/{kept}").status_code == 200
        assert client.get(f"/runs/{kept}/cases/0").status_code == 200
        server.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        finished(client, SMALL)

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    done = cli("audit", "libm", "-ferf", "-df32", preexec_fn=little_room)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Cannot write to the store" in done.stderr
    assert (len(list(store.glob("runs/*"))), list(store.glob("tmp/*"))) == (3, [])


@pytest.mark.slow
def test_twenty_kills_lose_and_double_nothing(store, tmp_path):
    job = {"subjects": ["libm"], "functions": ["erf", "erfc"], "dtypes": ["f32", "f64"]}
    local = ulpwatch.audit(*job.values(), store=tmp_path / "local")
    chance, jobs = random.Random(8), []

    def keep_busy(client):
        end = time.monotonic() + chance.uniform(0.3, 4)
        while time.monotonic() < end:
            if len(jobs) - len(list(store.glob("runs/*"))) < 2:
                jobs.append(submit(client, job | {"labels": {"n": str(len(jobs))}}))
            time.sleep(0.02)

    for _ in range(10):
        with serving(store, "--workers", "2") as client:
            server = psutil.Process(client.process.pid)
            keep_busy(client)
            kill(
                chance.sample(workers := server.children(), min(len(workers), chance.randint(1, 4)))
            )
            keep_busy(client)
            kill([server, *server.children() * chance.randint(0, 1)])
        for folder in store.glob("runs/*"):
            for table in TABLES[1:]:
                assert pd.read_parquet(folder / f"{table}.parquet").equals(getattr(local, table))
    with serving(store, "--workers", "2") as client:
        for each in jobs:
            assert finished(client, each) == local.document.model_dump(mode="json")["results"]
        numbers = [int(run["labels"]["n"]) for run in client.get("/api/v1/runs").json()]
    assert sorted(numbers) == list(range(len(jobs)))
