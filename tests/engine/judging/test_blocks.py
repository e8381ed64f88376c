"""The fast float32 pass must give the figures that judging each input gives."""

import math

import numpy as np
import pytest

from tests.helpers import ONE_INPUT, TYPICAL, judged, quick_or_slow, spelt, vectors
from ulpwatch.engine.inputs.batches import InputList, InputRun
from ulpwatch.engine.judging import blocks
from ulpwatch.engine.model import tally
from ulpwatch.reference import functions, rounded
from ulpwatch.reference.formats import FORMATS

F32 = FORMATS["float32"]

SIZES = [0, 2**-126, 2**-125, 1e-20, 2**-24, 1e-4, 0.5, 0.7518, 1, 1.4142, 3.9, 9.3, 13.15, 14.3]
SIZES += [3, 2**24, 87.3, 104, 2**40, math.inf]


def shifted(y, steps):
    return (y.view(np.int32) + steps.astype(np.int32)).view(np.float32)


SUBJECTS = {
    "right": lambda y, key: y,
    "noisy": lambda y, key: shifted(y, key % 5 - 2),
    "one off": lambda y, key: shifted(y, key * 0 + 1),
    "sparse": lambda y, key: np.where(key % 9001 == 0, np.float32([np.nan, 0, np.inf])[key % 3], y),
    "zero": lambda y, key: np.zeros_like(y),
    "negated": lambda y, key: -y,
    "constant": lambda y, key: np.full_like(y, 3e9),
}


def both_ways(name, spans, subject, out=None):
    listed = [InputList(np.arange(s.first, s.first + s.size)[None]) for s in spans]
    function = functions.lookup(name).writing(out, F32)
    return (judged(function, F32, chunks, subject) for chunks in (spans, listed))


def assert_same(fast, slow):
    for field in ("inputs", "measured", "misrounded", "saturated"):
        np.testing.assert_array_equal(fast[field], slow[field], err_msg=field)
    for field in ("count", "low", "high", "onset"):
        np.testing.assert_array_equal(fast["faults"][field], slow["faults"][field], err_msg=field)
    np.testing.assert_allclose(fast["max_ulp"], slow["max_ulp"], rtol=1e-14, atol=1e-11)
    np.testing.assert_allclose(fast["max_scaled"], slow["max_scaled"], rtol=1e-7, atol=1e-6)
    means = (t["sum_ulp"] / tally.SUM_SCALE / np.maximum(t["measured"], 1) for t in (fast, slow))
    np.testing.assert_allclose(*means, rtol=1e-9, atol=1e-6)
    for field in ("max_miss", "max_relative_miss"):  # the fast pass gives a bound
        assert (fast[field] >= slow[field] * (1 - 1e-12)).all(), field
        assert (fast[field] <= slow[field] * 4)[slow[field] < 1e300].all(), field
    np.testing.assert_array_equal(fast["histogram"].sum(axis=1), fast["measured"])
    for tallied, other in ((fast, slow), (slow, fast)):  # an error at a bound may go either way
        upto, next_ = (t["histogram"].cumsum(axis=1) for t in (tallied, other))
        assert (upto[:, 0] == next_[:, 0]).all() & (upto[:, :-1] <= next_[:, 1:]).all()
    matters = slow["max_ulp"] > 1e-3
    np.testing.assert_allclose(fast["max_abs"][matters], slow["max_abs"][matters], rtol=1e-4)


@pytest.mark.parametrize("name", quick_or_slow(ONE_INPUT))
def test_blocks_and_single_inputs_agree(name):
    centres = np.unique(F32.ordinals(F32.round(np.array([[1.0], [-1.0]]) * SIZES)))
    spans = [InputRun(int(centre) - 8300, 16_777) for centre in centres if centre != -1]
    right = {}
    for spoil in (
        SUBJECTS.values() if name in TYPICAL else [SUBJECTS[k] for k in ("right", "noisy")]
    ):

        def subject(x, spoil=spoil):
            if (key := x[:1].tobytes() + x[-1:].tobytes()) not in right:
                right[key] = rounded(name, "f32", x)
            return spoil(right[key].copy(), x.view(np.uint32).astype(np.int64) * 40503 >> 7)

        assert_same(*both_ways(name, spans, subject))


@pytest.mark.parametrize("out", ["bfloat16", "float16", "float8_e4m3fn"])
@pytest.mark.parametrize("name", ["identity", "silu"])
def test_blocks_judge_a_narrower_output(name, out):
    sizes = [2.0**-133, 2.0**-25, 2.0**-10, 1 + 2**-8, 1 + 2**-11, 1.0625, 464, 65520, 3.39e38]
    centres = np.sort(F32.ordinals(F32.round(np.array([[1.0], [-1.0]]) * sizes)).ravel())
    spans = [InputRun(int(centre) - 20_000, 40_001) for centre in centres]
    for factor in (1, 1.004):

        def subject(x, factor=factor):
            top = FORMATS[out].largest if factor > 1 else np.inf  # a store that saturates
            return rounded(name, "f32", np.clip(x * np.float32(factor), -top, top), out_dtype=out)

        assert_same(*both_ways(name, spans, subject, FORMATS[out]))


@pytest.mark.parametrize(("name", "x"), [("hardsigmoid", 0.7), ("relu2", 1.25), ("leaky_relu", -3)])
def test_exact_ties_go_to_even_and_equal_errors_to_the_lowest_bits(name, x):
    spans = [InputRun(int(F32.ordinals(np.array([float(x)]))[0]) // 2**16 * 2**16 + 2**16, 2**16)]
    fast, slow = both_ways(name, spans, lambda x: rounded(name, "f32", x))
    assert fast["misrounded"].sum() == 0
    assert fast["max_ulp"].max() == (0.48 if name == "leaky_relu" else 0.5)
    assert spelt(fast["point"]) == spelt(slow["point"])


def test_inputs_next_to_a_midpoint():
    for (name, _), columns in vectors("hard-float32.csv").items():
        ordinals = np.unique(F32.ordinals(columns["x"]) // 2048 * 2048)
        spans = [InputRun(int(first), 2048) for first in ordinals]
        fast, slow = both_ways(name, spans, lambda x, name=name: rounded(name, "f32", x))
        assert fast["misrounded"].sum() == 0
        assert spelt(fast["point"]) == spelt(slow["point"])


@pytest.mark.parametrize("name", quick_or_slow(ONE_INPUT))
def test_the_fast_pass_takes_nearly_everything(name, monkeypatch):
    """A block that is refused is still judged rightly, so only this notices a slow path in bulk."""
    left, whole = [], blocks.judge_run
    monkeypatch.setattr(blocks, "judge_run", lambda *a: left.append(whole(*a)) or left[-1])
    spans = [InputRun(first + 2**21, 4096) for first in range(-(2**31), 2**31, 2**23)]
    judged(functions.lookup(name), F32, spans, lambda x: rounded(name, "f32", x))
    assert sum(left) < 0.002 * 4096 * len(spans)
