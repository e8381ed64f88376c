import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest


@contextmanager
def serving(store, *options):
    command = [sys.executable, "-m", "ulpwatch", "serve", "--port", "0", "--store", store, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1]
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                client.process = process
                yield client
        finally:
            process.terminate()


def until(client, job, reached=lambda state: state["status"] not in ("queued", "running")):
    deadline = time.monotonic() + 240
    while not reached(state := client.get(f"/api/v1/jobs/{job['id']}").json()):
        assert time.monotonic() < deadline, state
        time.sleep(0.1)
    return state


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served")) as client:
        yield client
