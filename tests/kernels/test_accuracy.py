"""Our kernels under our own auditor. `make certify` takes float32 on every input."""

import math

import numpy as np
import pytest

from tests.helpers import fault_counts, judged, spelt, vectors
from ulpwatch import kernels
from ulpwatch.engine.inputs import sweeps
from ulpwatch.engine.model import tally
from ulpwatch.kernels import catalogue
from ulpwatch.reference import functions
from ulpwatch.reference.formats import FORMATS

# The largest error where results are not correctly rounded. The float64 gradient's worst input is
# the one nearest to its root, which is held in two words.
BOUNDS = {"float64": 0.505, "fused": 0.52, ("gelu_tanh_grad", "float64"): 0.7}


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("name", catalogue.NAMES)
def test_the_standard_sweep(name, dtype):
    function, fmt = functions.lookup(name), FORMATS[dtype]
    chunks = sweeps.plan(function, fmt, "standard", None).chunks
    total = tally.total(judged(function, fmt, chunks, getattr(kernels, name)))
    assert fault_counts(total) == {}
    if dtype == "float64" or not function.form.ordered:
        bound = BOUNDS.get((name, dtype)) or BOUNDS.get(dtype, BOUNDS["fused"])
        assert bound - 0.03 < total["max_ulp"] < bound
    else:
        assert total["misrounded"] == 0


def test_float32_inputs_next_to_a_midpoint():
    for (name, _), columns in vectors("hard-float32.csv").items():
        if name in catalogue.NAMES:
            found = getattr(kernels, name)(columns["x"].astype(np.float32))
            assert spelt(found) == spelt(columns["expected"]), name


@pytest.mark.parametrize(
    ("name", "dtype", "x", "right"),
    [
        ("gelu_tanh", "bfloat16", "10.5", "10.5"),
        ("gelu_tanh_grad", "float16", "256", "1"),
        ("gelu", "float32", "3.4028235e38", "3.4028235e38"),
        ("erfinv", "float32", "0.99999994", "3.8325069"),
        ("gelu", "float32", "-5.5", "-1.04442591e-7"),
        ("gelu", "float32", "-10", "-7.61985298e-23"),
        ("erf", "bfloat16", "1e-7", "1.13155693e-7"),
        ("gelu_tanh", "float32", "-1", "-0.158808008"),
        ("gelu_grad", "float32", "1", "1.08331549"),
        ("gelu", "float32", "0.1", "0.0539827831"),
        ("gelu_grad", "float32", "3.1719", "1.00751305"),
        ("erf", "float32", "3.9004288", "0.99999994"),
        ("gelu", "float32", "-inf", "-0"),
        ("erf", "float32", "4.5", "1"),
    ],
)
def test_inputs_on_which_shipped_kernels_have_failed(name, dtype, x, right):
    fmt = FORMATS[dtype]
    found = getattr(kernels, name)(fmt.narrow(np.array([fmt.parse(x)])))
    assert spelt(found) == spelt([fmt.parse(right)])


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_sum_that_is_a_tie_with_zero_or_overflow(dtype):
    fmt = FORMATS[dtype]
    x = fmt.narrow(np.array([fmt.largest, fmt.least, -fmt.least]))
    x2 = fmt.narrow(np.array([math.ldexp(1, fmt.emax - fmt.precision), 0, 0]))
    for kernel in (kernels.add_gelu, kernels.add_gelu_tanh):
        assert spelt(kernel(x, x2)) == spelt([fmt.largest, fmt.least, -0.0])
