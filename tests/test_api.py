import math
import threading

import numpy as np
import pytest
import torch

import ulpwatch
from tests.helpers import spelt


def test_the_summary_has_the_contracts_fields():
    summary = ulpwatch.audit("ulpwatch@cpu", "erf", "bf16").summary
    row = summary.iloc[0].to_dict()
    assert len(summary) == 1
    assert row.items() >= {
        ("subject", "ulpwatch@cpu"), ("function", "erf"), ("dtype", "bfloat16"),
        ("sweep", "standard"), ("device", "cpu"), ("fidelity", "exact"), ("status", "ok"),
        ("inputs", 65536), ("exhaustive", True), ("misrounded", 0),
    }  # fmt: skip
    assert 0 < row["mean_ulp"] < row["max_scaled_ulp"] <= row["max_ulp"] < 0.5
    assert row["max_abs"] == pytest.approx(2**-9, rel=0.01)
    assert (set(row["worst"]), row["faults"], row["findings"]) == ({"x", "y", "expected"}, {}, [])


def test_faults_without_a_figure_are_never_hidden():
    def overflowing(x):
        return np.where(x > 10, np.nan, ulpwatch.kernels.gelu(x))

    run = ulpwatch.audit([overflowing, lambda x: x * np.nan], "gelu", "float16")
    some, every = run.results
    assert (some.max_ulp <= 0.5, some.faults) == (True, {"nan": 0x7C00 - 0x4900})
    assert [float.fromhex(some.fault_ranges[0].low), some.fault_ranges[0].high] == [
        10.0078125,
        "inf",
    ]
    assert [(f.kind, f.severity) for f in some.findings] == [
        ("overflow", "error"),
        ("special_values", "warning"),
    ]
    assert some.findings[0].command == "ulpwatch explain gelu float16 10.008"
    assert (every.status, every.max_ulp, every.mean_ulp, every.worst) == ("ok", None, None, None)


def test_measure():
    table = ulpwatch.measure("gelu", "f32", [-10, 1, -math.inf], [0, 0.8413447, math.nan])
    assert list(table) == ["x", "y", "expected", "ulp_error"]
    assert spelt(table["expected"]) == spelt(np.float32([-7.61985298e-23, 0.8413448, -0.0]))
    errors = [7.619853024160526e-23 * 2**97, (table["y"][1] - 0.8413447460685429) * 2**24, math.nan]
    np.testing.assert_allclose(table["ulp_error"], errors, rtol=1e-7)


def test_measure_takes_tensors_and_a_second_input():
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], dtype=torch.bfloat16)
    table = ulpwatch.measure("add_gelu", x.dtype, x, x, x2=[20, 30])
    assert table[["x2", "expected"]].to_numpy().tolist() == [[20, 21], [30, 32], [20, 23], [30, 34]]


def test_rounded_keeps_the_shape():
    assert ulpwatch.reference.rounded("erf", "f16", np.zeros((2, 0, 3))).shape == (2, 0, 3)
    assert ulpwatch.reference.rounded("erf", "f16", 0.1)[()] == np.float16(0.11243)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ulpwatch.measure("erf", "f16", [1], np.array([0.1])), "not a float16 value"),
        (lambda: ulpwatch.measure("erf", "f16", [1, 2], [1]), "shape"),
        (lambda: ulpwatch.measure("erf", "f16", ["1"], [1]), "real numbers"),
        (lambda: ulpwatch.measure("erf", "f16", [1j], [1]), "real numbers"),
        (lambda: ulpwatch.measure("add_gelu", "f16", [1], [1]), "give x2"),
        (lambda: ulpwatch.audit("torch", "geul", "f16"), "Did you mean gelu"),
        (lambda: ulpwatch.audit("torch", "gelu", "f16", workers=0), "workers"),
        (lambda: ulpwatch.audit(3, "gelu", "f16"), "name or a callable"),
        (lambda: ulpwatch.audit(threading.Lock().acquire, "erf", "f16"), "cannot be sent"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(ulpwatch.UlpwatchError, match=message):
        call()
