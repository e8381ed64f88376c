"""The fast oracle, held to its bound against mpmath."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpmath import mp

from tests.helpers import spelt
from ulpwatch.reference import cache, exact, oracle, order
from ulpwatch.reference.definition import Asymptote, Definition, Line
from ulpwatch.reference.formats import FORMATS, widen
from ulpwatch.reference.forms import PLAIN
from ulpwatch.reference.functions import FUNCTIONS
from ulpwatch.reference.oracle import point, table

F32, F64 = FORMATS["float32"], FORMATS["float64"]
ONE_INPUT = [function for function in FUNCTIONS.values() if function.form.ordered]
each_function = pytest.mark.parametrize("function", ONE_INPUT, ids=lambda function: function.name)


def agree(function, fmt, *inputs):
    truth = oracle.evaluate(function, fmt, np.array(inputs, float))
    for i, arguments in enumerate(zip(*inputs, strict=True)):
        value = function.exact(fmt, arguments)
        assert spelt(truth.rounded[i]) == spelt(value.rounded), arguments
        if math.isfinite(value.rounded):
            assert truth.ulp_exponent[i] == value.ulp_exponent, arguments
            assert truth.offset[i] == pytest.approx(value.offset, abs=2e-6), arguments
    return truth


@each_function
def test_every_piece_is_within_the_bound(function):
    pieces, rng, worst = table.load(function.definition), np.random.default_rng(1), 0
    for row, sign in zip(pieces, (1, -1), strict=True):
        for piece in row[(row["kind"] == table.FITTED) & np.isfinite(row["start"])]:
            # An interpolant errs most at its ends.
            for t in (-1 + 2**-40, rng.uniform(-1, 1)):
                x = sign * float((t + piece["middle"]) / piece["stretch"])
                value = point.expand(pieces, point.compiled_format(F64), x, -0.0)
                if value.kind == table.FITTED and abs(value.rest) > 2.0**-400:
                    with mp.workprec(256):
                        found = mp.ldexp(mp.mpf(value.rest) + value.rest_low, value.ulp_exponent)
                        worst = max(
                            worst, abs(found / function.definition.remainder(mp.mpf(x), 200) - 1)
                        )
    assert table.BOUND / 2**17 < worst < table.BOUND / 4


@given(
    st.sampled_from(list(FUNCTIONS.values())), st.sampled_from(list(FORMATS.values())), st.data()
)
def test_any_input(function, fmt, data):
    number = st.floats() | st.floats(-40, 40) | st.integers(-1074, 1023).map(lambda e: 2.0**e)
    columns = (data.draw(st.lists(number, min_size=6, max_size=6)) for _ in function.arguments)
    agree(function, fmt, *(fmt.round(np.array(column)).tolist() for column in columns))


@each_function
def test_around_roots_turns_and_poles(function):
    marks = [
        float(mark)
        for mark in (*function.definition.roots, *function.definition.turns, 0.5, 1, 2**-4)
    ]
    steps = [0, *(sign * 3**k for k in range(0, 30, 3) for sign in (1, -1))]
    ordinals = F64.ordinals(np.array([*marks, *(-mark for mark in marks)]))
    agree(function, F64, F64.at((ordinals[:, None] + steps).ravel()).tolist())


@each_function
def test_condition_number(function):
    sizes = [1e-9, 0.3, 0.75, 0.999, 3, 13, 37, 50, 700, 900, 1e5, 1e30, 1e200]
    x = [sign * size for size in sizes for sign in (1, -1) if size < function.definition.domain[1]]
    truth = oracle.evaluate(function, F64, np.array([x]))
    for i, value in enumerate(x):
        found = mp.ldexp(truth.condition[i], int(truth.condition_exponent[i]))
        assert (
            abs(max(found, 1) / max(exact.condition(function.definition, F64, value), 1) - 1) < 1e-7
        ), value


def test_condition_number_against_its_formula():
    expected = 1 - 3 * mp.npdf(-3) / mp.ncdf(-3)
    assert float(exact.condition(FUNCTIONS["gelu"].definition, F64, -3.0)) == pytest.approx(
        abs(expected)
    )


@pytest.mark.parametrize(
    ("name", "dtype", "inputs", "value", "ulp_exponent"),
    [
        ("gelu", "float32", [2.0**-149], 2.0**-149, -149),  # a hair above a tie with zero
        ("gelu", "float32", [-(2.0**-149)], -0.0, -149),
        ("gelu", "float64", [5 * 5e-324], 3 * 5e-324, -1074),
        ("gelu", "float32", [2.0**100], 2.0**100, 76),  # just below, so in the lower binade
        ("erf", "float32", [10.0], 1.0, -24),
        ("erf", "float32", [math.inf], 1.0, -23),
        ("gelu_grad", "float32", [100.0], 1.0, -23),  # just above
        ("erfinv", "float8_e4m3fn", [1.0], math.nan, None),
        ("add_gelu", "float16", [2048.0, 3.0], 2050.0, 1),  # the sum is a tie; gelu is below it
        ("add_gelu", "float64", [F64.largest, 2.0**970], F64.largest, 971),
        ("add_gelu", "float64", [F64.largest, 2.0**970 + 2.0**918], math.inf, None),
        ("add_gelu", "float64", [2.0**1000, 5e-324], 2.0**1000, 948),
        ("add_gelu", "float64", [32.0, 2.0**-1000], 32.0, -48),  # Phi's tail outweighs x2
        ("add_gelu", "float32", [math.inf, -math.inf], math.nan, None),
        ("add_gelu", "float32", [-0.0, -0.0], -0.0, -149),
        ("add_gelu", "float32", [-1.0, 1.0], 0.0, -149),
    ],
)
def test_values_that_a_float64_gets_wrong(name, dtype, inputs, value, ulp_exponent):
    truth = agree(FUNCTIONS[name], FORMATS[dtype], *([x] for x in inputs))
    assert spelt(truth.rounded) == spelt([value])
    assert ulp_exponent in (None, truth.ulp_exponent[0])


def test_mpmath_is_rarely_needed():
    x = widen(np.random.default_rng(0).normal(0, 3, 200_000))
    assert (~oracle.evaluate(FUNCTIONS["gelu"], F64, x[None]).by_table).sum() < 5


def test_a_new_function_is_one_definition():
    def mish(x):
        return x * mp.tanh(mp.log1p(mp.exp(x)))

    gap = Asymptote(Line(slope=1), lambda x: -2 * x / ((1 + mp.exp(x)) ** 2 + 1))
    definition = Definition("mish", "", mish, (-0.0, math.inf), right=gap, rough_turns=(-1.2,))
    function = PLAIN.of(definition)
    x = [-800.0, -20.0, -1.25, -(2.0**-30), -0.0, 0.375, 5.0, 64.0]
    assert agree(function, F32, x).by_table.all()
    assert oracle.evaluate(function, F64, np.array([[5.0]])).rounded[0] == pytest.approx(4.99955208)
    assert order.bounds(definition, F32) == (pytest.approx(-0.30884341), math.inf)


def test_a_damaged_cache_entry_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("ULPWATCH_CACHE", str(tmp_path))
    assert cache.cached_bytes("entry", lambda: b"first") == b"first"
    assert cache.cached_bytes("entry", lambda: b"second") == b"first"
    (tmp_path / "entry").write_bytes((tmp_path / "entry").read_bytes()[:-1])
    assert cache.cached_bytes("entry", lambda: b"third") == b"third"
