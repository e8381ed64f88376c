"""The fast oracle against formulas that share nothing with it, in plain mpmath."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpmath import mp

from tests.helpers import ONE_INPUT, every_value
from tests.reference.textbook import DOMAINS, FORMULAS, KINKS
from ulpwatch.reference import functions, oracle
from ulpwatch.reference.formats import FORMATS, widen


def is_plain(base, x):
    low, high = DOMAINS.get(base, (-math.inf, math.inf))
    return low < x < high and x != 0 and x not in KINKS.get(base, ())


def assert_agrees(function, fmt, inputs, true):
    """`true` is good to 2^-50. Nearer than that to a midpoint or an edge, the authority decides."""
    truth, out = oracle.evaluate(function, fmt, inputs), function.output(fmt)
    with np.errstate(all="ignore"):
        below, above = (true * (1 + k * 2.0**-50) for k in (-1, 1))
        is_clear = np.frexp(below)[1] == np.frexp(above)[1]
        is_clear &= (out.round(below) == out.round(above)) | ~np.isfinite(out.round(below))
        found = truth.rounded + np.ldexp(truth.offset, truth.ulp_exponent)
    np.testing.assert_array_equal(truth.rounded[is_clear], out.round(true)[is_clear])
    finite = np.isfinite(truth.rounded)
    np.testing.assert_allclose(found[finite], true[finite], rtol=1e-14, atol=out.least * 1e-9)
    binades = np.maximum(np.frexp(np.maximum(abs(true), out.least))[1] - 1, out.emin)
    assert (truth.ulp_exponent == binades - out.precision + 1)[is_clear & finite].all()
    unclear = np.flatnonzero(~is_clear)
    for i in unclear[:: len(unclear) // 300 + 1]:
        value = function.exact(fmt, inputs[:, i])
        assert value.rounded.hex() == truth.rounded[i].hex(), inputs[:, i]
        assert value.ulp_exponent == truth.ulp_exponent[i] or not finite[i], inputs[:, i]


def check_inputs(name, step):
    function = functions.lookup(name)
    formula, known = FORMULAS[function.base][function.form.is_gradient], {}
    for fmt in (FORMATS["float16"], FORMATS["bfloat16"]):
        x = [
            each
            for each in widen(every_value(fmt))[::step].tolist()
            if is_plain(function.base, each)
        ]
        with mp.workprec(80):
            known |= {each: float(formula(mp.mpf(each))) for each in x if each not in known}
        assert_agrees(function, fmt, np.array([x]), np.array([known[each] for each in x]))


def test_a_sample_of_16_bit_inputs():
    for name in ONE_INPUT:
        check_inputs(name, 4093)


@pytest.mark.slow
@pytest.mark.parametrize("name", ONE_INPUT)
def test_every_16_bit_input(name):
    check_inputs(name, 1)


@given(
    st.sampled_from([each for each in functions.every() if not each.form.ordered]),
    st.sampled_from(["float16", "bfloat16", "float32"]),
    st.sampled_from([None, "float8_e4m3fn", "float32"]),
    st.integers(0, 2**32),
)
def test_any_form_and_output(function, dtype, out, seed):
    fmt, rng, form = FORMATS[dtype], np.random.default_rng(seed), function.form
    shape = (len(form.arguments), 40)
    inputs = fmt.round(rng.normal(size=shape) * 2.0 ** rng.integers(-8, 5, shape))
    inputs = inputs[:, [is_plain(function.base, x) for x in form.location(inputs)]]
    formula = FORMULAS[function.base][form.is_gradient]
    with mp.workprec(120):
        places = (mp.mpf(x) + addend for x, addend in zip(*form.addends(inputs), strict=True))
        factors = map(mp.fprod, form.multipliers(inputs).T.tolist())
        true = [float(formula(x) * factor) for x, factor in zip(places, factors, strict=True)]
    assert_agrees(function.writing(FORMATS.get(out), fmt), fmt, inputs, np.array(true))


RATIONAL = {
    "relu_mul": lambda x: max(x, 0),
    "relu2_mul_backward": lambda x: 2 * max(x, 0),
    "leaky_relu_mul": lambda x: x if x > 0 else x / 100,
    "hardsigmoid_mul": lambda x: Fraction(min(max(x + 3, 0), 6), 6),
    "hardswish_mul": lambda x: x * Fraction(min(max(x + 3, 0), 6), 6),
    "softsign_mul": lambda x: x / (1 + abs(x)),
    "reciprocal_mul": lambda x: 1 / x,
}


@pytest.mark.parametrize("name", RATIONAL)
def test_exact_ties_go_to_even(name):
    """With three digits in and two out, a good share of these products are ties."""
    fmt, out, rng = FORMATS["float8_e4m3fn"], FORMATS["float8_e5m2"], np.random.default_rng(0)
    function = functions.lookup(name).writing(out, fmt)
    values = widen(every_value(fmt))
    inputs = rng.choice(values[abs(values) > 0], (len(function.arguments), 4000))
    true = [
        math.prod(map(Fraction, rest), start=RATIONAL[name](Fraction(x)))
        for x, *rest in inputs.T.tolist()
    ]
    truth = oracle.evaluate(function, fmt, inputs)
    assert truth.rounded.tolist() == [out.round_exact(Fraction(value)) for value in true]
    finite = np.isfinite(truth.rounded)
    assert (truth.ulp_exponent == [out.ulp_exponent(Fraction(value)) for value in true])[
        finite
    ].all()
    assert (abs(truth.offset) == 0.5).any()
