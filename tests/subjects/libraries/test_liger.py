"""Liger's kernels, unedited, from its PyPI package."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.helpers import audited, cli
from ulpwatch.engine.model.parts import PROBED

pytestmark = pytest.mark.slow
GEGLU = "torch:liger_kernel.ops.geglu:LigerGELUMulFunction"
SWIGLU = "torch:liger_kernel.ops.swiglu:LigerSiLUMulFunction"
FUSED = "torch:liger_kernel.ops.swiglu:LigerFusedGateUpSiLUMulFunction"
WITH_ONES = """
import torch
from liger_kernel.ops.geglu import LigerGELUMulFunction

def f(x):
    return LigerGELUMulFunction.apply(x, torch.ones_like(x))
"""


@pytest.mark.parametrize(
    ("dtype", "range_", "inputs", "misrounded", "max_ulp"),
    [  # recorded on an H100, with Triton 3.6
        ("float32", "-4:-2", 8_388_609, 8_286_034, 8191.0372),
        ("float16", "-4:-0.125", 5121, 70, 1.2746),
        ("bfloat16", "-4:-0.125", 641, 1, 0.5006),
    ],
)
def test_it_gives_the_counts_of_an_h100(tmp_path, dtype, range_, inputs, misrounded, max_ulp):
    (tmp_path / "a.py").write_text(WITH_ONES)
    options = {"sweep": "exhaustive", "probe": False, "diagnose": False, "advise": False}
    result = audited(f"torch:{tmp_path}/a.py:f", "gelu_tanh", dtype, range=range_, **options)
    assert (result.fidelity, result.inputs, result.misrounded) == ("exact", inputs, misrounded)
    assert result.max_ulp == pytest.approx(max_ulp, abs=1e-4)


@pytest.mark.parametrize(
    ("subject", "function", "dtype", "signature"),
    [
        (GEGLU, "geglu_tanh_backward", "bf16", None),
        (SWIGLU, "swiglu", "f16", None),
        (FUSED, "swiglu_backward", "f32", "x|x2"),
    ],
)
def test_the_probes_find_nothing(subject, function, dtype, signature):
    declared = {"signature": signature}
    result = audited(subject, function, dtype, range="0.5:2", declared=declared, diagnose=False)
    assert (result.fidelity, result.max_ulp < 8) == ("exact", True)
    assert not {finding.kind for finding in result.findings} & {*PROBED}
    assert {probe.verdict for probe in result.probes} == {"same", "skipped"}
    assert "liger_kernel" in {name.replace("-", "_") for name in result.versions}


def test_the_gate_fails_a_planted_fault_and_passes_a_comment(tmp_path):
    shutil.copytree(Path(find_spec("liger_kernel").origin).parent, tmp_path / "liger_kernel")
    case = f'subject = "{GEGLU}"\nfunction = "geglu_tanh_backward"\ndtype = "bf16"'
    (tmp_path / "ulpwatch.toml").write_text(f'device = "cpu"\n[[case]]\n{case}')
    assert cli("gate", "--update", cwd=tmp_path).returncode == 0
    text = (source := tmp_path / "liger_kernel" / "ops" / "geglu.py").read_text()
    for old, new, status in [("# locate", "# Locate", 0), ("3 * 0.044715 *", "2 * 0.044715 *", 1)]:
        assert old in text
        source.write_text(text.replace(old, new))
        assert cli("gate", cwd=tmp_path).returncode == status
