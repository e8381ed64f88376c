"""Faults planted in kernels that were not perfect to begin with. The gate must fail on each."""

import json

import pytest

from tests.helpers import cli

pytestmark = pytest.mark.slow

PYTHON = """
import numpy as np
f = np.float32

def erf(x):
    a = np.abs(x)
    s = a * a
    small = a * (f(1.1283792) + s * (f(-0.37612638) + s * (f(0.11283792) - s * f(0.026866172))))
    t = 1 / (1 + f(0.3275911) * a)
    p = f(-1.453152027) + t * f(1.061405429)
    p = t * (f(0.254829592) + t * (f(-0.284496736) + t * (f(1.421413741) + t * p)))
    return np.copysign(np.where(a < f(0.2), small, 1 - p * np.exp(-s)), x)

def gelu(x):
    y = f(0.5) * x * (1 + erf(x * f(0.70710678)))
    return y

def off(y, where, steps):
    return np.where(where, (y.view(np.int32) + steps).view(f), y)
"""
CUDA = """
__device__ float gelu(float x) {
  float y;
  if (x > 6.0f) y = x;
  else if (fabsf(x) < 0x1p-12f) y = x * fmaf(x, 0.39894228f, 0.5f);
  else y = x / 2.0f * (1.0f + erff(x / 1.41421356f));
  return y;
}
extern "C" __global__ void kernel(const float* in, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = gelu(in[i]);
}
"""


def giving(expression, end=""):
    return f"return y{end}", f"return {expression}{end}"


IN_PYTHON = {
    "low bits of the first coefficient": ("1.1283792", "1.1283795"),
    "low bits of a middle coefficient": ("0.254829592", "0.2548298"),
    "low bits of the scale": ("0.70710678", "0.7071069"),
    "threshold moved up": ("f(0.2)", "f(0.4)"),
    "threshold moved down": ("f(0.2)", "f(0.1)"),
    "last term dropped": (" - s * f(0.026866172)", ""),
    "exp in half precision": ("np.exp(-s)", "np.exp(-s).astype(np.float16).astype(f)"),
    "overflowing order": ("f(0.5) * x * (1 +", "f(0.25) * (2 * x) * (1 +"),
    "subnormal outputs flushed": giving("np.where(abs(y) < 2.0**-126, y * 0, y)"),
    "narrow band of NaN": giving("np.where((x > 2.5) & (x < 2.501), f('nan'), y)"),
    "narrow band of infinity": giving("np.where((x > 40) & (x < 40.02), f('inf'), y)"),
    "3 ULP in one binade": giving("off(y, (x >= 1) & (x < 2), 3)"),
    "1 ULP in a far binade": giving("off(y, (x >= 2.0**60) & (x < 2.0**61), 1)"),
    "1 ULP at one input": giving("off(y, x == 16, 1)"),
    "tail cut earlier": giving("np.where(x < -4.5, f(-0.0), y)"),
    "wrong sign in the tail": giving("np.where(x < -5, -y, y)"),
    "sign of zero lost": giving("y + f(0)"),
    "NaN swallowed": giving("np.where(np.isnan(x), f(0), y)"),
    "clamped to half's range": giving("np.minimum(y, f(65504))"),
    "wrong when strided": giving("off(y, not x.flags.c_contiguous, 64)"),
    "random last bit": giving("off(y, np.random.default_rng().random(x.shape) < 0.01, 1)"),
}
IN_CUDA = {
    "low bits of a constant": ("1.41421356f", "1.4142133f"),
    "low bits of a half": ("0.5f)", "0.50000006f)"),
    "upper threshold moved": ("6.0f", "5.0f"),
    "lower threshold moved": ("0x1p-12f", "0x1p-6f"),
    "series term dropped": ("fmaf(x, 0.39894228f, 0.5f)", "0.5f"),
    "approximate division": ("x / 1.41421356f", "__fdividef(x, 1.41421356f)"),
    "the tanh form": ("erff(x / 1.41421356f)", "tanhf(0.7978846f * (x + 0.044715f * x * x * x))"),
    "rounded toward zero": ("x * fmaf(x, 0.39894228f, 0.5f)", "x * __fmaf_rz(x, 0.39894228f, .5f)"),
    "narrow band of NaN": giving("x > -0.301f && x < -0.3f ? __int_as_float(-1) : y", ";"),
    "3 ULP in one binade": giving("x >= 2 && x < 4 ? __int_as_float(__float_as_int(y)+3) : y", ";"),
    "last bits cleared": giving("__int_as_float(__float_as_int(y) & ~3)", ";"),
    "fmax eats NaN": giving("fmaxf(y, -1.0f)", ";"),
    "odd tail unwritten": ("i < n)", "i < n && (i < (n & ~3) || n > 4000))"),
    "fast math": "--use_fast_math",
    "flush to zero": "--ftz=true",
    "imprecise division": "--prec-div=false",
}
MUTANTS = [("python", *each) for each in IN_PYTHON.items()]
MUTANTS += [("cuda", *each) for each in IN_CUDA.items()]
CONTROLS = [("python", "a comment", ("f = np", "# new\nf = np")), ("cuda", "a macro", "-DUNUSED")]


def write(folder, planted):
    tables, names = ['device = "cpu"'], {}
    for number, (kind, name, change) in enumerate(MUTANTS + CONTROLS):
        source, file, entry = (PYTHON, "py", "gelu") if kind == "python" else (CUDA, "cu", "kernel")
        flags = [change] * (planted and isinstance(change, str))
        if planted and not flags:
            assert source.count(change[0]) == 1, name
            source = source.replace(*change)
        (folder / f"k{number}.{file}").write_text(source)
        names[subject := f"{kind}:k{number}.{file}:{entry}"] = f"{kind}: {name}"
        tables.append(
            f'[[case]]\nsubject = "{subject}"\nfunction = "gelu"\ndtype = "f32"\nflags = {flags}'
            '\nsweep = "standard"'
        )
    (folder / "ulpwatch.toml").write_text("\n".join(tables))
    return names


def test_every_mutant_fails_the_gate_and_no_control_does(tmp_path):
    write(tmp_path, planted=False)
    assert cli("gate", "--update", "--workers", 2, cwd=tmp_path).returncode == 0
    entries = json.loads((tmp_path / "ulpwatch.baseline.json").read_text())["cases"]
    for entry in entries:  # the tail hides every one of these from the overall maximum
        assert max(region[2] or 0 for region in entry["regions"].values()) > 1e7

    names = write(tmp_path, planted=True)
    done = cli("gate", "--json", "--workers", 2, cwd=tmp_path)
    statuses = {names[case["subject"]]: case["status"] for case in json.loads(done.stdout)["cases"]}
    expected = ["worse"] * len(MUTANTS) + ["same"] * len(CONTROLS)
    assert statuses == dict(zip(names.values(), expected, strict=True))
    assert (done.returncode, len(MUTANTS) >= 30) == (1, True)
