"""No false alarm and no miss, on outputs made to order."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ulpwatch
from tests.helpers import every_value, judged
from ulpwatch.engine.gate import entries, rules
from ulpwatch.engine.inputs import sweeps
from ulpwatch.engine.model.case import Case
from ulpwatch.engine.model.result import Result
from ulpwatch.engine.storage import tables
from ulpwatch.reference import formats, functions
from ulpwatch.subjects import registry

CASES = st.tuples(
    st.sampled_from(["gelu", "erf", "erfc", "erfinv", "gelu_grad", "softplus"]),
    st.sampled_from(["float8_e5m2", "float8_e4m3fn", "float16"]),
)
SEEDS = st.integers(0, 2**32)


def entry(name, dtype, y):
    """Of the subject whose output for the input with bits n is y[n]."""
    function, fmt = functions.lookup(name), formats.lookup(dtype)
    case = Case(registry.parse("libm"), function, fmt)
    chunks = sweeps.plan(function, fmt, "exhaustive", None).chunks
    bins = judged(function, fmt, chunks, lambda x: y[x.view(f"uint{fmt.bits}")])
    rows = tables.of_cases([(case, bins)])["regions"].to_dict("records")
    result = Result(subject="k", function=name, dtype=dtype, sweep="exhaustive", status="ok")
    return entries.measured(result, {}, rows).entry


def spoilt(right, random):
    """A little noise, with some zeros, signs, NaNs and infinities thrown in."""
    bits = right.view(f"uint{right.itemsize * 8}")
    y = (bits + random.integers(-3, 4, len(bits)).astype(bits.dtype)).view(right.dtype)
    y = np.where(random.random(len(y)) < random.random(), right, y)
    with np.errstate(all="ignore"):
        for wrong in (0.0, -0.0, np.nan, np.inf, -right, random.permutation(right)):
            chosen = random.random(len(y)) < random.choice([0, 0.001, 0.2])
            y = np.where(chosen, np.asarray(wrong).astype(y.dtype), y)
    return y


def worse(name, dtype, old, new):
    found = rules.changes(entry(name, dtype, old), entry(name, dtype, new))
    return [change for change in found if change.direction == "worse"]


@settings(max_examples=40)
@given(CASES, SEEDS)
def test_a_kernel_that_is_nowhere_further_off_passes(case, seed):
    random, x = np.random.default_rng(seed), every_value(formats.lookup(case[1]))
    right = ulpwatch.reference.rounded(*case, x)
    old, other = spoilt(right, random), spoilt(right, random)
    before, after = (abs(ulpwatch.measure(*case, x, y)["ulp_error"]) for y in (old, other))
    nearer = after < before
    new = np.where(nearer, other, np.where(random.random(len(x)) < 0.1, right, old))
    assert worse(*case, old, new) == []


@settings(max_examples=40)
@given(CASES, SEEDS)
def test_one_more_wrong_output_fails_in_its_own_region(case, seed):
    random, x = np.random.default_rng(seed), every_value(formats.lookup(case[1]))
    right = ulpwatch.reference.rounded(*case, x)
    old, unsigned = spoilt(right, random), f"uint{right.itemsize * 8}"
    place = random.choice(np.flatnonzero(np.isfinite(formats.widen(right))))
    old[place] = right[place]
    new = old.copy()
    new.view(unsigned)[place] ^= 1
    assert len({change.where for change in worse(*case, old, new)}) == 1


@pytest.mark.parametrize(("slack", "status"), [(0, "worse"), (1.0, "worse"), (2, "same")])
def test_slack(slack, status):
    x = every_value(formats.lookup("f16"))
    right = ulpwatch.reference.rounded("erf", "f16", x)
    new = np.where((x >= 1) & (x < 1.5), (right.view(np.uint16) + 2).view(np.float16), right)
    allowances = rules.Allowances(slack=slack, ulps={"+[2^0, 2^1)": 2.0**-11})
    found = rules.changes(*(entry("erf", "float16", y) for y in (right, new)), allowances)
    assert rules.status(found) == status
