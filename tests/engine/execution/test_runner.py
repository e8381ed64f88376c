"""Subjects that misbehave, each in a real worker process."""

import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest

import ulpwatch

SUBJECTS = """
import ctypes, os, signal, sys
import numpy as np

def raises(x): raise ZeroDivisionError("no luck")
def exits(x): sys.exit(0)
def dies(x): os._exit(3)
def crashes(x): ctypes.string_at(0)
def hangs(x): ctypes.PyDLL(None).sleep(1000)  # holds the interpreter's lock
def stops(x): os.kill(os.getpid(), signal.SIGSTOP)
def short(x): return x[:-1]
def column(x): return x[:, None]
def widens(x): return x.astype(np.float64)
def listed(x): return x.tolist()
def misuses(x): import ulpwatch; ulpwatch.kernels.gelu(x.astype(int))
def vandal(x): np.flatnonzero = None; return x
def sound(x): return np.tanh(x)
number = 3
"""
CAUSES = {
    "raises": "ZeroDivisionError: no luck (subjects.py, line 5)",
    "exits": "SystemExit",
    "dies": "crashed: EXIT(3)",
    "crashes": "crashed: SIGSEGV",
    "hangs": "timeout of 1 s",
    "stops": "timeout of 1 s",
    "short": "shape (255,) for inputs of shape (256,)",
    "column": "shape (256, 1)",
    "widens": "dtype float64 for float32",
    "listed": "returned a list",
    "misuses": "UsageError: x has dtype int64",
    "vandal": "could not be judged",
    "suond": "Did you mean sound?",
    "number": "cannot be called",
}


@pytest.mark.slow
def test_a_failing_subject_costs_only_its_case(tmp_path, store):
    (tmp_path / "subjects.py").write_text(SUBJECTS)
    subjects = [f"python:{tmp_path}/subjects.py:{name}" for name in (*CAUSES, "sound")]
    run = ulpwatch.audit(subjects, "tanh", "f32", range=(1, 1 + 255 * 2**-23), timeout=1)
    *failed, sound = run.results
    for result, cause in zip(failed, CAUSES.values(), strict=True):
        assert (result.status, result.max_ulp, result.misrounded) == ("error", None, None)
        assert cause in result.reason
    assert (sound.status, sound.inputs, sound.exhaustive) == ("ok", 256, True)
    stored = pd.read_parquet(store / "runs" / run.id / "summary.parquet")
    assert list(stored["status"]) == ["error"] * len(CAUSES) + ["ok"]


def test_a_failure_late_in_a_sweep_leaves_no_figures():
    def late(x):
        assert x.dtype == np.float16 or not (x > 1e30).any()
        return np.tanh(x)

    run = ulpwatch.audit(late, "tanh", ["float32", "float16"])
    assert [result.status for result in run.results] == ["error", "ok"]
    assert run.results[0].max_ulp is None
    assert set(run.regions["dtype"]) == set(run.worst["dtype"]) == {"float16"}


def test_results_do_not_depend_on_the_workers():
    def by_length(x):  # other bits for another cut of the sweep
        return np.tanh(x) * np.float32(1 + len(x) % 7 * 2**-23)

    one, three = (
        ulpwatch.audit(by_length, "tanh", "f32", "exhaustive", range="0.3:700", workers=workers)
        for workers in (1, 3)
    )
    assert one.results == three.results
    pd.testing.assert_frame_equal(one.bins, three.bins, check_exact=True)


@pytest.mark.slow
def test_a_subject_cannot_disturb_the_judge():
    """Each gives the outputs of `plain`, so each must get its figures."""

    def plain(x):
        return (x.view(np.int32) & np.int32(-4)).view(np.float32)

    def in_place(x):
        x.view(np.int32)[:] &= np.int32(-4)
        return x

    def flushing(x):
        import torch

        assert torch.set_flush_denormal(True)
        return plain(x)

    for sweep, interval in (("standard", None), ("exhaustive", "-1e-39:1e-39")):
        run = ulpwatch.audit([plain, in_place, flushing], "tanh", "f32", sweep, range=interval)
        first, *others = (
            r.model_dump(exclude={"subject", "probes", "findings"}) for r in run.results
        )
        assert first["faults"]["flushed"] == 6
        assert others == [first, first]


def test_a_script_needs_no_main_guard(tmp_path):
    script = """
        import numpy as np, ulpwatch
        print("started")
        gain = 1
        run = ulpwatch.audit(lambda x: print("noise") or np.tanh(x) * gain, "tanh", "float16")
        print(run.summary["status"][0], run.summary["inputs"][0])
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["started", "ok 65536"], done.stderr


@pytest.mark.parametrize("subject", ["ulpwatch@cuda:99", "torch@cuda:99", "libm@cuda"])
def test_a_missing_device_is_an_error(subject):
    (result,) = ulpwatch.audit(subject, "erf", "float32", range="1:1").results
    assert result.status == "error"
    assert "was asked for" in result.reason
