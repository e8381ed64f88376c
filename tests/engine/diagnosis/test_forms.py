"""Findings on products, parameters and roundings."""

from functools import partial

import numpy as np
import pytest
from scipy import special

from tests.helpers import audited
from ulpwatch.reference import functions, rounded
from ulpwatch.reference.formats import FORMATS


def findings(subject, function, dtype, **options):
    result = audited(subject, function, dtype, advise=False, probe=False, **options)
    assert not [note for note in result.notes if "diagnosed" in note]
    return {each.kind: each for each in result.findings}


def grave(found):
    return {kind for kind, each in found.items() if each.severity != "note"}


def exactly(name, *rows, out=None):
    return lambda *xs: rounded(
        name, xs[0].dtype, *(xs[k] for k in rows or range(len(xs))), out_dtype=out
    )


def in_float32(formula):
    return lambda *xs: formula(*(x.astype(np.float32) for x in xs)).astype(xs[0].dtype)


def silu(x):
    return rounded("silu", x.dtype, x)


@pytest.mark.slow
@pytest.mark.parametrize("base", functions.BASES)
def test_a_correctly_rounded_subject_has_no_finding(base):
    for function in (each for each in functions.every() if each.base == base):
        dtype = "bf16" if function.form.ordered else "e4m3"
        result = audited(exactly(function.name), function.name, dtype, advise=False)
        assert (result.status, result.findings, result.faults) == ("ok", [], {}), function.name


def test_torchs_swiglu_rounds_twice_and_little_else():
    found = findings("torch", "swiglu", "bf16")
    assert "silu(x) is rounded to bfloat16" in found["double_rounding"].message
    assert grave(found) == {"double_rounding", "special_values"}  # silu(-inf) is NaN
    assert len(found) <= 3


def test_a_sum_that_only_rounds_past_the_largest_value_is_no_error():
    found = findings(in_float32(lambda x, x2: silu(x + x2)), "add_silu", "f16")
    assert found["overflow"].severity == "note"


def test_a_second_rounding_is_not_blamed_for_the_error_of_the_function():
    found = findings(lambda x, x2: (1 - np.tanh(x) ** 2) * x2, "tanh_backward", "f32")
    twice = found["double_rounding"]
    assert ("explains" in twice.message, "cancellation" in found) == (False, True)
    assert abs(np.frexp(float.fromhex(twice.witness.x2))[0]) != 0.5


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_a_product_worked_in_float32_is_sound(dtype):
    found = findings(in_float32(lambda x, x2: silu(x) * x2), "swiglu", dtype)
    assert (grave(found), "double_rounding" in found) == (set(), False)


@pytest.mark.parametrize(
    ("subject", "function", "dtype", "matches", "words"),
    [
        (exactly("swiglu", 1, 0), "swiglu", "bf16", "silu_mul", "Gate and value are swapped"),
        (exactly("silu", 0), "swiglu", "f16", "silu", "ignores x2"),
        (exactly("gelu", 0), "add_gelu", "bf16", "gelu", "ignores x2"),
        (exactly("swiglu", 0, 2), "swiglu_backward", "bf16", "silu_mul", "silu_mul(x, x3)"),
        (exactly("gelu_backward", 1, 0), "gelu_backward", "f32", "gelu_backward", "swapped"),
        (exactly("gelu_mul"), "gelu_backward", "bf16", "gelu_mul", "not gelu_backward"),
        (exactly("geglu_tanh"), "geglu", "f32", "gelu_tanh_mul", "not gelu_mul"),
        (exactly("geglu"), "swiglu", "bf16", "gelu_mul", "not silu_mul"),
        (exactly("mish_grad"), "silu_grad", "f16", "mish_grad", ""),
        (exactly("silu"), "silu_grad", "f16", "silu", ""),
        (exactly("relu6"), "relu", "f16", "relu6", ""),
        (exactly("relu_backward"), "relu6_backward", "f16", "relu_backward", ""),
        (exactly("exp2"), "exp", "f32", "exp2", ""),
        (exactly("leaky_relu(0.2)"), "leaky_relu", "bf16", "leaky_relu(negative_slope=0.2)", ""),
        (exactly("softplus(2)"), "softplus", "f32", "softplus(beta=2)", ""),
        (exactly("elu"), "elu(0.5)", "f16", "elu", ""),
        (exactly("elu_backward(1.5)"), "elu_backward", "f16", "elu_backward(alpha=1.5)", ""),
        (exactly("gelu_sigmoid(1.7)"), "gelu_sigmoid", "f32", "gelu_sigmoid(alpha=1.7)", ""),
        (exactly("hardtanh(-2, 2.5)"), "hardtanh", "f16", "hardtanh(min_val=-2, max_val=2.5)", ""),
    ],
)
def test_what_it_really_computes_is_named(subject, function, dtype, matches, words):
    found = findings(subject, function, dtype)["wrong_function"]
    assert (found.matches, found.severity) == (matches, "error"), found.message
    assert words in found.message


def test_a_threshold_is_named_at_its_step():
    found = findings(exactly("softplus(2, 5)"), "softplus(2)", "f32")
    assert {kind: each.matches for kind, each in found.items()} == {
        "step": "softplus(beta=2, threshold=5)"
    }


