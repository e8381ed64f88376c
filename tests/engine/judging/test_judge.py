"""The judge against the definitions, written out again here in the plainest way."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from mpmath import mp

import ulpwatch
from tests.helpers import fault_counts, judged
from ulpwatch.engine.inputs import sweeps
from ulpwatch.engine.inputs.batches import InputList, InputRun
from ulpwatch.engine.model import tally
from ulpwatch.reference import exact, functions, regions, rounded
from ulpwatch.reference.definition import real
from ulpwatch.reference.formats import FORMATS, widen

RANGES = {
    "erf": (-1, 1),
    "erfc": (0, 2),
    "erfinv": (-math.inf, math.inf),
    "gelu": (-0.16997120747990366, math.inf),
    "gelu_grad": (-0.12890414518515442, 1.1289041451851544),
}


def plain_judge(function, fmt, x, y):
    """`x` ascends."""
    low, high = (b if math.isinf(b) else fmt.round(np.array(b)) for b in RANGES[function.name])
    faults, errors, misrounded = Counter(), [], 0
    truths = [exact.evaluate(function.call([value]), fmt, with_lead=True)[0] for value in x]
    for a, b, truth in zip(x, y, truths, strict=True):
        r = truth.rounded
        subnormal = [0 < abs(value) < fmt.least_normal for value in (a, r)]
        met = {
            "nan": math.isnan(b) and not math.isnan(r),
            "inf": math.isinf(b) and b != r,
            "missed_special": not math.isfinite(r) and math.isfinite(b),
            "wrong_sign": b * r < 0,
            "false_zero": b == 0 and math.isfinite(r) and r != 0 and not any(subnormal),
            "flushed": b == 0 and r != 0 and any(subnormal),
            "zero_sign": b == r == 0 and math.copysign(1, b) != math.copysign(1, r),
            "out_of_range": b < low or b > high,
        }
        faults.update(name for name, is_met in met.items() if is_met)
        misrounded += not (b == r or (math.isnan(b) and math.isnan(r)))
        if (error := truth.error(b)) is not None:
            defined = a != 0 and math.isfinite(a)
            divisor = (
                max(1, float(exact.condition(function.definition, mp.mpf(a)))) if defined else 1
            )
            errors.append((abs(error), abs(error) * 2.0**truth.ulp_exponent, abs(error) / divisor))
    for (t0, y0), (t1, y1) in pairwise(zip(truths, y, strict=True)):
        with mp.workprec(200):
            rise = real(t1.lead - t0.lead) + (t1.remainder - t0.remainder)
        if (rise > 0 and y1 < y0) or (rise < 0 and y1 > y0):
            faults["non_monotonic"] += 1
    return faults, misrounded, np.array(errors)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("name", RANGES)
def test_a_subject_with_every_fault(name, dtype):
    function, fmt, rng = functions.lookup(name), FORMATS[dtype], np.random.default_rng(3)
    x = widen(fmt.at(np.arange(-128, 128)))
    r = widen(rounded(name, dtype, x))
    near = widen(fmt.at(np.clip(fmt.ordinals(r) + rng.integers(-2, 3, 256), -128, 127)))
    specials = rng.choice([0.0, -0.0, math.nan, fmt.overflow, -fmt.overflow, 3.0], 256)
    y = np.choose(rng.choice(4, 256, p=[0.3, 0.3, 0.1, 0.3]), [r, near, -r, specials])
    lookup = fmt.narrow(y)

    def subject(inputs):
        signed = inputs.view(np.int8).astype(int)
        return lookup[np.where(signed < 0, -1 - (signed & 127), signed) + 128]

    # Small chunks, so that many neighbours meet only when the chunks are added up.
    total = tally.total(judged(function, fmt, InputRun(-128, 256).split(16), subject))
    faults, misrounded, errors = plain_judge(function, fmt, x.tolist(), y.tolist())
    assert fault_counts(total) == faults
    assert len(faults) >= 5
    assert (total["inputs"], total["misrounded"], total["measured"]) == (
        256,
        misrounded,
        len(errors),
    )
    found = (total["max_ulp"], total["max_abs"], total["max_scaled"])
    assert found == pytest.approx(errors.max(axis=0), rel=1e-9)
    assert total["sum_ulp"] / tally.SUM_SCALE == pytest.approx(errors[:, 0].sum())


def test_errors_are_capped_and_scaled_before_the_cap():
    function, fmt = functions.lookup("gelu"), FORMATS["float64"]
    assert ulpwatch.measure("gelu", "f64", [-50.0], [-1.0])["ulp_error"][0] == -1e300
    chunk = InputList(fmt.ordinals(np.array([[-1e200]])))
    total = tally.total(judged(function, fmt, [chunk], lambda x: x))
    assert (total["max_ulp"], total["max_abs"]) == (1e300, 1e200)
    assert total["max_scaled"] == pytest.approx(math.ldexp(1e-200, 1074))  # the divisor is x^2


def test_a_tie_goes_to_the_lowest_bits():
    function, fmt = functions.lookup("erf"), FORMATS["float16"]
    chunks = sweeps.plan(function, fmt, "standard", None).chunks

    def subject(x):
        return np.where(np.isin(abs(x), [40, 50]), x / abs(x) / 2, rounded("erf", "f16", x))

    total = tally.total(judged(function, fmt, chunks, subject))
    assert (total["point"][0], total["max_ulp"]) == (40, 1024)


def test_two_inputs_fall_in_the_region_of_their_exact_sum():
    function, fmt = functions.lookup("add_gelu"), FORMATS["float64"]
    pairs = np.array([[4.0, 4.0, fmt.largest, math.inf], [-1e-300, 0.0, fmt.largest, -math.inf]])
    bins = judged(function, fmt, [InputList(fmt.ordinals(pairs))], lambda x, x2: -x)
    names = [regions.layout(fmt).region[number] for number in bins["inputs"].nonzero()[0]]
    assert names == ["+[2^1, 2^2)", "+[2^2, 2^3)", "+[2^904, 2^1025)", "nan"]
    assert "non_monotonic" not in fault_counts(tally.total(bins))
