"""Each kind of fault is named from a standard sweep, and a sound subject gets no finding."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import ulpwatch
from tests.engine.diagnosis import faulty
from tests.engine.diagnosis.faulty import exact
from tests.helpers import audited
from ulpwatch.reference import formats, rounded

FIELD_CASES = [
    ("overflow", "tanh_by_exp", "gelu_tanh", "bf16", 10.5, math.nan, 10.5),
    ("overflow", "gradient_in_half", "gelu_tanh_grad", "f16", 256, math.nan, 1),
    ("overflow", "halved_last", "gelu", "f32", 3.4028235e38, math.inf, 3.4028235e38),
    ("overflow", "by_ndtri", "erfinv", "f32", 0.99999994, math.inf, 3.8325069),
    ("cancellation", "one_plus_erf", "gelu", "f32", -5.5, -1.64e-7, -1.04442591e-7),
    ("cancellation", "one_plus_erf", "gelu", "f32", -10, 0, -7.61985298e-23),
    ("cancellation", "ndtr_by_erf", "ndtr", "f64", -10, 0, 7.619853024160525e-24),
    ("cancellation", "erf_by_complement", "erf", "bf16", 1e-7, 0, 1.13155693e-7),
    ("wrong_function", "erf_form", "gelu_tanh", "f32", -1, -0.158655256, -0.158808008),
    ("wrong_function", "heavy_density", "gelu_grad", "f32", 1, 1.183543, 1.08331549),
    ("low_precision", "through_half", "gelu", "f32", 0.1, 0.05396, 0.0539827831),
    ("step", "early_cutoff", "gelu_grad", "f32", 3.1719, 1, 1.00751305),
    ("out_of_range", "overshoot", "erf", "f32", 3.9004288, 1.0000001, 0.99999994),
    ("special_values", "unguarded", "gelu", "f32", -math.inf, math.nan, -0.0),
    ("layout_dependent", "scalar_path", "erf", "f32", 4.5, 0.9999998212, 1),
    ("layout_dependent", "ignores_strides", "erf", "f32", 4.5, 1, 1),
    ("biased", "store_drops_bits", "silu", "bf16", 1.5, 1.21875, 1.2265625),
    ("double_rounding", "rounds_the_gate", "swiglu", "bf16", (1.5, 3), 3.6875, 3.671875),
    ("overflow", "naive_sigmoid_grad", "sigmoid_grad", "f32", -201.7132, math.nan, 0),
    ("step", "stable_softplus_grad", "softplus_grad", "f32", 0, 0, 0.5),
    ("step", "saturates_early", "identity", "bf16 e4m3", 256, 448, 256),
    ("cancellation", "ndtri_by_erfinv", "ndtri", "f16", 2**-13, -math.inf, -3.668),
]


def findings(subject, function, dtype, **options):
    return {each.kind: each for each in audited(subject, function, dtype, **options).findings}


def ends(stretch):
    return float.fromhex(stretch.low), float.fromhex(stretch.high)


@pytest.mark.parametrize(("kind", "name", "function", "dtype", "x", "gives", "right"), FIELD_CASES)
def test_field_cases(kind, name, function, dtype, x, gives, right):
    subject, (dtype, out) = getattr(faulty, name), [*dtype.split(), None][:2]
    inputs = np.array(x, formats.lookup(dtype).dtype).reshape(-1, 1)
    with np.errstate(all="ignore"):
        assert float(subject(*inputs)[0]) == pytest.approx(gives, rel=1e-3, abs=0, nan_ok=True)
    oracle = partial(rounded, function, dtype, out_dtype=out)
    y, x = getattr(ulpwatch.kernels, function, oracle)(*inputs), inputs[0]
    assert y.tobytes() == np.array([right], y.dtype).tobytes()

    found = findings(subject, function, dtype, out_dtype=out)[kind]
    assert found.severity != "note"
    assert any(low <= float(x[0]) <= high for low, high in map(ends, found.ranges))
    assert found.message.endswith(f"Reproduce: {found.command}")


def saturated(x):
    return np.where(abs(x) > 4, np.sign(x), exact("tanh", x))


def cut_tail(x):
    return np.where(x < -5.5, x * 0, exact("gelu", x)) * (x != -np.inf)


def through_bfloat16(x):
    return (
        exact("tanh", x)
        .astype(np.float32)
        .astype(ml_dtypes.bfloat16)
        .astype(np.float32)
        .astype(x.dtype)
    )


@pytest.mark.parametrize(
    ("subject", "function", "dtype", "expected"),
    [
        (faulty.softplus_overflows, "softplus", "f32", {"overflow": "error"}),
        (faulty.tanh_nan_at_infinity, "tanh", "f16", {"special_values": "warning"}),
        (faulty.erfc_by_erf, "erfc", "f64", {"cancellation": "warning"}),
        (
            faulty.silu_for_quick_gelu,
            "gelu_sigmoid",
            "f16",
            {"wrong_function": "error", "out_of_range": "warning"},
        ),
        (through_bfloat16, "tanh", "f16", {"low_precision": "warning"}),
        (faulty.softplus_cutoff, "softplus", "f32", {"step": "warning"}),
        (saturated, "tanh", "f32", {"step": "warning"}),
        (
            faulty.sigmoid_above_one,
            "sigmoid",
            "f32",
            {"out_of_range": "warning", "special_values": "note"},
        ),
        (faulty.tanh_flushes, "tanh", "f32", {"flush_to_zero": "note"}),
        (lambda x: exact("erf", x) + 0, "erf", "f16", {"zero_sign": "note"}),
        (faulty.tanh_with_a_scalar_tail, "tanh", "f32", {"layout_dependent": "warning"}),
        (faulty.tanh_that_varies, "tanh", "f32", {"nondeterministic": "warning"}),
        (faulty.tanh_to_a_grid_limit, "tanh", "f32", {"unwritten": "error"}),
        (lambda x: exact("gelu_tanh", x), "gelu", "bf16", {"wrong_function": "error"}),
    ],
)
def test_each_kind_on_another_function_and_nothing_else(subject, function, dtype, expected):
    assert {k: f.severity for k, f in findings(subject, function, dtype).items()} == expected


@pytest.mark.parametrize(
    ("subject", "function", "dtype"),
    [
        *(
            ("ulpwatch", f, d)
            for f in ("gelu", "erfinv", "add_gelu")
            for d in ("e4m3", "f16", "f64")
        ),
        ("ulpwatch", "gelu_tanh_grad", "f64"),
        ("libm", "erf", "f32"),
        ("libm", "erfc", "f64"),
        ("scipy", "erf", "f64"),
        # Hundreds of ULP in the tail and millions at the root, and all of it from conditioning.
        (lambda x: special.erfc(x * -math.sqrt(0.5)) / 2, "ndtr", "f32"),
    ],
)
def test_rounding_noise_is_not_a_finding(subject, function, dtype):
    assert {f.severity for f in findings(subject, function, dtype).values()} <= {"note"}


@pytest.mark.parametrize("dtype", ["bf16", "f32", "f64"])
def test_an_onset_is_exact(dtype):
    fmt = formats.lookup(dtype)
    cutoff, limit = (fmt.parse(text) for text in ("1.2345678901", "777.7777777"))

    def subject(x):
        y = exact("softplus", x)
        return np.where(x >= limit, np.inf, np.where((x >= cutoff) & (x < 20), x, y)).astype(
            x.dtype
        )

    found = findings(subject, "softplus", dtype)
    for kind, onset in (("step", cutoff), ("overflow", limit)):
        (stretch,) = found[kind].ranges
        assert stretch.onset == stretch.low == found[kind].witness.x == onset.hex()
        assert f"from {fmt.show(onset)} (the onset)" in found[kind].message
    assert ends(found["overflow"].ranges[0])[1] == fmt.largest


def test_a_cutoff_to_zero_is_no_cancellation():
    found = findings(cut_tail, "gelu", "f32", range="-20:0")
    assert [kind for kind, f in found.items() if f.severity != "note"] == ["step"]


def test_a_match_sets_the_gap_apart_from_the_own_error():
    found = findings(faulty.one_plus_erf, "gelu_tanh", "f32")
    wrong = found["wrong_function"]
    assert (wrong.matches, wrong.gap) == ("gelu", pytest.approx(4.73e-4, rel=0.01))
    assert 1e-7 < wrong.own_error < 1e-6
    assert "measured against gelu" in found["cancellation"].message


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (lambda x: special.erf(x) * 0.999, "erf times 1 - 0.001"),
        (lambda x: special.erf(x) + 0.001, "0.001 throughout"),
        (lambda x: np.tanh(1.2 * x), "No known function"),
    ],
)
def test_a_gap_without_a_match(formula, words):
    found = findings(faulty.worked_in(np.float64)(formula), "erf", "f32")["wrong_function"]
    assert (found.matches, words in found.message) == (None, True), found.message


@pytest.mark.parametrize(
    ("subject", "function", "dtype", "bits"),
    [
        (faulty.through_half, "gelu", "f32", 11),
        (faulty.tanh_through_single, "tanh", "f64", 24),
        (through_bfloat16, "tanh", "f32", 8),
    ],
)
def test_effective_bits(subject, function, dtype, bits):
    assert findings(subject, function, dtype)["low_precision"].effective_bits == bits


def test_the_gravest_comes_first():
    kinds = list(findings(faulty.gradient_in_half, "gelu_tanh_grad", "f16"))
    assert kinds[0] == "overflow"
    assert kinds.index("zero_sign") > kinds.index("cancellation")


def test_a_range_is_never_left():
    def fussy(x, x2):
        assert ((x >= 1) & (x <= 4) & (x2 >= 1) & (x2 <= 4)).all()
        return np.where(x + x2 > 3, x + x2, exact("gelu", x + x2))

    result = audited(fussy, "add_gelu", "f32", range="1:4")
    assert [finding.kind for finding in result.findings] == ["step"]
    assert {probe.verdict for probe in result.probes} == {"same", "skipped"}


def test_a_record_is_diagnosed_without_a_call(tmp_path):
    x = np.linspace(-12, 6, 20_000, dtype=np.float32)
    np.savez(tmp_path / "a.npz", x=x, y=faulty.one_plus_erf(x))
    result = audited(f"file:{tmp_path}/a.npz", "gelu", "f32", sweep="recorded")
    assert ([finding.kind for finding in result.findings], result.probes) == (["cancellation"], [])


def test_a_large_error_that_the_condition_forgives_is_a_note():
    def rounded_input(x):
        return exact("erfinv", np.where(abs(x) < 1, np.nextafter(x, 0 * x), x))

    (found,) = audited(rounded_input, "erfinv", "f64", range="0.5:1").findings
    assert (found.kind, found.severity) == ("ill_conditioned", "note")
    assert found.ranges[0].ends[0] > 0.99