def test_a_wrong_slope_is_no_underflow():
    found = findings(exactly("leaky_relu_backward(0.02)"), "leaky_relu_backward", "f32")
    assert list(found) == ["wrong_function", "special_values"]  # the second for the slope at -inf


def test_a_cast_to_e5m2_that_saturates_early():
    def early(x):
        return exactly("identity", out="e5m2")(np.where(abs(x) >= 32768, np.sign(x) * 57344, x))

    assert grave(findings(early, "identity", "f16", out_dtype="e5m2")) == {"step", "special_values"}


def product_first(x, x2):
    return x * x2 * special.expit(x)


def coarse_value(x, x2):
    return rounded("swiglu", "f32", x, (x2.view(np.uint32) + 0x80 & 0xFFFFFF00).view(np.float32))


@pytest.mark.parametrize(
    ("subject", "function", "dtype", "kind"),
    [
        (in_float32(product_first), "swiglu", "bf16", "overflow"),
        (in_float32(lambda x, x2: silu(x) * np.clip(x2, -7, 7)), "swiglu", "f16", "wrong_function"),
        (in_float32(lambda x, x2: silu(x) * abs(x2)), "swiglu", "bf16", "wrong_function"),
        (
            lambda x, x2: x / 2 * (1 + special.erf(x * 0.5**0.5)) * x2,
            "geglu",
            "f32",
            "cancellation",
        ),
        (in_float32(lambda x, x2: np.where(x > 3, x, silu(x)) * x2), "swiglu", "f16", "step"),
        (coarse_value, "swiglu", "f32", "low_precision"),
    ],
)
def test_a_products_fault_is_named(subject, function, dtype, kind):
    found = findings(subject, function, dtype)
    assert grave(found) - {"special_values", "overflow"} | {kind} & grave(found) == {kind}


@pytest.mark.parametrize(
    ("subject", "function", "dtype", "out", "words"),
    [
        (lambda x, x2: exactly("gelu")(x + x2), "add_gelu", "bf16", None, "x + x2 is rounded"),
        (lambda x: x * exactly("sigmoid")(x), "silu", "f16", None, "the factor silu(x) / x"),
        (lambda x: exactly("identity", out="e4m3")(silu(x)), "silu", "bf16", "e4m3", "to bfloat16"),
        (
            lambda x, a, b: exactly("silu_backward")(x, a * b),
            "swiglu_backward",
            "f16",
            None,
            "x2 x3",
        ),
        (lambda x: x.astype("f4").astype("f2"), "identity", "f64", "f16", "to float32"),
    ],
)
def test_the_rounded_intermediate_is_named(subject, function, dtype, out, words):
    found = findings(subject, function, dtype, out_dtype=out)
    assert words in found["double_rounding"].message
    assert grave(found) <= {"double_rounding", "overflow", "special_values"}


@pytest.mark.parametrize(
    ("subject", "function", "dtype"),
    [
        (lambda x: x - np.tanh(x), "tanhshrink", "f32"),
        (lambda x: special.erfinv(2 * x - 1) * 2**0.5, "ndtri", "f32"),
        (lambda x: special.erfinv(2 * x - 1) * 2**0.5, "ndtri", "f64"),
        (in_float32(lambda x: special.erfinv((1 - x).astype("f2").astype("f4"))), "erfcinv", "f16"),
    ],
)
def test_cancellation_is_one_finding(subject, function, dtype):
    assert grave(findings(subject, function, dtype)) - {"overflow", "special_values"} == {
        "cancellation"
    }


def cast_adding(bias, x):
    bits = (x.view(np.uint32) + np.uint32(bias) >> 16).astype(np.uint16)
    return np.where(np.isnan(x), np.uint16(0x7FC0), bits).view(FORMATS["bfloat16"].dtype)


@pytest.mark.parametrize(
    ("bias", "severity", "words"),
    [
        (0, "warning", "lean towards zero"),
        (0xFFFF, "warning", "lean away"),
        (0x8000, "note", "Ties"),
    ],
)
def test_a_cast_that_leans(bias, severity, words):
    found = findings(
        partial(cast_adding, bias), "identity", "f32", out_dtype="bf16", range="-1e9:1e9"
    )
    assert (list(found), found["biased"].severity) == (["biased"], severity)
    assert words in found["biased"].message


def test_a_recorded_product_is_diagnosed(tmp_path):
    x, x2 = np.random.default_rng(0).normal(0, 2, (2, 50_000)).astype(np.float32)
    np.savez(tmp_path / "a.npz", x=x, x2=x2, y=rounded("geglu_tanh", "f32", x, x2))
    found = findings(f"file:{tmp_path}/a.npz", "geglu", "f32", sweep="recorded")
    assert {kind: each.matches for kind, each in found.items()} == {
        "wrong_function": "gelu_tanh_mul"
    }


def test_on_a_narrow_range_the_nearest_function_is_not_named_for_that_alone():
    found = findings(
        lambda x: -rounded("erfcinv_grad", x.dtype, x), "erfcinv_grad", "f16", range="0.25:1"
    )
    assert found["wrong_function"].matches is None
    assert "times -1" in found["wrong_function"].message
