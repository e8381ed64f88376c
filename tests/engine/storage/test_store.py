import json
import shutil

import numpy as np
import pandas as pd
import pytest

import ulpwatch
from tests.helpers import DATA
from ulpwatch.engine.model.tally import FAULTS
from ulpwatch.engine.storage.store import TABLES, Store
from ulpwatch.reference.errors import NotFoundError, StoreError


@pytest.fixture
def old(store):
    shutil.copytree(DATA / "store-1", store)
    (run_id,) = Store(store).ids()
    return store / "runs" / run_id


def test_a_run_reads_back_and_its_tables_add_up(store):
    run = ulpwatch.audit([lambda x: np.maximum(x, 0), "libm"], "gelu", "f16", labels={"a": "<b>"})
    assert ulpwatch.load_run(run.id).document == run.document
    summary, regions, bins, worst, faults = (
        pd.read_parquet(store / "runs" / run.id / f"{table}.parquet") for table in TABLES
    )
    result = run.results[0]
    assert list(summary["status"]) == ["ok", "unsupported"]
    for table in (regions, bins):
        assert (table["inputs"].sum(), table["misrounded"].sum()) == (65536, result.misrounded)
        assert table["max_ulp"].max() == abs(worst["ulp_error"][0]) == result.max_ulp
        assert {name: table[name].sum() for name in FAULTS if table[name].any()} == result.faults
    assert dict(faults.groupby("fault")["count"].sum()) == result.faults
    assert worst["x"][0] == float.fromhex(result.worst.x)
    assert list((store / "tmp").iterdir()) == []


def test_a_run_without_figures_has_empty_tables():
    run = ulpwatch.audit("libm", "gelu", "f16")
    assert [len(getattr(run, table)) for table in TABLES] == [1, 0, 0, 0, 0]
    assert {"subject", "region", "max_ulp"} <= set(run.regions)


def test_format_version_1_opens_whole(old):
    run = ulpwatch.load_run(old.name)
    assert run.document.labels == {"commit": "1a2b3c"}
    assert [(r.subject, r.function, r.status, r.fidelity) for r in run.results] == [
        ("torch", "erf", "ok", "native"),
        ("torch", "add_gelu", "ok", "native"),
        ("cuda", "erf", "ok", "modelled"),
        ("cuda", "add_gelu", "unsupported", None),
    ]
    assert run.results[1].worst.x2 is not None
    assert (
        run.results[1].faults["false_zero"]
        == run.faults.query("fault == 'false_zero'")["count"].sum()
    )
    assert run.results[2].approximations[0].instruction == "ex2.approx.ftz.f32"
    assert (run.results[2].flags, run.results[2].versions["nvrtc"]) == (["--fmad=true"], "13.0")
    stored = pd.read_parquet(old / "summary.parquet")
    assert set(stored) <= set(run.summary)
    assert run.results[0].histogram == list(stored["histogram"][0]) != []
    assert run.regions["inputs"].sum() == run.bins["inputs"].sum() == run.summary["inputs"].sum()
    assert abs(run.worst["ulp_error"]).max() == run.summary["max_ulp"].max()


def test_a_newer_format_is_refused(old):
    manifest = json.loads((old / "manifest.json").read_text())
    (old / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(StoreError, match="newer ulpwatch"):
        ulpwatch.load_run(old.name)


@pytest.mark.parametrize("file", ["manifest.json", "summary.parquet"])
def test_a_damaged_run_harms_no_other(old, store, file):
    damaged = shutil.copytree(old, old.with_name("20200101-000000-00000000"))
    (damaged / file).write_bytes((damaged / file).read_bytes()[:100])
    with pytest.raises(StoreError, match=f"{damaged.name} is damaged"):
        ulpwatch.load_run(damaged.name)
    assert Store(store).heads(10)[0][0].id == old.name


@pytest.mark.parametrize("run_id", ["nothing", "..", "../runs"])
def test_only_run_ids_are_opened(old, run_id):
    with pytest.raises(NotFoundError):
        ulpwatch.load_run(run_id)


def test_a_store_that_cannot_be_written_fails_before_the_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="Cannot write to the store"):
        ulpwatch.audit("libm", "erf", "f32", "exhaustive", store=tmp_path / "file")


def test_format_version_2_opens_whole(store):
    shutil.copytree(DATA / "store-2", store)
    run = ulpwatch.load_run("latest")
    (result,) = run.results
    assert (result.inferred["grid"], result.held_constant) == ("n/256", ["parameter 4 at 1"])
    assert (result.tolerance.basis, result.findings[0].kind) == ("every input", "out_of_bounds")
    assert set(pd.read_parquet(run.folder / "summary.parquet")) <= set(type(result).model_fields)
    assert run.regions["inputs"].sum() == run.bins["inputs"].sum() == result.inputs
