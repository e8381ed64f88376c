"""A seeded part of the generated mutation run. `make mutants` runs all of it."""

import subprocess
import sys

import pytest

from tests.helpers import ROOT


@pytest.mark.slow
def test_the_gate_agrees_with_brute_force():
    command = [sys.executable, ROOT / "benchmarks/mutants.py", "--sample=3", "--seed=0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "worse, and gated as worse" in done.stdout
    assert "equivalent, and gated as same" in done.stdout
