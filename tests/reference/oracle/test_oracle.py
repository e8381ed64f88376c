"""The fast oracle, held to its bound against mpmath."""

import math
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpmath import mp

from tests.helpers import ONE_INPUT, quick_or_slow, spelt
from ulpwatch.reference import cache, exact, functions, oracle, order, tables
from ulpwatch.reference.definition import Asymptote, Definition, Lead
from ulpwatch.reference.formats import FORMATS, widen
from ulpwatch.reference.forms import GRADIENT, Function
from ulpwatch.reference.oracle import point
from ulpwatch.reference.tables import pieces

F32, F64 = FORMATS["float32"], FORMATS["float64"]
PARAMETERISED = ["softplus(2, 20)", "softplus_grad(1000)", "logit(1e-6)", "celu_grad(0.1)"]
each_function = pytest.mark.parametrize("name", quick_or_slow([*ONE_INPUT, *PARAMETERISED]))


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
def test_every_piece_is_within_the_bound(name):
    definition, rng, worst = functions.lookup(name).definition, np.random.default_rng(1), 0
    table, wide = (
        tables.load(definition).table,
        point.CompiledFormat(53, -5000, 5000, math.inf, math.inf),
    )
    for row, sign in zip(table, (1, -1), strict=True):
        for piece, following in pairwise(row[np.isfinite(row["start"]) | np.isinf(row["start"])]):
            first, last = F64.ordinals(np.array([piece["start"], following["start"]])).tolist()
            if piece["kind"] > pieces.LOGARITHMIC or not first or first == last:
                continue
            terms = (Fraction(term) * sign**k for k, term in enumerate(piece["lead"].tolist()))
            lead = Lead(*(term / Fraction(piece["divisor"] or 1) for term in terms))
            for x in sign * F64.at(np.array([last - 1, *rng.integers(first, last, 2)])):
                value = point.expand(table, wide, x, -0.0, 1.0, 1.0)
                if value.kind == pieces.FITTED and abs(value.rest) > 2.0**-400:
                    with mp.workprec(256):
                        found = mp.ldexp(mp.mpf(value.rest) + value.rest_low, value.ulp_exponent)
                        worst = max(worst, abs(found / definition.beyond(lead, mp.mpf(x), 200) - 1))
    assert worst < pieces.BOUND / 3
    assert worst or (table["kind"] > pieces.LOGARITHMIC)[table["start"] > 0].all() or "elu" in name


@given(st.sampled_from(list(functions.every())), st.sampled_from(list(FORMATS.values())), st.data())
def test_any_input(function, fmt, data):
    number = st.floats() | st.floats(-40, 40) | st.integers(-1074, 1023).map(lambda e: 2.0**e)
    columns = (data.draw(st.lists(number, min_size=6, max_size=6)) for _ in function.arguments)
    agree(function, fmt, *(fmt.round(np.array(column)).tolist() for column in columns))


@each_function
def test_around_roots_turns_and_poles(name):
    function = functions.lookup(name)
    marks = [
        *function.shape.roots,
        *function.shape.turns,
        *map(float, function.definition.cuts),
        0.5,
        1,
        2,
    ]
    steps = [0, *(sign * 3**k for k in range(0, 30, 3) for sign in (1, -1))]
    ordinals = F64.ordinals(np.array([*marks, *(-mark for mark in marks)]))
    agree(function, F64, F64.at((ordinals[:, None] + steps).ravel()).tolist())


@each_function
def test_condition_number(name):
    function = functions.lookup(name)
    sizes = [1e-9, 0.3, 0.75, 0.999, 3, 13, 37, 50, 700, 900, 1e5, 1e30, 1e200]
    low, high = function.definition.domain
    x = [
        sign * size for size in sizes for sign in (1, -1) if low < sign * size < high and size != 3
    ]
    truth = oracle.evaluate(function, F64, np.array([x]))
    for i, value in enumerate(x):
        found = mp.ldexp(truth.condition[i], int(truth.condition_exponent[i]))
        true = exact.condition(function.definition, mp.mpf(value))
        assert abs(max(found, 1) / max(true, 1) - 1) < 1e-7 or math.isinf(truth.rounded[i]), value


def test_condition_number_against_its_formula():
    expected = 1 - 3 * mp.npdf(-3) / mp.ncdf(-3)
    assert float(exact.condition(functions.lookup("gelu").definition, mp.mpf(-3))) == pytest.approx(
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
    truth = agree(functions.lookup(name), FORMATS[dtype], *([x] for x in inputs))
    assert spelt(truth.rounded) == spelt([value])
    assert ulp_exponent in (None, truth.ulp_exponent[0])


def test_mpmath_is_rarely_needed():
    x = widen(np.random.default_rng(0).normal(0, 3, 200_000))
    assert (~oracle.evaluate(functions.lookup("gelu"), F64, x[None]).by_table).sum() < 5


def test_a_new_function_is_one_definition():
    def mish(x):
        return x * mp.tanh(mp.log1p(mp.exp(x)))

    gap = Asymptote.of(lambda x: -2 * x / ((1 + mp.exp(x)) ** 2 + 1), slope=1)
    function = Function("new", Definition(mish, right=gap))
    assert function.in_form(GRADIENT).exact(F64, [0.0]).rounded == 0.6
    x = [-800.0, -20.0, -1.25, -(2.0**-30), -0.0, 0.375, 5.0, 64.0]
    assert agree(function, F32, x).by_table.all()
    assert oracle.evaluate(function, F64, np.array([[5.0]])).rounded[0] == pytest.approx(4.99955208)
    assert order.bounds(function, F32) == (pytest.approx(-0.30884341), math.inf)


def test_a_damaged_cache_entry_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("ULPWATCH_CACHE", str(tmp_path))
    assert cache.cached_bytes("entry", lambda: b"first") == b"first"
    assert cache.cached_bytes("entry", lambda: b"second") == b"first"
    (tmp_path / "entry").write_bytes((tmp_path / "entry").read_bytes()[:-1])
    assert cache.cached_bytes("entry", lambda: b"third") == b"third"
