"""Real libraries, against figures published or measured elsewhere."""

import platform

import pytest
import torch

import ulpwatch
from ulpwatch.reference.errors import UsageError
from ulpwatch.subjects import registry


@pytest.mark.slow
def test_glibc_erff_on_every_input():
    (result,) = ulpwatch.audit("libm", "erf", "float32", "exhaustive", workers=2).results
    assert (result.inputs, result.exhaustive) == (2**32, True)
    version = tuple(int(part) for part in platform.libc_ver()[1].split(".") if part)
    if platform.machine() == "x86_64" and (2, 36) <= version < (2, 41):
        assert (round(result.max_ulp, 6), result.misrounded) == (0.967919, 126_805_016)
        assert float.fromhex(result.worst.x) == float.fromhex("0x1.ac6212p-1")
    else:
        assert 0.4999 < result.max_ulp < 2


@pytest.mark.parametrize(
    ("name", "x", "y", "error"),
    [
        ("erf", "0x1.c332bde7ca515p-5", "0x1.fc9bba14955e6p-5", 1.422945),
        ("erfc", "0x1.3ff2d63705b29p+0", "0x1.3bfee6d62f95cp-4", 5.181707),
    ],
)
def test_published_float64_worst_cases_of_glibc_2_36(name, x, y, error):
    found = ulpwatch.measure(name, "float64", [float.fromhex(x)], [float.fromhex(y)])
    assert abs(found["ulp_error"][0]) == pytest.approx(error, abs=2e-6)


def test_torch_erf_depends_on_the_instruction_set(monkeypatch):
    capability = "avx2" if torch.cpu._is_avx2_supported() else "default"
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", capability)
    brain, half = ulpwatch.audit("torch@cpu", "erf", ["bfloat16", "float16"]).results
    assert capability.upper() in brain.device_name
    if capability == "avx2":
        assert (round(brain.max_ulp), round(half.max_ulp, 2)) == (255, 4.93)
        (zeros,) = (fault for fault in brain.fault_ranges if fault.fault == "false_zero")
        assert float.fromhex(zeros.high) == pytest.approx(1.8e-7, rel=0.01)
    else:
        assert brain.max_ulp < 0.51


def test_torch_has_float64_and_no_fp8_arithmetic():
    run = ulpwatch.audit(
        "torch@cpu",
        ["gelu", "erfinv", "gelu_grad", "add_gelu", "swiglu"],
        ["float64", "e5m2"],
        range="0.25:0.75",
    )
    for wide, narrow in zip(run.results[::2], run.results[1::2], strict=True):
        assert wide.max_ulp < 8, wide.function
        assert narrow.status == "unsupported", narrow.reason
        assert "float8_e5m2" in narrow.reason


@pytest.mark.slow
def test_torch_callables(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "from torch.nn import GELU\n"
        "def slope(x): return torch.ops.aten.gelu_backward(torch.ones_like(x), x)\n"
        "def wide(x): return x.double()\n"
    )
    subjects = [f"torch:{tmp_path}/mine.py:{name}@cpu" for name in ("GELU", "slope", "wide")]
    forward, direct, wide = ulpwatch.audit(subjects, "gelu_grad", "bf16", range="0.1:8").results
    assert forward.max_ulp == direct.max_ulp < 1
    assert ("autograd" in forward.notes[0], direct.notes) == (True, [])
    assert (wide.status, "float64" in wide.reason) == ("error", True)


def test_torch_objects_are_given_tensors():
    run = ulpwatch.audit([torch.tanh, torch.nn.Tanh()], "tanh", "f32", range="1:2", device="cpu")
    assert [(r.subject, r.max_ulp < 2) for r in run.results] == [
        ("torch:tanh", True),
        ("torch:Tanh", True),
    ]


def test_nvidias_library_is_exact():
    run = ulpwatch.audit("cuda@cpu", ["erf", "tanh"], ["float32", "float64"], range="0.25:2")
    for result in run.results:
        assert (result.fidelity, result.approximations) == ("exact", [])
        assert 0.9 < result.max_ulp < 2  # NVIDIA documents 2 ULP for each


@pytest.mark.slow
def test_nvidias_tanhf_misrounds_as_often_as_on_a_v100():
    (result,) = ulpwatch.audit("cuda@cpu", "tanh", "float32", sweep="exhaustive", workers=2).results
    assert (result.misrounded, result.fidelity) == (39_501_004, "exact")


@pytest.mark.parametrize(
    ("typed", "parts"),
    [
        ("Torch@CUDA", ("torch", "", "", "cuda:0")),
        ("python:pkg.mod:Class.method", ("python:", "pkg.mod", "Class.method", None)),
        ("torch:/a@b/c:d.py:f@cuda:1", ("torch:", "/a@b/c:d.py", "f", "cuda:1")),
    ],
)
def test_spellings(typed, parts):
    spec = registry.parse(typed)
    assert (spec.typed, (spec.kind, spec.source, spec.name, spec.device)) == (typed, parts)


@pytest.mark.parametrize(
    ("typed", "message"),
    [("troch", "mean torch"), ("python:f.py", "incomplete"), ("torch@gpu", "Unknown device")],
)
def test_misspellings(typed, message):
    with pytest.raises(UsageError, match=message):
        registry.parse(typed)
