import numpy as np
import pytest

import ulpwatch
from tests.engine.diagnosis.faulty import exact
from tests.helpers import audited
from ulpwatch.reference import formats, functions


def spiked(x):
    """Off by up to 40 ULP, on a peak that narrows by half with each."""
    steps = np.clip(np.nan_to_num(-np.log2(abs(x - 0.7182818))), 0, 40).astype(np.int64)
    return (exact("erf", x).view(np.int64) + steps).view(np.float64)


def test_it_climbs_to_what_a_sample_misses():
    standard, search = (
        audited(spiked, "erf", "f64", sweep="search", range="0.1:1", budget=budget)
        for budget in (0, 2**18)
    )
    assert standard.max_ulp < 25 < 40 < search.max_ulp
    assert (search.inputs - standard.inputs, search.exhaustive) == (2**18, False)
    x, y = float.fromhex(search.worst.x), float.fromhex(search.worst.y)
    true = functions.lookup("erf").exact(formats.lookup("f64"), [x]).error(y)
    assert search.max_ulp == pytest.approx(abs(true), abs=1e-4)


def test_the_seed_alone_decides():
    one, two, other = (
        ulpwatch.audit(
            "libm", "erfc", "f64", "search", range="1:2", budget=1e5, seed=seed, workers=n
        ).results[0]
        for seed, n in ((7, 1), (7, 2), (8, 1))
    )
    assert one == two
    assert (one.budget, one.seed) == (100_000, 7)
    assert one.misrounded != other.misrounded


def test_two_inputs_stay_in_the_range():
    def subject(x, x2):
        assert (abs(x) <= 3).all() & (abs(x2) <= 3).all()
        return exact("gelu", x + x2)

    standard, search = (
        audited(subject, "add_gelu", "f32", sweep="search", range="-3:3", budget=budget)
        for budget in (0, 2**18)
    )
    assert search.max_ulp > standard.max_ulp


@pytest.mark.parametrize(
    ("options", "message"),
    [({"budget": 5}, "`search` sweep only"), ({"sweep": "search", "budget": 0}, "budget")],
)
def test_bad_budgets(options, message):
    with pytest.raises(ulpwatch.UlpwatchError, match=message):
        ulpwatch.audit("libm", "erf", "f64", **options)
