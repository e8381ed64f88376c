"""`ulpwatch subjects FILE` and `ulpwatch init FILE`, and the gate on what they find."""

import json
import shlex
import tomllib

import numpy as np
import pytest

from tests.helpers import cli
from ulpwatch.engine.discovery.identification import identify
from ulpwatch.reference import rounded
from ulpwatch.reference.formats import FORMATS, widen

SOURCE = """
#include <cuda_bf16.h>
#include "gate.h"
template <class T> __global__ void gated(T* out, const T* in, int d, float shift) {
  for (int i = threadIdx.x; i < d; i += blockDim.x) {
    const T* row = in + blockIdx.x * 2 * d;  // the value comes first
    out[blockIdx.x * d + i] = gate(row[d + i]) * (float(row[i]) + shift);
  }
}
template __global__ void gated(__nv_bfloat16*, const __nv_bfloat16*, int, float);
template __global__ void gated(float*, const float*, int, float);
__global__ void wave(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= -3; }
__device__ float soft(float x) { return x / (1 + fabsf(x)); }
"""
HEADER = "__device__ inline float gate(float x) { return x / (1 + expf(-x)); }\n"


@pytest.fixture
def project(tmp_path):
    for name, text in {"src/act.cu": SOURCE, "include/gate.h": HEADER}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("gelu", "bfloat16"),
        ("gelu_tanh", "bfloat16"),
        ("relu6", "float16"),
        ("exp", "float32"),
        ("log", "float32"),
        ("silu_grad", "float16"),
        ("add_gelu", "float32"),
        ("silu_mul_backward", "bfloat16"),
    ],
)
def test_a_function_is_known_by_its_outputs(name, dtype):
    fmt, count = FORMATS[dtype], 3 if "mul" in name else 2 if "add" in name else 1
    found = identify(lambda x: widen(rounded(name, dtype, *fmt.narrow(x[::-1]))), count, fmt, fmt)
    assert (found.function.name, found.order[0]) == (name, 2 if count == 3 else 0)


@pytest.mark.parametrize(
    "formula", [np.sin, np.zeros_like, np.ones_like, lambda x: x * np.nan, lambda x: 2 * np.tanh(x)]
)
def test_no_function_is_named_for_other_outputs(formula):
    assert identify(lambda x: formula(x[0]), 1, FORMATS["float32"], FORMATS["float32"]) is None


@pytest.mark.slow
def test_each_listed_command_runs(project):
    lines = cli("subjects", "src/act.cu", "-I", "include", cwd=project).stdout.splitlines()
    gated, soft = (shlex.split(line) for line in lines if not line.startswith("#"))
    assert (gated[3:9], soft[4]) == (
        ["-f", "silu_mul", "-d", "float32,bfloat16", "--signature", "y,x2|x,cols,0"],
        "softsign",
    )
    assert lines[-1] == "#   wave: Its outputs are those of no built-in function."
    for words in (gated, soft):
        run = json.loads(cli(*words[1:], "--range", "1:2", "--json", cwd=project).stdout)
        assert max(result["max_ulp"] for result in run["results"]) < 4


@pytest.mark.slow
def test_from_a_file_to_a_gate_that_sees_one_line(project):
    suite = project / "ci" / "ulpwatch.toml"
    assert cli("init", "src/act.cu", "-I", "include", "--suite", suite, cwd=project).returncode == 0
    (case,) = tomllib.loads(suite.read_text())["case"]
    assert (case["subject"], case["flags"]) == ("cuda:../src/act.cu:gated<*>", ["-I../include"])
    suite.write_text(suite.read_text().replace('"float32", ', ""))

    def gate(*arguments):
        return cli("gate", *arguments, cwd=suite.parent).returncode

    assert gate("--update") == 0
    for file, old, new, status in (
        ("src/act.cu", "// the value", "// Note:\n// the value", 0),
        ("src/act.cu", "out[blockIdx.x * d + i]", "out[i]", 1),
        ("include/gate.h", "expf(-x)", "expf(-x * 1.01f)", 1),
    ):
        before = (project / file).read_text()
        (project / file).write_text(before.replace(old, new))
        assert gate() == status, new
        (project / file).write_text(before)


@pytest.mark.slow
def test_the_options_of_a_build_pass_over_a_file_in_another_language(project):
    (project / "a.py").write_text("from numpy import tanh\ndef f(x): return tanh(x)")
    (project / "a.c").write_text(
        "float one; void fill(void) { one = ONE; } float f(float x) { return x < 0 ? 0 : one * x; }"
    )
    done = cli("init", "a.c", "a.py", "-DONE=1", "--setup", "fill", cwd=project)
    assert done.returncode == 0, done.stderr
    in_c, in_python = tomllib.loads((project / "ulpwatch.toml").read_text())["case"]
    assert (in_c["function"], in_c["flags"], in_c["setup"]) == (["relu"], ["-DONE=1"], "fill")
    assert {*in_python} == {"subject", "function", "dtype"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "functions"),
    [
        ("a.c", "#include <math.h>\nfloat f(float x) { return erff(x); }", ["erf"]),
        (
            "a.py",
            ("import torch\ndef f(v, g): return torch.relu(g) * v\ndef main(): exit(3)"),
            ["relu_mul", "relu_mul_backward"],
        ),
        (
            "a.ll",
            (
                "declare float @expf(float)\ndefine float @f(float %x) "
                "{ %y = call float @expf(float %x) ret float %y }"
            ),
            ["exp"],
        ),
        ("a.wgsl", "fn f(x: f32) -> f32 { return tanh(x); }", ["tanh"]),
    ],
)
def test_other_languages(tmp_path, name, text, functions):
    (tmp_path / name).write_text(text)
    ((found,),) = (
        each["found"] for each in json.loads(cli("subjects", name, "--json", cwd=tmp_path).stdout)
    )
    assert (found["functions"], found["dtypes"][0]) == (functions, "float32")


@pytest.mark.parametrize(
    ("name", "message"),
    [("none.cu", "Cannot read"), ("a.txt", "no source file"), ("a.c", "No kernel was found")],
)
def test_no_suite_is_written_for_nothing(tmp_path, name, message):
    for each in ("a.txt", "a.c"):
        (tmp_path / each).write_text("int one(void) { return 1; }")
    done = cli("init", name, cwd=tmp_path)
    assert (done.returncode, message in done.stderr, [*tmp_path.glob("*.toml")]) == (2, True, [])


def test_progress_shows_in_a_log(capsys, monkeypatch):
    from ulpwatch import terminal

    monkeypatch.setattr(terminal, "_PROGRESS_SECONDS", 0)
    with terminal.progress_bar() as progress:
        progress(0.25, "torch gelu float32")
    assert capsys.readouterr().err == " 25% after 0 s: torch gelu float32\n"
