"""Tokens, uploaded source and limits."""

import os

import pytest

from tests.helpers import cli, strict_json
from tests.service.conftest import LONG, READ_TOKEN, SMALL, TOKEN, finished, serving, submit, until
from ulpwatch.reference.errors import UsageError
from ulpwatch.service.settings import ServiceSettings

TWICE = "float f(float x) { return 2 * x; }"


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locked")
    (folder / "private.c").write_text(TWICE)
    options = ("--read-token", READ_TOKEN, "--register", f"ours=c:{folder}/private.c:f")
    with serving(folder, *options, "--allow-source", token=TOKEN) as client:
        yield client


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"host": "0.0.0.0"}, "ulpwatch token"),
        ({"host": ""}, "ulpwatch token"),
        ({"host": "::", "token": ""}, "ulpwatch token"),
        ({"allow_source": True, "read_token": READ_TOKEN}, "needs a token"),
        ({"token": "short"}, "at least 16"),
    ],
)
def test_unsafe_settings_are_refused(given, message):
    with pytest.raises(UsageError, match=message):
        ServiceSettings.of(**given)


def test_an_unsafe_server_does_not_start():
    done = cli("serve", "--port", 0, "--allow-source")
    assert (done.returncode, "ulpwatch token" in done.stderr) == (2, True)


def test_tokens(locked):
    def status(method, path, token):
        headers = {"Authorization": f"Bearer {token}".strip()}
        return locked.request(method, path, headers=headers).status_code

    for path in ("/", "/trends", "/metrics", "/docs", "/openapi.json", "/api/v1/runs"):
        tokens = ("", TOKEN[:-1], READ_TOKEN, TOKEN)
        assert [status("GET", path, each) for each in tokens] == [401, 401, 200, 200]
    for method, path in (("POST", "jobs"), ("POST", "runs"), ("DELETE", "jobs/x")):
        assert [status(method, f"/api/v1/{path}", each) for each in ("", READ_TOKEN)] == [401, 403]
    assert status("POST", "/api/v1/gate", READ_TOKEN) == 422  # it only reads
    assert status("GET", "/healthz", "") == 200
    assert "Start an audit" not in locked.get("/", auth=("me", READ_TOKEN)).text
    assert locked.get("/", headers={"Origin": "http://elsewhere.test"}).status_code == 403


def test_a_registered_subject_keeps_its_path_private(locked):
    (result,) = finished(locked, SMALL | {"subjects": ["ours"]})
    assert (result["subject"], result["status"]) == ("ours", "ok")
    assert "private.c" not in str(result)


@pytest.mark.slow
def test_the_client_sends_source_and_prints_the_local_table(locked, tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc/k.h").write_text("#define HALF 0.5f")
    (tmp_path / "k.c").write_text('#include "k.h"\nfloat f(float x) { return HALF * x * GAIN; }')
    audit = ("audit", "c:k.c:f", "-fgelu", "-df32", "--range=0:1e-3", "-Iinc", "-DGAIN=1")
    remote = (*audit, "--server", locked.base_url)
    refused = cli(*remote, cwd=tmp_path)
    assert (refused.returncode, "Set ULPWATCH_TOKEN" in refused.stderr) == (2, True)
    there = cli(*remote, cwd=tmp_path, env=os.environ | {"ULPWATCH_TOKEN": TOKEN})
    *table, footer = there.stdout.splitlines()
    assert table == cli(*audit, cwd=tmp_path).stdout.splitlines()[:-1]
    assert locked.get(footer.split()[-1]).status_code == 200
    assert list((locked.store / "tmp").iterdir()) == []


def test_source_needs_the_operators_consent_and_stays_in_its_folder(locked, client):
    job = SMALL | {"subjects": ["c:k.c:f"], "sources": {"k.c": TWICE}}
    assert client.post("/api/v1/jobs", json=job).status_code == 403
    for name in ("../k.c", f"{locked.store}/k.c", "a/../../k.c"):
        change = {"subjects": [f"c:{name}:f"], "sources": {name: TWICE}}
        assert locked.post("/api/v1/jobs", json=job | change).status_code == 422
    change = {"subjects": [f"c:{locked.store}/private.c:f"]}
    assert locked.post("/api/v1/jobs", json=job | change).status_code == 422


def test_the_queue_and_the_rate_have_limits(store):
    with serving(store, "--max-queue", "1", "--write-rate", "4") as client:
        until(client, submit(client, LONG), lambda state: state["status"] == "running")
        answers = [client.post("/api/v1/jobs", json=LONG) for _ in range(4)]
        assert [each.status_code for each in answers] == [202, 429, 429, 429]
        assert "jobs are waiting" in strict_json(answers[1].text)["detail"]
        assert "4 such requests a minute" in answers[3].text
        assert int(answers[3].headers["Retry-After"]) <= 60
        assert client.get("/api/v1/runs").status_code == 200
