"""A real Dask scheduler and real workers, on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pandas as pd
import psutil
import pytest

import ulpwatch
from tests.helpers import cli, strict_json
from tests.service.conftest import SMALL, finished, serving
from ulpwatch.engine import audit
from ulpwatch.engine.execution.settings import Settings
from ulpwatch.engine.model.job import LocalJob

pytestmark = pytest.mark.slow
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@contextmanager
def cluster(folder, *workers):
    """Each worker is its options and its variables. Gives the address, and their processes."""
    from distributed import Client

    def start(*arguments, **variables):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", file]
        process = subprocess.Popen(command, cwd=home, env=os.environ | variables)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    (home := folder / "cluster").mkdir()
    file = home / "scheduler.json"
    with ExitStack() as stack:
        start("scheduler", "--port", "0")
        started = [start("worker", "--nthreads=1", *options, **own) for options, own in workers]
        stack.callback(lambda: [each.terminate() or each.wait(30) for each in started])
        while not (file.exists() and file.read_text().endswith("}")):
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        with Client(address) as client:
            client.wait_for_workers(len(workers), timeout=60)
        yield address, started


def test_an_exhaustive_audit_equals_the_local_one_though_a_worker_is_killed(tmp_path):
    job = LocalJob.of(subjects=["torch@cpu"], functions=["erf"], dtypes=["f32"], sweep="exhaustive")
    local = audit.perform(job, Settings.of(workers=2))
    with cluster(tmp_path, ([], {}), (["--no-nanny"], {})) as (address, (_, victim)):

        def kill(share, _):
            if share > 0.4 and victim.poll() is None:
                assert psutil.Process(victim.pid).children()  # it has been taking part
                victim.kill()

        for progress in (None, kill):
            run = audit.perform(job, Settings.of(scheduler=address), progress)
            assert run.results == local.results
            pd.testing.assert_frame_equal(run.bins, local.bins, check_exact=True)
        assert victim.poll() == -9


def test_files_are_sent_and_unlike_workers_are_not_mixed(tmp_path, store):
    (tmp_path / "gain.py").write_text("import os\nGAIN = 1 + len(os.environ.get('XLA_FLAGS', ''))")
    (tmp_path / "k.py").write_text(
        "from gain import GAIN\n"
        f"assert not __file__.startswith({str(tmp_path)!r})\n"
        "def f(x): return x * GAIN\n"
        "def same(x): return x"
    )
    (tmp_path / "f.py").write_text("def same(x): return x")
    with cluster(tmp_path, ([], {}), ([], {"XLA_FLAGS": " "})) as (address, _):
        options = ("-df32", "--sweep=exhaustive", "--range=1e-20:1e-9", "--scheduler", address)
        done = cli("audit", "python:k.py:f", "-ftanh", *options, "--json", cwd=tmp_path)
        (result,) = strict_json(done.stdout)["results"]
        assert result["misrounded"] in (0, result["inputs"]), result["reason"]

        options = ("-df16", "--range=1:2", "--against=python:k.py:same", "--scheduler", address)
        done = cli("audit", "python:k.py:same", "-ff.py:same", *options, "--json", cwd=tmp_path)
        (result,) = strict_json(done.stdout)["results"]
        assert (result["misrounded"], result["parity"]["share_equal"]) == (0, 1)

        with serving(store, "--scheduler", address) as client:
            assert finished(client, SMALL)[0]["status"] == "ok"
            (result,) = finished(client, SMALL | {"subjects": ["torch@cuda"]})
            assert "no Dask worker has `--resources GPU=1`" in result["reason"]


def test_gpu_cases_go_to_workers_that_declare_a_gpu(tmp_path, monkeypatch):
    def where(x):
        raise ValueError(os.environ["WHO"])

    workers = ([], {"WHO": "plain"}), (["--resources", "GPU=1"], {"WHO": "declared"})
    with cluster(tmp_path, *workers) as (address, _):
        monkeypatch.setenv("ULPWATCH_SCHEDULER", address)
        run = ulpwatch.audit(where, ["erf", "tanh"], ["f32", "f64"], framework="torch")
    assert ["declared" in result.reason for result in run.results] == [True] * 4


def test_a_scheduler_that_is_gone(tmp_path):
    with cluster(tmp_path, ([], {})) as (address, _):
        pass
    done = cli("audit", "libm", "--scheduler", address)
    assert (done.returncode, done.stderr.startswith("Error: Cannot reach a Dask")) == (2, True)
