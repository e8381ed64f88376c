import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ulpwatch
from tests.helpers import spelt
from ulpwatch.reference import functions, rounded
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import FORMATS
from ulpwatch.reference.forms import GRADIENT, PLAIN

F32, INF, NAN = FORMATS["float32"], math.inf, math.nan


def test_there_are_43_base_functions_in_six_forms():
    assert len({each.name for each in functions.every()}) == 43 * 6
    assert all(functions.lookup(each.name) == each for each in functions.every())


@given(st.sampled_from(list(functions.every())), st.floats(2**-20, 0.75, width=32))
def test_a_form_at_a_location_is_its_definition_there(function, x):
    inputs = function.form.inputs_at(np.array([x]))
    assert (len(inputs), function.form.location(inputs)[0]) == (len(function.arguments), x)
    plain = function.in_form(GRADIENT if function.form.is_gradient else PLAIN)
    assert function.exact(F32, inputs[:, 0]).rounded == plain.exact(F32, [x]).rounded


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("gelu", "1,2", "one number"),
        ("add_gelu", "1", "X,X2"),
        ("swiglu_backward", "1,2", "X,X2,X3"),
    ],
)
def test_a_point_must_fit_the_form(name, text, message):
    with pytest.raises(UsageError, match=message):
        functions.lookup(name).parse(F32, text)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("SwiGLU", "silu_mul"),
        ("geglu-tanh-backward", "gelu_tanh_mul_backward"),
        ("glu", "sigmoid_mul"),
        ("softplus( threshold = 20.0,BETA=2 )", "softplus(beta=2, threshold=20)"),
        ("softplus(beta=2)_grad", "softplus_grad(beta=2)"),
        ("softplus(beta=1, threshold=None)", "softplus"),
        ("add_leaky_relu(.2)", "add_leaky_relu(negative_slope=0.2)"),
        ("leaky_relu(1/3)", "leaky_relu(negative_slope=1/3)"),
        ("elu(0.10000000000000000001)", "elu(alpha=0.10000000000000000001)"),
    ],
)
def test_spellings(typed, name):
    assert functions.lookup(typed).name == name
    assert functions.lookup(name) == functions.lookup(typed)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("swigul", "Did you mean swiglu"),
        ("gelu(2)", "no parameters"),
        ("elu(alfa=2)", "Did you mean alpha"),
        ("elu(alpha=x)", "must be a decimal"),
        ("elu(alpha=1e999)", "1e-12 to 1e12"),
        ("softplus(beta=0)", "beta must be above 0"),
        ("softplus(beta=1, beta=2)", "twice"),
        ("hardtanh(2)", "below max_val"),
        ("softplus(beta=2", "brackets"),
    ],
)
def test_a_bad_name_says_what_is_wrong(typed, message):
    with pytest.raises(UsageError, match=message):
        functions.lookup(typed)


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("silu_mul", [[-INF, -INF, -500, 0, 500], [-1, INF, INF, INF, 0]], [0, NAN, -INF, NAN, 0]),
        ("relu_backward", [[-1, -1, 1], [-2, INF, -INF]], [-0.0, NAN, -INF]),
        ("exp_mul", [[150, 1e4, -1e4], [2.0**-149, 0, -3]], [1.9530031e20, 0, -0.0]),
        ("silu_mul_backward", [[-100], [2.0**127], [2.0**10]], [-0.641647358]),
        ("log", [[-1, -0.0, 0, 1, INF]], [NAN, -INF, -INF, 0, INF]),
        ("log_grad", [[-1, 0, INF]], [NAN, INF, 0]),
        ("sqrt", [[-0.0, 4, -1]], [-0.0, 2, NAN]),
        ("rsqrt", [[-0.0, 0, INF]], [-INF, INF, 0]),
        ("reciprocal", [[-0.0, 0, -INF]], [-INF, INF, -0.0]),
        ("erfcinv", [[0, 1, 2, 2.5]], [INF, 0, -INF, NAN]),
        ("logit(eps=0.25)", [[-1, 0.5, INF]], [-1.0986123, 0, 1.0986123]),
        ("elu(alpha=0.1)", [[-INF, -0.0]], [-0.1, -0.0]),
        ("softplus(beta=2, threshold=3)", [[1.5, 1.5000001]], [1.5242937, 1.5000001]),
        ("hardswish_grad", [[-1.5, -3, 3]], [0, 0, 1]),
        ("tanhshrink", [[2**24 + 2, -(2**24) - 2]], [2**24 + 2, -(2**24) - 2]),  # just past a tie
    ],
)
def test_limits_zeros_and_range(name, inputs, expected):
    function, points = functions.lookup(name), F32.round(np.array(inputs, float))
    slow = [function.exact(F32, point).rounded for point in points.T]
    assert spelt(rounded(name, "f32", *inputs)) == spelt(slow) == spelt(np.float32(expected))


def test_a_product_reaches_far_into_a_float64_tail():
    found = rounded("silu_mul_backward", "f64", -2000, 2.0**1000, 2.0**1000)
    assert found == pytest.approx(-1999 * math.exp(2000 * math.log(2) - 2000), rel=1e-12)


@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "errors"),
    [
        ("relu_grad", [0], [0, -0.0, 0.5, 1, 1 + 2**-23], [0, 0, 0, 0, 1]),
        ("hardswish_grad", [3], [1, 1.25, 1.5, 1 - 2**-23], [0, 0, 0, -1]),
        ("relu6_backward", [6, -2], [0, -1, -2, -2 - 2**-22], [0, 0, 0, -1]),
        ("elu_grad", [0], [1, 0.5], [0, -(2**22)]),  # it has no kink
    ],
)
def test_at_a_kink_either_slope_or_any_between_is_right(name, inputs, outputs, errors):
    x, *others = (np.full(len(outputs), each, np.float32) for each in inputs)
    assert ulpwatch.measure(name, "f32", x, outputs, *others)["ulp_error"].tolist() == errors


def test_errors_are_in_the_outputs_ulp():
    found = ulpwatch.measure("identity", "bf16", [1.0625, 500], [1.125, 448], out_dtype="e4m3")
    assert spelt(found["expected"]) == spelt([1, NAN])
    assert found["ulp_error"][0] == 0.5
    assert rounded("silu", "bf16", 1.5, out_dtype="f32") == np.float32(1.2263617)
