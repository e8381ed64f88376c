import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest

SMALL = {"subjects": ["libm"], "functions": ["erf"], "dtypes": ["f32"], "range": [1, 1.001]}
LONG = {"subjects": ["libm"], "functions": ["erfc"], "dtypes": ["f32"], "sweep": "exhaustive"}
TOKEN, READ_TOKEN = "write-" * 4, "read-" * 4


@contextmanager
def serving(store, *options, token=None, python=sys.executable, **more):
    command = [python, "-m", "ulpwatch", "serve", "--port", "0", "--store", store, *options]
    command += ["--token", token] * bool(token)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **more) as process:
        try:
            address = process.stdout.readline().split()[-1]
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                client.process, client.store = process, store
                client.headers.update({"Authorization": f"Bearer {token}"} if token else {})
                yield client
        finally:
            process.terminate()


def until(client, job, reached=lambda state: state["status"] not in ("queued", "running")):
    deadline = time.monotonic() + 240
    while not reached(state := client.get(f"/api/v1/jobs/{job['id']}").json()):
        assert time.monotonic() < deadline, state
        time.sleep(0.1)
    return state


def submit(client, job, **more):
    answer = client.post("/api/v1/jobs", json=job, **more)
    assert answer.status_code == 202, answer.text
    return answer.json()


def finished(client, job):
    """The results of a job that must end well."""
    state = until(client, job if "id" in job else submit(client, job))
    assert state["status"] == "done", state
    return client.get(f"/api/v1/runs/{state['run']}").json()["results"]


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served")) as client:
        yield client
