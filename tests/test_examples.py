"""The example suite through the real command, and what docs/examples.md says that it finds."""

import hashlib
import math
import re
import subprocess

import pytest

from tests.helpers import ROOT, audited, cli, strict_json
from ulpwatch.engine.gate import suite
from ulpwatch.reference import formats, functions
from ulpwatch.reference.errors import UsageError


@pytest.mark.slow
def test_what_the_examples_show(vulkan):
    done = cli("audit", "--suite", "examples/ulpwatch.toml", "--device", "cpu", "--json", cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "")
    results = strict_json(done.stdout)["results"]
    assert [result["status"] for result in results] == ["ok"] * 16

    def found(subject, function):
        return [r for r in results if subject in r["subject"] and r["function"] == function]

    extra_density = (math.sqrt(2) - 1) * math.exp(-0.5) / math.sqrt(2 * math.pi)  # at x = 1
    for result in found("backward", "gelu_grad"):
        assert result["max_abs"] == pytest.approx(extra_density, abs=2e-3)
    (meant,), (right, actual) = found("add_gelu_new", "add_gelu_tanh"), found("hip:", "add_gelu")
    assert meant["max_abs"] == pytest.approx(4.73e-4, rel=0.01)
    assert actual["max_abs"] == right["max_abs"] < 1e-6
    for result in (*found("llvm:", "gelu"), *found("wgsl:", "gelu")):
        assert result["max_abs"] < 1e-6 < 1e7 < result["max_ulp"]
        assert result["faults"]["false_zero"] > 40_000
    assert [result["fidelity"] for result in found("llvm:", "gelu")] == ["native", "exact"]
    assert all(result["max_ulp"] < 0.51 for result in found("torch", "erfinv"))

    def kinds(result):
        return {finding["kind"]: finding for finding in result["findings"]}

    for result in found("backward", "gelu_grad"):
        assert (
            "beyond ndtr has a wrong factor of 1.41" in kinds(result)["wrong_function"]["message"]
        )
    assert kinds(meant)["wrong_function"]["matches"] == "add_gelu"
    assert kinds(meant)["wrong_function"]["own_error"] < 1e-6
    for result in results:
        forward = result["function"] not in ("gelu_grad", "erfinv")
        assert ("cancellation" in kinds(result)) == forward
        assert ("wrong_function" in kinds(result)) == (
            result is meant or "backward" in result["subject"]
        )
        assert not {"step", "low_precision", "layout_dependent"} & set(kinds(result))

    backward = found("backward", "gelu_grad")[1]
    source = (ROOT / "examples" / "dfdx_gelu.cu").read_bytes()
    assert backward["source_sha256"] == hashlib.sha256(source).hexdigest()
    assert "nvcc" in backward["versions"]
    command = kinds(backward)["special_values"]["message"].partition("Reproduce: ")[2]
    python = command.replace("&& ulpwatch", f"&& {done.args[0]} -m ulpwatch")
    again = subprocess.run(python, shell=True, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "nan  wrong" in again.stdout


def test_one_bad_subject_costs_only_its_cases(tmp_path):
    (tmp_path / "a.c").write_text(
        "#include <math.h>\nfloat good(float x) { return K * erff(x); }\n"
        "void wild(const float* x, float* y) { *(volatile float*)8 = *x; }"
    )
    (tmp_path / "a.cu").write_text("oops")
    (tmp_path / "a.ptx").write_text("oops")
    (tmp_path / "a.py").write_text("import triton\n@triton.jit\ndef f(x):\n    return x * K")
    subjects = ["c:a.c:wild", "cuda:a.cu:f", "ptx:a.ptx:f", "triton:a.py:f", "c:a.c:good"]
    done = cli(
        "audit",
        *subjects,
        "-f",
        "erf",
        "-d",
        "f32",
        "--range",
        "1:1.001",
        "-D",
        "K=1",
        "--json",
        cwd=tmp_path,
    )
    *bad, good = strict_json(done.stdout)["results"]
    assert (done.returncode, [result["status"] for result in bad]) == (2, ["error"] * 4)
    assert (good["flags"], good["max_ulp"] < 1) == (["-DK=1"], True)
    assert "SIGSEGV" in bad[0]["reason"]


CASE = '[[case]]\nsubject = "torch"\nfunction = "erf"\ndtype = "f16"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"must hold \[\[case\]\]"),
        ("[[cases]]", "Unknown key 'cases'. Did you mean case"),
        ("[[case]\n", "line 1"),
        (CASE + CASE + "flag = 1", "case 2: Unknown key 'flag'. Did you mean flags"),
        (CASE.replace("erf", "erff"), "case 1: Unknown function 'erff'. Did you mean erf"),
        (CASE.replace('dtype = "f16"', ""), "case 1: dtype: Field required"),
    ],
)
def test_a_mistake_in_a_suite_has_its_place(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        suite.load(tmp_path / "a.toml")


def direct(library, function, dtype, x):
    """The library's own value, with nothing of ours in between."""
    import jax
    import torch

    base = function.removesuffix("_grad")
    if library == "jax":
        forward = getattr(jax.nn, {"gelu_tanh": "gelu", "hardswish": "hard_swish"}.get(base, base))
        operator = jax.vmap(jax.grad(forward)) if base != function else forward
        return float(jax.jit(operator)(jax.numpy.full(4096, x, dtype))[0])
    given = torch.full((4096,), x, dtype=getattr(torch, dtype), requires_grad=True)
    options = {"approximate": "tanh"} if base == "gelu_tanh" else {}
    y = getattr(torch.nn.functional, base.removesuffix("_tanh") or base)(given, **options)
    return (torch.autograd.grad(y.sum(), given)[0] if base != function else y)[0].item()


@pytest.mark.slow
def test_the_table_of_findings_in_torch_and_jax():
    text = (ROOT / "docs" / "examples.md").read_text()
    rows = re.findall(
        r"(?m)^\| `(\w+)` \| `(\w+)`, (\w+) \| (.*?) \| (.*?) \| (.*?) \| (.*?) \|$", text
    )
    assert len(rows) == 8
    for kind, function, dtype, libraries, *figures in rows:
        x, gives, true = map(float, figures)
        value = functions.lookup(function).exact(formats.lookup("f64"), [x]).rounded
        assert value == pytest.approx(true, rel=1e-3)
        for library in libraries.lower().split(", "):
            assert direct(library, function, dtype, x) == pytest.approx(
                gives, rel=1e-3, nan_ok=True
            )
            found = {
                each.kind: each for each in audited(library, function, dtype, advise=False).findings
            }
            assert any(each.ends[0] <= x <= each.ends[1] for each in found[kind].ranges)
