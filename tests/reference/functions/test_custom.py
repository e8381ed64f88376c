"""Users' own functions, written naively, against the built-in definitions of the same ones."""

import numpy as np
import pytest

import ulpwatch
from tests.helpers import cli, spelt, vectors
from ulpwatch.reference import functions, oracle, order, rounded
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import FORMATS
from ulpwatch.reference.functions import custom

NAIVE = """
import math
import mpmath
from mpmath import mp

ROOT = mp.sqrt(2)

def gelu(x): return x / 2 * (1 + mp.erf(x / ROOT))
def erf(x): return mpmath.erf(x)
def silu(x): return x / (1 + mp.exp(-x))
def softplus(x): return mp.log(1 + mp.exp(x))
def tanh(x): return (mp.exp(x) - mp.exp(-x)) / (mp.exp(x) + mp.exp(-x))

def ndtr(x): return mp.ncdf(x)
def erfc(x): return mp.erfc(x)

def gompertz(x): return x * mp.exp(-mp.exp(-x))
def conjugate(x): return (mp.sqrt(x * x + 1) - x) * x
def relu6(x): return min(max(x, 0), 6.0)
def log(x): return mp.log(x)
def sinc(x): return mp.sin(x) / x
def square(x): return x * x
def in_floats(x): return math.tanh(x) / 3
def two(x, x2): return x
def partial(x): return {}[x] if 3 < x < 4 else x
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("functions") / "Mine.py"
    path.write_text(NAIVE)
    return path


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", ["gelu", "erf", "silu", "softplus", "tanh", "ndtr", "erfc"])
def test_it_equals_the_built_in_definition(file, name, dtype):
    columns, fmt = vectors("points.csv")[name, dtype], FORMATS[dtype]
    with np.errstate(all="ignore"):
        x = np.append(columns["x"], fmt.round(np.array([3 * fmt.least, 8, 64, 256, -256])))
    mine, theirs = custom.lookup(f"{file}:{name}"), functions.lookup(name)
    found, true = (oracle.evaluate(function, fmt, x[None]) for function in (mine, theirs))
    assert spelt(found.rounded) == spelt(true.rounded)
    finite = np.isfinite(true.rounded)
    assert found.ulp_exponent[finite].tolist() == true.ulp_exponent[finite].tolist()
    assert found.offset[finite] == pytest.approx(true.offset[finite], abs=1e-6)
    normal = abs(true.rounded) >= fmt.least_normal
    ours, known = (
        np.maximum(np.ldexp(t.condition[normal], t.condition_exponent[normal]), 1)
        for t in (found, true)
    )
    assert ours == pytest.approx(known, rel=1e-5)
    assert order.bounds(mine.definition, fmt) == order.bounds(theirs.definition, fmt)


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("relu6", [-np.inf, -1, 0, 3, 8, np.inf], [0.0, 0, 0, 3, 6, 6]),
        ("log", [-1, 0, 1, np.inf, np.nan], [np.nan, -np.inf, 0, np.inf, np.nan]),
        ("gompertz", [-np.inf, -1e30, 0, 1e30], [-0.0, -0.0, 0, 1e30]),
        ("conjugate", [1e10, 3e38], [0.5, 0.5]),
        ("sinc", [0, -0.0], [1, 1]),
        ("square", [1 + 2**-12, 3e38], [1 + 2**-11, np.inf]),  # an exact tie goes to even
    ],
)
def test_corners_domains_and_ties(file, name, x, expected):
    assert spelt(rounded(f"{file}:{name}", "float32", x)) == spelt(np.float32(expected))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("in_floats", "must compute with mpmath"),
        ("two", "TypeError"),
        ("gelo", "It has: gelu, erf"),
        ("ROOT", "no function"),
    ],
)
def test_what_is_wrong_is_said(file, name, message):
    with pytest.raises(UsageError, match=message):
        rounded(f"{file}:{name}", "float32", [0.5])


def test_an_audit_gives_the_built_in_figures(file):
    names = [f"{file}:silu", "silu", f"{file}:partial"]
    run = ulpwatch.audit(lambda x: x / (1 + np.exp(-x)), names, "f16", range="-24:-0.5")
    mine, theirs, partial = run.results
    assert partial.status == "ok"  # it raises outside the range only
    assert (mine.function, len(mine.function_sha256)) == (names[0], 64)
    assert (mine.misrounded, mine.worst, mine.faults) == (
        theirs.misrounded,
        theirs.worst,
        theirs.faults,
    )
    assert {"non_monotonic", "false_zero"} <= set(mine.faults)
    for figure in ("max_ulp", "mean_ulp", "max_abs", "max_scaled_ulp"):
        assert getattr(mine, figure) == pytest.approx(getattr(theirs, figure), rel=1e-6)
    assert (
        "0.8427007929497148693412"
        in cli("explain", "Mine.py:erf", "f32", 1, cwd=file.parent).stdout
    )
