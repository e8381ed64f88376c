"""Forms, parameters, x3 and the output's dtype, through each interface."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

import ulpwatch
from tests.helpers import cli
from ulpwatch.reference import rounded

KERNEL = """
import numpy as np
from ulpwatch.reference import rounded

def wide(x, x2, x3):
    return rounded("swiglu_backward", x.dtype, x, x2, {x3}, out_dtype="f32")

def cast(x):
    return x.astype(np.float16)
"""


def test_the_listing():
    listed = json.loads(cli("functions", "--json").stdout)
    assert (len(listed["bases"]), len(listed["forms"])) == (43, 6)
    text = cli("functions").stdout
    assert all(word in text for word in ("negative_slope=0.01", "F_mul_backward", "swiglu"))


def test_a_list_of_functions_with_parameters_and_groups():
    names = "softplus(beta=2, threshold=20),activations_mul"
    done = cli("audit", "libm", "-f", names, "-d", "f32", "--range=1:1.00001", "--json")
    found = [result["function"] for result in json.loads(done.stdout)["results"]]
    assert (found[:2], len(found)) == (["softplus(beta=2, threshold=20)", "gelu_mul"], 22)


def test_explain_shows_three_inputs_an_output_dtype_and_a_kink():
    text = cli("explain", "swiglu_backward", "bf16", "1.5,3,-2", "--out-dtype=e4m3").stdout
    assert "silu_mul_backward(1.5, 3, -2) in bfloat16 to float8_e4m3fn" in text
    assert "(-0x1.8p+2)" in text
    text = cli("explain", "leaky_relu_grad(0.25)", "f32", "0", "--subject=torch").stdout
    assert all(words in text for words in ("(0, negative_slope=0.25)", "kink", "correctly rounded"))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_export_record_and_audit(tmp_path, suffix):
    case = ("-f", "swiglu_backward", "-d", "e4m3", "--out-dtype", "f16")
    assert "--out-dtype float16" in cli("export", *case, "-o", tmp_path / "in.npz").stdout
    columns = dict(np.load(tmp_path / "in.npz"))
    columns["y"] = rounded("swiglu_backward", "e4m3", **columns, out_dtype="f16")
    columns["y"][
        at := np.flatnonzero((columns["x"] == 1) & (columns["x2"] == 3) & (columns["x3"] == 1))[0]
    ] *= 2
    if suffix == "npz":
        np.savez(tmp_path / "out.npz", **columns)
    else:
        pd.DataFrame(columns).astype(float).to_csv(tmp_path / "out.csv", index=False)
    (result,) = json.loads(cli("audit", f"file:{tmp_path}/out.{suffix}", *case, "--json").stdout)[
        "results"
    ]
    assert (result["misrounded"], result["out_dtype"]) == (1, "float16")
    assert float.fromhex(result["worst"]["x3"]) == columns["x3"][at]


@pytest.mark.slow
def test_the_store_and_the_command_that_reproduces_a_finding():
    run = ulpwatch.audit("torch@cpu", "swiglu_backward", "bf16", out_dtype="e5m2", range="0.5:4")
    (result,) = ulpwatch.load_run(run.id).results
    assert result == run.results[0]
    assert (result.form, result.arguments) == ("F_mul_backward", ["x", "x2", "x3"])
    worst = pd.read_parquet(run.folder / "worst.parquet")
    assert (set(worst["out_dtype"]), worst["x3"].between(0.5, 4).all()) == ({"float8_e5m2"}, True)
    (finding,) = result.findings
    assert finding.kind == "double_rounding"
    assert "ULP, wrong" in cli(*shlex.split(finding.command)[1:]).stdout


def test_a_callable_with_another_output_dtype_is_told_to_declare_it():
    (result,) = ulpwatch.audit(lambda x: x.astype("f2"), "identity", "f32").results
    assert (result.status, "--out-dtype" in result.reason) == ("error", True)


@pytest.mark.slow
def test_the_gate_keeps_output_dtypes_apart_and_sees_x3(tmp_path):
    (tmp_path / "ulpwatch.toml").write_text(
        '[[case]]\nsubject = "python:k.py:wide"\nfunction = "swiglu_backward"\ndtype = "e4m3"\n'
        'out_dtype = "f32"\n'
        '[[case]]\nsubject = "numpy"\nfunction = "elu(2)"\ndtype = "f16"\n'
        '[[case]]\nsubject = "numpy"\nfunction = "identity"\ndtype = "f16"\n'
        '[[case]]\nsubject = "numpy"\nfunction = "identity"\ndtype = "f16"\nout_dtype = "e5m2"\n'
    )
    (tmp_path / "k.py").write_text(KERNEL.format(x3="x3"))
    assert cli("gate", "--update", cwd=tmp_path).returncode == 0
    assert cli("gate", cwd=tmp_path).returncode == 0
    (tmp_path / "k.py").write_text(KERNEL.format(x3="np.minimum(x3, x.dtype.type(256))"))
    done = cli("gate", "--json", cwd=tmp_path)
    worse, *others = json.loads(done.stdout)["cases"]
    assert (done.returncode, worse["status"], worse["out_dtype"]) == (1, "worse", "float32")
    assert [case["out_dtype"] for case in others if case["status"] == "same"] == [
        None,
        "float8_e5m2",
    ]
    assert any("--out-dtype=float32" in (change["command"] or "") for change in worse["changes"])
    assert cli("report", "latest", "-o", "r.html", cwd=tmp_path).returncode == 0
    assert "float16 to float8_e5m2" in (tmp_path / "r.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("allow", ["", 'allow = "missed_special"'])
def test_the_gate_fails_a_store_that_stops_saturating(tmp_path, allow):
    def gate(past, *options):
        (tmp_path / "k.py").write_text(
            "import ml_dtypes, numpy as np\ndef cast(x):\n"
            f"    return np.where(abs(x) > 464, {past}, x).astype(ml_dtypes.float8_e4m3fn)"
        )
        return cli("gate", *options, cwd=tmp_path).returncode

    (tmp_path / "ulpwatch.toml").write_text(
        '[[case]]\nsubject = "python:k.py:cast"\nfunction = "identity"\ndtype = "f16"\n'
        f'out_dtype = "e4m3"\n{allow}'
    )
    assert gate("np.sign(x) * 448", "--update") == 0
    assert [gate(past) for past in ("0", "448", "x")] == [1, 1, 0]
