import hashlib
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import every_value, judged, spelt
from ulpwatch.engine.inputs import sweeps
from ulpwatch.engine.model.ranges import checked_axis, parse_range
from ulpwatch.reference import functions, regions, sampling
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import FORMATS, widen


def inputs(name, dtype, sweep="standard", interval=None):
    plan, fmt = sweeps.plan(functions.lookup(name), FORMATS[dtype], sweep, interval), FORMATS[dtype]
    batches = [batch.arrays(fmt) for chunk in plan.chunks for batch in chunk.split(chunk.BATCH)]
    return [np.concatenate(column) for column in zip(*batches, strict=True)]


@pytest.mark.parametrize(
    ("name", "dtype", "digest"),
    [
        ("gelu", "float32", "940b449434392026"),
        ("erfinv", "float64", "3abd172d5487c798"),
        ("gelu_grad", "float64", "0f91e311eb152e87"),
        ("add_gelu", "bfloat16", "0e8a540626fb0447"),
        ("swiglu", "bfloat16", "0aa18371b00a7300"),
        ("swiglu_backward", "float32", "8ca8629fd58f9b96"),
    ],
)
def test_the_standard_inputs_do_not_move(name, dtype, digest):
    """Baselines depend on them. To change them, raise the version."""
    content = b"".join(column.tobytes() for column in inputs(name, dtype))
    assert (sampling.VERSION, hashlib.sha256(content).hexdigest()[:16]) == (2, digest)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("erf", "float32"), ("erf", "float64"), *[("add_gelu", d) for d in ("bfloat16", "float32")]],
)
def test_every_region_is_sampled(name, dtype):
    function, fmt = functions.lookup(name), FORMATS[dtype]
    bins = judged(
        function, fmt, sweeps.plan(function, fmt, "standard", None).chunks, lambda *x: x[0]
    )
    counts = Counter()
    for region, count in zip(regions.layout(fmt).region, bins["inputs"], strict=True):
        counts[region] += count
    single = {"-inf", "-0", "+0", "+inf", "nan"}
    assert all(counts[region] for region in single)
    assert min(count for region, count in counts.items() if region not in single) >= 4096


def test_every_float64_binade_and_edge_is_there():
    (x,) = inputs("gelu_grad", "float64")
    powers = np.ldexp(1.0, np.arange(-1074, 1024))
    root = float(functions.lookup("gelu_grad").shape.roots[0])
    edges = [*powers, *-np.nextafter(powers, 0), root, np.nextafter(root, 0), -math.inf]
    assert np.isin(edges, x).all()


@pytest.mark.parametrize("name", ["swiglu", "swiglu_backward"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e5m2"])
def test_every_narrow_x_meets_operands_of_both_signs_and_every_scale(name, dtype):
    fmt, (x, *others) = FORMATS[dtype], inputs(name, dtype)
    for operand in map(widen, others):
        size = abs(operand)
        tiny, huge = (size > 0) & (size < 8 * fmt.least_normal), size > fmt.largest / 4
        for wanted in (tiny, huge & np.isfinite(size), operand == 1):
            assert len(np.unique(x[wanted].view(f"u{x.itemsize}"))) == 2**fmt.bits
    for wanted in (widen(others[0]) < 0, widen(others[0]) > 0):
        assert len(np.unique(x[wanted].view(f"u{x.itemsize}"))) == 2**fmt.bits


def test_each_other_operand_takes_every_16_bit_number():
    for operand in inputs("swiglu_backward", "float16")[1:]:
        assert len(np.unique(operand[np.isfinite(operand)].view(np.uint16))) == 2**16 - 2**11


def test_a_cast_meets_its_ties():
    function = functions.lookup("identity").writing(FORMATS["bfloat16"], FORMATS["float32"])
    chunks = sweeps.plan(function, FORMATS["float32"], "standard", None).chunks
    bits = np.concatenate([chunk.arrays(FORMATS["float32"])[0] for chunk in chunks]).view(np.uint32)
    assert np.isin(np.arange(0x7F80) << 16 | 0x8000, bits).all()


def test_regions():
    names = list(dict.fromkeys(regions.layout(FORMATS["float32"]).region))
    positive = names[names.index("+0") :]
    assert positive[:4] == ["+0", "+subnormal", "+[2^-126, 2^-124)", "+[2^-124, 2^-108)"]
    assert positive[9:12] == ["+[2^-28, 2^-12)", "+[2^-12, 2^-11)", "+[2^-11, 2^-10)"]
    assert positive[29:31] == ["+[2^7, 2^8)", "+[2^8, 2^24)"]


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float16", "bfloat16"])
def test_narrow_formats_are_swept_whole(dtype):
    (x,) = inputs("erf", dtype)
    assert sorted(x.view(f"u{x.itemsize}")) == list(range(2 ** FORMATS[dtype].bits))


def test_every_fp8_pair_is_swept():
    x, x2 = (column.view(np.uint8).astype(int) for column in inputs("add_gelu", "float8_e5m2"))
    assert sorted(x * 256 + x2) == list(range(2**16))


bound = st.floats(allow_nan=False) | st.floats(-8, 8) | st.floats(-1e-7, 1e-7)


@given(st.sampled_from(["float8_e4m3fn", "float8_e5m2", "float16"]), bound, bound)
def test_a_range_takes_just_the_values_in_it(dtype, a, b):
    low, high = sorted((a, b))
    values = widen(every_value(FORMATS[dtype]))
    wanted = values[(low <= values) & (values <= high)]
    if len(wanted):
        assert sorted(spelt(inputs("erf", dtype, "exhaustive", (low, high))[0])) == sorted(
            spelt(wanted)
        )
    else:
        with pytest.raises(UsageError, match="lies in the range"):
            inputs("erf", dtype, "exhaustive", (low, high))


@pytest.mark.parametrize("name", ["gelu", "add_gelu"])
def test_a_narrow_range_is_sampled_afresh(name):
    columns = inputs(name, "float64", "standard", (1.0, 1.001))
    assert len(columns[0]) >= 4096
    assert all(((x >= 1) & (x <= 1.001)).all() for x in columns)


@pytest.mark.parametrize(("name", "dtype"), [("erf", "float64"), ("add_gelu", "float32")])
def test_more_than_two_to_the_32_is_refused(name, dtype):
    with pytest.raises(UsageError, match=r"limit is 2\^32"):
        checked_axis(functions.lookup(name), FORMATS[dtype], "exhaustive", None)


@pytest.mark.parametrize("text", ["1", "2:1", "a:b", "nan:1", "1:2:3"])
def test_bad_ranges(text):
    with pytest.raises(UsageError, match=r"range|number"):
        parse_range(text)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_round_values_and_their_neighbours_are_swept(dtype):
    (x,) = inputs("erf", dtype)
    narrow = [widen(every_value(FORMATS[name])) for name in ("float16", "bfloat16")]
    wanted = np.concatenate([*narrow, [0.75, 1.5, 3, 5, 6, 10, 20, 0.1, -3.92, 88.7, 1e-4]])
    wanted = wanted[np.isfinite(wanted)].astype(dtype)
    for each in (wanted, np.nextafter(wanted, np.inf), np.nextafter(wanted, -np.inf)):
        assert np.isin(each, x).all()
