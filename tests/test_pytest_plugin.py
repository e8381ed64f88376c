"""`assert_accurate`, and the plugin in a real pytest."""

import subprocess
import sys

import numpy as np
import pytest

from tests.engine.gate.test_gate import CASE, WORSE, Repository
from ulpwatch import UlpwatchError
from ulpwatch.reference import rounded
from ulpwatch.testing import assert_accurate


def test_assert_accurate(store):
    def silu(x):
        return x / (1 + np.exp(-x))

    (result,) = assert_accurate(silu, "silu", "float32", max_ulp=5, range=(-80, 80))
    assert 0.5 < result.max_ulp <= 5
    with pytest.raises(AssertionError) as failure:
        assert_accurate(silu, "silu", np.float32, max_ulp=5)
    for part in ("max ULP budget is 5", "nan budget", "Worst inputs:\n  silu(-", "Findings:"):
        assert part in str(failure.value)
    assert not store.exists()


def test_what_cannot_be_judged_does_not_pass():
    with pytest.raises(AssertionError, match="unsupported"):
        assert_accurate("libm", "erf", "float16", max_ulp=1)
    with pytest.raises(UlpwatchError, match="max_ulp"):
        assert_accurate("libm", "erf", "float32", max_ulp=float("nan"))


def pytest_in(folder, *options):
    command = [sys.executable, "-m", "pytest", "-p", "no:schemathesis", "-q", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_a_suite_runs_as_test_items(tmp_path):
    repository = Repository(tmp_path).write(cases=CASE.replace('"f16"', '["f16", "f8_e5m2"]'))
    repository.update()
    (tmp_path / "k.py").write_text(
        (tmp_path / "k.py").read_text().replace("return y", f"return {WORSE}")
    )
    done = pytest_in(tmp_path, "--ulpwatch")
    assert "1 failed, 1 passed" in done.stdout
    assert "worse: max ULP" in done.stdout


def test_the_plugin_loads_nothing_for_those_who_do_not_use_it(tmp_path):
    Repository(tmp_path).write()
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    ours = {name for name in sys.modules if name.startswith('ulpwatch')}\n"
        "    assert ours == {'ulpwatch', 'ulpwatch.pytest_plugin'}\n"
        "    assert not {'numba', 'pandas', 'pydantic', 'torch'} & set(sys.modules)\n"
    )
    assert pytest_in(tmp_path).stdout.splitlines()[-1].startswith("1 passed")


def test_a_wrong_tail_loop_and_a_lost_zero_do_not_pass():
    def tail(x):
        y = rounded("tanh", x.dtype, x)
        y.ravel()[x.size // 8 * 8 :] *= x.dtype.type(0.99)
        return y

    with pytest.raises(AssertionError, match="seen outside the sweep"):
        assert_accurate(tail, "tanh", "float16", max_ulp=1)
    assert_accurate(tail, "tanh", "float16", max_ulp=1, allow=["layout_dependent"])
    with pytest.raises(AssertionError, match="zero_sign"):
        assert_accurate(lambda x: rounded("tanh", x.dtype, x) + x.dtype.type(0), "tanh", "float16")


def test_a_lone_input_in_a_small_range_does_not_pass():
    def holed(x):
        return rounded("tanh", x.dtype, x) * (x != np.float32(0.6123457))

    with pytest.raises(AssertionError, match=r"at 0\.6123457"):
        assert_accurate(holed, "tanh", "float32", max_ulp=1, range=(0.5, 0.7))
