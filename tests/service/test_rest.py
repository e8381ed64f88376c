import io
import json
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.helpers import cli, strict_json
from tests.service.conftest import LONG, SMALL, finished, submit, until


def test_a_job_becomes_a_run(client):
    answer = client.post("/api/v1/jobs", json=SMALL | {"labels": {"commit": "abc"}})
    assert (answer.status_code, answer.json()["status"]) == (202, "queued")
    assert answer.headers["location"].endswith(answer.json()["id"])
    state = until(client, answer.json())
    assert (state["status"], state["progress"]) == ("done", 1)

    run = strict_json(client.get(f"/api/v1/runs/{state['run']}").text)
    local = cli("audit", "libm", "-f", "erf", "-d", "f32", "--range", "1.0:1.001", "--json")
    assert run["results"] == strict_json(local.stdout)["results"]
    assert run["labels"] == {"commit": "abc"}
    assert client.get("/api/v1/runs").json()[0]["id"] == run["id"]
    table = client.get(f"/api/v1/runs/{run['id']}/regions.parquet")
    assert list(pd.read_parquet(io.BytesIO(table.content))["region"]) == ["+[2^0, 2^1)"]
    assert client.get(f"/api/v1/runs/{run['id']}/manifest.parquet").status_code == 404
    assert client.delete(f"/api/v1/jobs/{state['id']}").json()["status"] == "done"


def test_a_search_against_another_subject(client):
    job = SMALL | {"dtypes": ["f64"], "sweep": "search", "budget": 1000, "against": "libm@cpu"}
    state = until(client, client.post("/api/v1/jobs", json=job).json())
    (result,) = client.get(f"/api/v1/runs/{state['run']}").json()["results"]
    assert (result["parity"]["share_equal"], result["exhaustive"]) == (1, False)
    assert result["inputs"] == result["parity"]["inputs"] + 1000
    assert "The same bits as libm@cpu" in client.get(f"/runs/{state['run']}/cases/0").text


def test_a_small_job_passes_large_ones_and_cancelling_stops_their_work(client):
    before = client.get("/api/v1/runs").json()
    running, queued = (submit(client, LONG | {"functions": ["erf", "erfc"]}) for _ in range(2))
    until(client, running, lambda state: state["progress"] > 0)
    finished(client, SMALL)
    for job in (queued, running):
        assert client.delete(f"/api/v1/jobs/{job['id']}").status_code == 200
        assert until(client, job).items() >= {("status", "cancelled"), ("run", None)}
    assert client.get("/api/v1/runs").json()[1:] == before
    left = psutil.Process(client.process.pid).children()
    assert [each for each in left if "popen_loky" in " ".join(each.cmdline())] == []


def test_a_retried_submission_is_the_same_job(client):
    key = {"headers": {"Idempotency-Key": "retry"}}
    with ThreadPoolExecutor(8) as threads:
        jobs = list(threads.map(lambda _: submit(client, SMALL, **key), range(8)))
    finished(client, jobs[0])
    assert {job["id"] for job in jobs} == {submit(client, SMALL, **key)["id"]}
    assert client.post("/api/v1/jobs", json=LONG, **key).status_code == 409


def test_metrics_count_requests_by_route(client):
    client.get("/api/v1/jobs/none")
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    assert {"method": "GET", "route": "/api/v1/jobs/{job_id}", "status": "404"} in [
        each.labels for each in samples if each.name == "ulpwatch_request_seconds_count"
    ]
    stored = len(client.get("/api/v1/runs").json())
    assert [each.value for each in samples if each.name == "ulpwatch_runs"] == [stored]


def test_a_client_cannot_name_code_to_run(client, tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for subject in (f"python:{tmp_path}/mine.py:f", " TORCH:os:system@cpu", "torch@cpu:os:system"):
        answer = client.post("/api/v1/jobs", json=SMALL | {"subjects": ["libm", subject]})
        assert answer.status_code == 422
        assert "built-in subjects only" in answer.text or "Unknown" in answer.text
        assert client.post("/api/v1/jobs", json=SMALL | {"against": subject}).status_code == 422
    local = {"functions": [f"{tmp_path}/mine.py:f"], "inputs": "a.npy", "flags": ["-include=a"]}
    for (field, value), status in zip(local.items(), (422, 422, 403), strict=True):
        assert client.post("/api/v1/jobs", json=SMALL | {field: value}).status_code == status
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ('{"subjects": ["troch"]}', 422, "Did you mean torch"),
        ('{"subjects": ["torch"], "dtypes": ["flaot32"]}', 422, "Did you mean float32"),
        ('{"subjects": ["torch"], "sweep": "exhaustive"}', 422, "limit is 2^32"),
        ('{"subjects": ["torch"], "function": ["erf"]}', 422, "function: Extra inputs"),
        ('{"subjects": ["torch"], "range": [NaN, 1]}', 422, "empty"),
        ('{"subjects": ["torch"], "labels": {"\\ud800": "x"}}', 422, "labels"),
        ('{"subjects": []}', 422, "at least 1"),
        (
            json.dumps(
                LONG | {"subjects": [f"{n}" for n in range(64)], "functions": ["erf", "erfc"]}
            ),
            422,
            "Split it",
        ),
        ("{", 422, "JSON"),
        ("[" * 100_000, 400, "parsing"),
        (" " * 300_000, 413, "Too Large"),
    ],
    ids=range(11),
)
def test_bad_jobs(client, body, status, message):
    answer = client.post("/api/v1/jobs", content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code == status
    assert message in answer.text


@pytest.mark.parametrize(
    "path", ["/api/v1/jobs/x", "/api/v1/runs/x", "/runs/x", "/static/pages.py"]
)
def test_what_is_not_there(client, path):
    assert client.get(path).status_code == 404


@pytest.mark.parametrize(
    "headers", [{"Host": "elsewhere.test"}, {"Origin": "http://elsewhere.test"}]
)
def test_another_site_cannot_drive_it(client, headers):
    assert client.post("/api/v1/jobs", json=SMALL, headers=headers).status_code == 403
    assert client.get("/healthz").json() == {"status": "ok"}


def test_a_port_in_use(client):
    done = cli("serve", "--port", client.base_url.port)
    assert (done.returncode, "--port" in done.stderr) == (2, True)


def test_a_job_takes_forms_parameters_and_an_output_dtype(client):
    listed = client.get("/api/v1/functions").json()
    assert (listed["aliases"]["swiglu"], len(listed["bases"])) == ("silu_mul", 43)
    job = SMALL | {"subjects": ["numpy"], "functions": ["hardtanh_mul(0, 0.5)"], "out_dtype": "f16"}
    (result,) = finished(client, job)
    assert (result["function"], result["out_dtype"], result["misrounded"]) == (
        "hardtanh_mul(min_val=0, max_val=0.5)",
        "float16",
        0,
    )
    assert all(client.get(page).status_code == 200 for page in ("/", "/trends", "/leaderboard"))
