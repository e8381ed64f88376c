"""An edit makes anew all that it can change, and nothing else."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT

KEYS = """
from ulpwatch.engine.judging import judge
from ulpwatch.reference import cache, functions, tables

for name in ("gelu", "gelu_grad", "gelu_tanh", "gelu_tanh_grad", "gelu_sigmoid", "erfinv", "exp"):
    key = functions.lookup(name).definition.key
    print(f"{name}-{key}{cache.module_digest(tables.__name__)}")
print(f"judge-{cache.module_digest(judge.__name__)}")
"""
TABLES = {"gelu", "gelu_grad", "gelu_tanh", "gelu_tanh_grad", "gelu_sigmoid", "erfinv", "exp"}


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("reference/functions/activations.py", '"1.702"', '"1.703"', {"gelu_sigmoid"}),
        (
            "reference/functions/activations.py",
            "44715 * x**3",
            "44716 * x**3",
            {"gelu_tanh", "gelu_tanh_grad"},
        ),
        ("reference/functions/activations.py", "\nBASES", "\n# A comment.\nBASES", set()),
        ("reference/functions/error_function.py", "bits + 20", "bits + 21", {"erfinv"}),
        (
            "reference/functions/error_function.py",
            "> mp.eps",
            ">= mp.eps",
            {"erfinv", "gelu", "gelu_grad"},
        ),
        ("reference/tables/pieces.py", "TERMS = 22", "TERMS = 23", TABLES | {"judge"}),
        ("reference/oracle/point.py", "0.499", "0.498", {"judge"}),
        ("engine/model/tally.py", "256.0", "255.0", {"judge"}),
    ],
)
def test_what_an_edit_invalidates(tmp_path, file, old, new, changed):
    copy = shutil.copytree(ROOT / "ulpwatch", tmp_path / "ulpwatch")
    for folder in ("engine", "subjects", "kernels", "reference"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))

    def keys():
        variables = os.environ | {"ULPWATCH_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", KEYS]
        return set(subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).split())

    before, text = keys(), (copy / file).read_text()
    assert text.count(old) == 1
    (copy / file).write_text(text.replace(old, new))
    assert {key.partition("-")[0] for key in keys() - before} == changed
