import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import every_value, spelt
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import FORMATS, lookup, widen

formats = st.sampled_from(list(FORMATS.values()))


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        *[(s, "float32") for s in ("f32", "FP32", " float ", "torch.float32", np.float32)],
        *[(s, "float16") for s in ("half", "fp16", "torch.half", np.dtype("float16"))],
        *[(s, "bfloat16") for s in ("bf16", "BFloat16", ml_dtypes.bfloat16)],
        *[(s, "float64") for s in ("double", "np.float64", float)],
        *[(s, "float8_e4m3fn") for s in ("e4m3", "fp8_e4m3", "torch.float8_e4m3fn")],
        ("f8e5m2", "float8_e5m2"),
    ],
)
def test_spellings(spelling, name):
    assert lookup(spelling).name == name


@pytest.mark.parametrize("fmt", FORMATS.values(), ids=FORMATS)
def test_limits_are_the_dtypes_own(fmt):
    info = ml_dtypes.finfo(fmt.dtype)
    assert (fmt.largest, fmt.least_normal, fmt.least, fmt.bits) == (
        float(info.max), float(info.smallest_normal), float(info.smallest_subnormal), info.bits,
    )  # fmt: skip


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16"])
def test_ordinals_ascend(name):
    fmt = FORMATS[name]
    values = widen(every_value(fmt))
    values = values[~np.isnan(values)]
    in_order = values[np.argsort(fmt.ordinals(values))]
    assert (in_order[1:] >= in_order[:-1]).all()
    assert spelt(fmt.at(fmt.ordinals(values))) == spelt(values)
    assert spelt(fmt.at(np.array([-1, 0]))) == spelt([-0.0, 0.0])


@given(formats, st.floats(-2, 2).filter(bool), st.integers(-160, 130))
def test_the_two_roundings_agree(fmt, digits, exponent):
    value = math.ldexp(digits, exponent) or digits
    assert spelt(fmt.round(np.array([value]))) == spelt([fmt.round_exact(Fraction(value))])


@pytest.mark.parametrize(
    ("dtype", "text", "value"),
    [
        ("f32", "1.00000005960464477539062500001", 1 + 2**-23),  # a tie after float64
        ("f32", "0x1.000001000000000001p0", 1 + 2**-23),
        ("f32", "-0X1.6P+2", -5.5),
        ("f16", "0x10", 16),
        ("f16", "65519.99", 65504),
        ("f16", "65520", math.inf),
        ("f16", "\N{MINUS SIGN}1e-9", -0.0),
        ("e4m3", "464", 448),
        ("e4m3", "500", math.nan),
        ("f64", "-1e999999999", -math.inf),
    ],
)
def test_text_is_rounded_once(dtype, text, value):
    assert spelt([lookup(dtype).parse(text)]) == spelt([value])


@given(formats, st.integers(0, 2**64 - 1))
def test_what_is_shown_reads_back(fmt, bits):
    (value,) = widen(np.array([bits % 2**fmt.bits], f"uint{fmt.bits}").view(fmt.dtype)).tolist()
    assert spelt([fmt.parse(fmt.show(value))]) == spelt([value])


@pytest.mark.parametrize("text", ["", "one", "1,5", "0x", "1" * 2000])
def test_bad_numbers(text):
    with pytest.raises(UsageError, match="number"):
        FORMATS["float32"].parse(text)
