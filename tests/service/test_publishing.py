"""Runs that were made elsewhere."""

import io
import shutil
from base64 import b64encode

import pandas as pd
import pytest

import ulpwatch
from tests.engine.gate.test_gate import WORSE, Repository
from tests.helpers import DATA, cli, copied, strict_json
from tests.service.conftest import serving
from ulpwatch.engine.storage.store import TABLES


def published(run, **tables):
    def encoded(name):
        file = io.BytesIO()
        tables.get(name, lambda table: table)(getattr(run, name)).to_parquet(file)
        return b64encode(file.getvalue()).decode()

    return {"run": run.document.model_dump(), "tables": {n: encoded(n) for n in TABLES[1:]}}


@pytest.mark.slow
def test_the_gate_publishes_its_run_with_labels(client, tmp_path, monkeypatch):
    repository = Repository(tmp_path).write()
    repository.update()
    monkeypatch.setenv("GITHUB_SHA", "1a2b3c")
    done = repository.write(WORSE).run("--server", client.base_url, "--json")
    assert (done.returncode, "Published" in done.stderr) == (1, True)
    run = client.get(f"/api/v1/runs/{strict_json(done.stdout)['run']}").json()
    assert run == strict_json(cli("runs", "latest", "--json").stdout)
    assert run["labels"].items() >= {("commit", "1a2b3c"), ("gate", "fail")}


def test_the_api_and_the_command_give_one_verdict(client, good_and_bad):
    for run in (*good_and_bad, good_and_bad[0]):
        assert client.post("/api/v1/runs", json=published(run)).status_code == 201
    good, bad = (run.id for run in good_and_bad)
    verdict = client.post("/api/v1/gate", json={"baseline": good, "run": bad}).json()
    assert verdict["status"] == "fail"
    assert verdict == strict_json(
        cli("compare", good, bad, "--json", "--store", client.store).stdout
    )
    other = published(good_and_bad[0])
    other["run"]["labels"] = {"a": "b"}
    assert client.post("/api/v1/runs", json=other).status_code == 409


@pytest.mark.parametrize(
    ("head", "tables"),
    [
        ({"id": "../outside"}, {}),
        ({"id": "29990101-000000-00000000", "created": "2999-01-01T00:00:00+00:00"}, {}),
        ({"results": []}, {}),
        ({"job": {}}, {}),
        ({}, {"regions": lambda table: table.assign(max_ulp=0.5)}),
        ({}, {"regions": lambda table: table[1:]}),
        ({}, {"bins": lambda table: table.drop(columns="max_abs")}),
        ({}, {"worst": lambda table: table.assign(x="text")}),
        ({}, {"worst": lambda table: table.sample(5000, replace=True)}),
    ],
)
def test_a_run_that_does_not_add_up_is_refused(client, good_and_bad, head, tables):
    before, body = client.get("/api/v1/runs").json(), published(good_and_bad[0], **tables)
    body["run"] |= head
    answer = client.post("/api/v1/runs", json=body)
    assert (answer.status_code, "not a valid run" in answer.text) == (422, True)
    assert client.get("/api/v1/runs").json() == before


@pytest.mark.parametrize(
    "results", [[{}] * 200_000, [{}] * 1000, [{"findings": [{}] * 100_000}]], ids=range(3)
)
def test_a_flood_of_empty_objects_gets_one_short_refusal(client, results):
    answer = client.post("/api/v1/runs", json={"run": {"results": results}, "tables": {}})
    assert (answer.status_code, len(answer.text) < 2000) == (422, True)
    assert answer.text.count("Field required") < 10


def test_a_table_that_unpacks_to_gigabytes_is_refused(client, good_and_bad):
    def swollen(table):
        rows = table.sample(2000, replace=True, random_state=0)
        return rows.assign(region=pd.Categorical.from_codes([0] * 2000, ["a" * 900_000]))

    answer = client.post("/api/v1/runs", json=published(good_and_bad[0], bins=swollen))
    assert (answer.status_code, "too large" in answer.text) == (422, True)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-100], lambda b: b[:200] + bytes(50) + b[250:]], ids=range(2)
)
def test_a_damaged_table_is_not_served(client, good_and_bad, damage):
    folder = client.store / "runs" / copied(good_and_bad[0], client.store, 9)
    address = f"/api/v1/runs/{folder.name}/bins.parquet"
    assert client.get(address).status_code == 200
    (folder / "bins.parquet").write_bytes(damage((folder / "bins.parquet").read_bytes()))
    answer = client.get(address)
    shutil.rmtree(folder)
    assert (answer.status_code >= 400, "damaged" in answer.text) == (True, True)


def test_a_run_of_the_first_release_is_taken(store):
    shutil.copytree(DATA / "store-1", store.with_name("old"))
    run = ulpwatch.load_run("latest", store.with_name("old"))
    assert "out_dtype" not in run.regions
    with serving(store) as client:
        answer = client.post("/api/v1/runs", json=published(run))
        assert answer.status_code == 201, answer.text
        assert client.get(f"/runs/{run.id}/cases/0").status_code == 200
