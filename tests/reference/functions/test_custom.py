"""Users' own functions, written naively, against the built-in definitions of the same ones."""

import math
import subprocess
import sys

import numpy as np
import pytest

import ulpwatch
from tests.helpers import cli, quick_or_slow, spelt, vectors
from ulpwatch.engine.inputs import sweeps
from ulpwatch.reference import functions, oracle, order, rounded
from ulpwatch.reference.errors import UsageError
from ulpwatch.reference.formats import FORMATS
from ulpwatch.reference.forms import FORMS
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
def four(x, x2, x3, x4): return x
def mish(x): return x * mp.tanh(mp.log1p(mp.exp(x)))
def hardswish(x): return x * min(max(x + 3, 0), 6) / 6
def tanhshrink(x): return x - mp.tanh(x)
def leaky_relu(x, slope=mp.mpf("0.01")): return max(x, slope * x)
def gelu_grad(x): return 7
def notch(x): return 0 if 1.3 < x < 1.3001 or x == 2.5 else x
def sin(x): return mp.sin(x)
def stairs(x): return mp.floor(4 * x) / 4
def late(x): return x - 1e300
def fma(x, x2, x3): return x * x2 + x3
def shifted(x): return max(3 * x - 1.5, x)
def swiglu(x, x2): return silu(x) * x2
def swiglu_backward(x, x2, x3): return mp.diff(silu, x) * x2 * x3

def partial(x): return {}[x] if 3 < x < 4 else x
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("functions") / "Mine.py"
    path.write_text(NAIVE)
    return path


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    "name", quick_or_slow(["gelu", "erf", "silu", "softplus", "tanh", "ndtr", "erfc"])
)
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
    assert order.bounds(mine, fmt) == order.bounds(theirs, fmt)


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
        ("four", "1 to 3"),
        ("swiglu_mul_backward", "would have 4 inputs"),
        ("gelo", "It has: gelu, erf"),
        ("ROOT", "no function"),
    ],
)
def test_what_is_wrong_is_said(file, name, message):
    with pytest.raises(UsageError, match=message):
        rounded(f"{file}:{name}", "float32", [0.5])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["mish", "hardswish", "tanhshrink", "leaky_relu"])
def test_it_takes_every_form_and_gets_a_table(file, name, form):
    fmt, spelling = FORMATS["bfloat16"], form.replace("F", name)
    mine, theirs = custom.lookup(f"{file}:{spelling}"), functions.lookup(spelling)
    assert (mine.name, mine.form) == (f"{file}:{spelling}", theirs.form)
    inputs = sweeps.plan(theirs, fmt, "standard", None).sample.values(fmt)
    found, true = (oracle.evaluate(function, fmt, inputs) for function in (mine, theirs))
    assert spelt(found.rounded + 0) == spelt(
        true.rounded + 0
    )  # an exact zero's sign is a convention
    finite = np.isfinite(true.rounded)
    assert (found.ulp_exponent == true.ulp_exponent)[finite].all()
    assert found.by_table.mean() > 0.99


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("sin_grad", [1e100], math.cos(1e100)),
        ("stairs_grad", [0.25], 0.0),
        ("late", [math.inf], math.inf),
        ("fma", [math.inf, 1, -1e300], math.inf),
        ("fma", [-math.inf, -1e-300, -1], math.inf),
        ("fma", [math.inf, 1, -math.inf], math.nan),
        ("fma", [0, math.inf, 1], math.nan),
        ("fma", [math.inf, 0, 1], math.nan),
        ("swiglu", [-math.inf, 1e300], -0.0),
    ],
)
def test_far_and_infinite_inputs(file, name, inputs, expected):
    found = custom.lookup(f"{file}:{name}").exact(FORMATS["float64"], inputs).rounded
    assert found.hex() == expected.hex()


def test_its_own_name_comes_before_a_form_and_a_built_in(file):
    assert rounded(f"{file}:gelu_grad", "f32", 1) == 7
    assert rounded(f"{file}:leaky_relu_grad(slope=0.25)", "f32", -1) == 0.25


def test_a_table_keeps_a_narrow_feature_that_the_code_names(file):
    x = np.float32([1.29, 1.30005, 2.5, 2.5000002])
    assert rounded(f"{file}:notch", "f32", x).tolist() == (x * [1, 0, 0, 1]).tolist()


def test_a_kink_is_found_without_being_named(file):
    found = ulpwatch.measure(f"{file}:shifted_grad", "f32", [0.75] * 3 + [0.76], [1, 2, 3, 2])
    assert found["ulp_error"].tolist() == [0, 0, 0, -(2**22)]


@pytest.mark.parametrize(("name", "count"), [("swiglu", 2), ("swiglu_backward", 3)])
def test_it_may_have_up_to_three_inputs(file, name, count):
    rng = np.random.default_rng(0)
    inputs = FORMATS["bfloat16"].round(rng.normal(0, 3, (count, 200)))
    if count == 2:  # ties that only the tail decides, zeros and infinities
        inputs = np.hstack([inputs, [[1920, 1920, -np.inf, 1, -4000], [17, 19, 2, -0.0, 3]]])
    assert spelt(rounded(f"{file}:{name}", "bf16", *inputs)) == spelt(
        rounded(name, "bf16", *inputs)
    )
    if count == 2:
        gradients = (
            rounded(each, "bf16", *inputs[:, :50])
            for each in (f"{file}:swiglu_grad", "silu_backward")
        )
        assert spelt(next(gradients)) == spelt(next(gradients))


def test_an_edit_to_a_module_that_it_imports_makes_a_new_table(tmp_path):
    (tmp_path / "f.py").write_text("import helper\ndef f(x): return helper.g(x)")
    for edge in (100, 200):
        (tmp_path / "helper.py").write_text(f"def g(x): return min(x, {edge})")
        code = "import ulpwatch; print(ulpwatch.reference.rounded('f.py:f', 'f32', 300))"
        assert float(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)) == edge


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
