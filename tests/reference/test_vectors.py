"""Both oracles against values computed without mpmath."""

import hashlib
import json

import numpy as np
import pytest

import ulpwatch
from tests.helpers import DATA, every_value, spelt, vectors
from ulpwatch.reference import formats, forms, functions, rounded


@pytest.mark.parametrize("file", ["points.csv", "pairs.csv", "hard-float32.csv"])
def test_rounded_values(file):
    for (name, dtype), columns in vectors(file).items():
        inputs = [columns[key].tolist() for key in ("x", "x2") if key in columns]
        function, fmt = functions.lookup(name), formats.lookup(dtype)
        slow = [function.exact(fmt, point).rounded for point in zip(*inputs, strict=True)]
        fast = rounded(name, dtype, *inputs)
        assert fast.dtype == fmt.dtype
        assert spelt(fast) == spelt(slow) == spelt(columns["expected"]), (name, dtype)


@pytest.mark.parametrize("form", forms.FORMS)
def test_every_form(form):
    """The file writes an exact zero without a sign."""
    found = [
        (functions.lookup(k[0]), formats.lookup(k[1]), c) for k, c in vectors("forms.csv").items()
    ]
    found = [each for each in found if each[0].form.name == form]
    assert len(found) >= 4 * 21
    for function, fmt, columns in found:
        inputs = [columns[name].tolist() for name in function.arguments]
        slow = np.array([function.exact(fmt, point).rounded for point in zip(*inputs, strict=True)])
        fast = formats.widen(rounded(function.name, fmt.name, *inputs))
        assert spelt(fast + 0) == spelt(slow + 0) == spelt(columns["expected"] + 0), function.name


def test_errors():
    for (name, dtype), columns in vectors("points.csv").items():
        found = ulpwatch.measure(name, dtype, columns["x"], columns["y"])
        np.testing.assert_allclose(found["ulp_error"], columns["ulp_error"], rtol=0, atol=2e-6)


@pytest.mark.parametrize(
    ("name", "digests"), json.loads((DATA / "exhaustive-sha256.json").read_text()).items()
)
def test_every_narrow_input(name, digests):
    for dtype, digest in digests.items():
        fmt = formats.lookup(dtype)
        results = rounded(name, dtype, every_value(fmt))
        bits = results.view(f"<u{fmt.bits // 8}")
        bits[np.isnan(formats.widen(results))] = 2**fmt.bits - 1
        assert hashlib.sha256(bits.tobytes()).hexdigest() == digest, dtype
