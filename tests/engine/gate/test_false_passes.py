"""Broken kernels that a trial or an allowance could excuse. The gate must exit 1 on each."""

import json

import pytest

from tests.engine.gate.test_gate import CASE, HOLED, Repository, whats
from tests.helpers import cli
from ulpwatch.engine.gate import baseline

CUDA = """
#include <cuda_fp16.h>
__global__ void plain(const half* x, half* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = erff(x[i]);
}
__global__ void paired(const half* x, half* y, int n) {
  int k = 2 * (blockDim.x * blockIdx.x + threadIdx.x);
  if (k + 1 < n && (size_t)x % 4 == 0 && (size_t)y % 4 == 0) {
    float2 v = __half22float2(*(const half2*)(x + k));
    *(half2*)(y + k) = __floats2half2_rn(erff(v.x), erff(v.y));
  } else for (int j = k; j < k + 2 && j < n; ++j) y[j] = erff(x[j]);
}
__global__ void looping(const half* x, half* y, int n) {
  for (int m = threadIdx.x + blockIdx.x * blockDim.x; m < n; m += gridDim.x * blockDim.x)
    y[m] = erff(x[m]);
}
__global__ void rows(half* y, const half* x, int d) {
  for (int c = threadIdx.x; c < d; c += blockDim.x)
    y[blockIdx.x * d + c] = erff(x[blockIdx.x * d + c]);
}
"""
TRITON = """
import triton, triton.language as tl
from triton.language.extra import libdevice
@triton.jit
def masked(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, mask=at < n).to(tl.float32)
    tl.store(y + at, libdevice.erf(v), at < n)
"""
BROKEN = {  # the kernel, a change to it, and what the gate must then name
    "no guard": ("plain", "if (i < n) ", "", "out_of_bounds"),
    "one too many": ("plain", "i < n", "i <= n", "out_of_bounds"),
    "rounded up": ("plain", "i < n", "i < (n + 7) / 8 * 8", "out_of_bounds"),
    "before the start": (
        "plain",
        "if (i < n)",
        "if (!i) y[-1] = x[0]; if (i < n)",
        "out_of_bounds",
    ),
    "no store mask": ("masked", ", at < n)", ")", "out_of_bounds"),
    "no load mask": ("masked", ", mask=at < n", "", "out_of_bounds"),
    "tail at zero": (
        "paired",
        "y[j] = erff(x[j])",
        "y[j] = erff(x[j]) + (n == j + 1 && !x[j])",
        "layout_dependent",
    ),
    "tail at -inf": (
        "paired",
        "y[j] = erff(x[j])",
        "y[j] = erff(x[j]) + (n == j + 1 && __hisinf(x[j]) < 0)",
        "layout_dependent",
    ),
    "every row from the first": ("rows", "x[blockIdx.x * d + c]", "x[c]", "confirmed"),
    "adds": ("plain", "y[i] =", "y[i] +=", "output added to"),
    "index": ("plain", "blockIdx.x * blockDim.x +", "blockIdx.x +", "confirmed"),
    "no stride": ("looping", "m += gridDim.x * blockDim.x", "m = n", "grid n/256"),
    "y unchecked": ("paired", " && (size_t)y % 4 == 0", "", "layout_dependent"),
    "neither checked": ("paired", " && (size_t)x % 4 == 0 && (size_t)y % 4 == 0", "", "offsets"),
    "writes its input": (
        "plain",
        "y[i] = erff(x[i])",
        "y[i] = erff(x[i]); if (i == 4098 && i < n) ((half*)x)[i] = 0",
        "input_changed",
    ),
}


@pytest.mark.slow
def test_a_broken_launch_or_guard_fails(tmp_path):
    def write(broken):
        tables = ['device = "cpu"']
        for k, (name, (kernel, old, new, _)) in enumerate(BROKEN.items()):
            kind, file, text = (
                ("triton", "py", TRITON) if kernel == "masked" else ("cuda", "cu", CUDA)
            )
            assert text.count(old) == 1, name
            (tmp_path / f"k{k}.{file}").write_text(text.replace(old, new) if broken else text)
            subject = f"{kind}:k{k}.{file}:{kernel}"
            tables.append(
                f'[[case]]\nname="{name}"\nsubject="{subject}"\nfunction="erf"\ndtype="f16"'
            )
        (tmp_path / "ulpwatch.toml").write_text("\n".join(tables))

    write(broken=False)
    assert cli("gate", "--update", "--workers", 2, cwd=tmp_path).returncode == 0
    assert not any(each.findings for each in baseline.read(tmp_path / "ulpwatch.baseline.json"))
    write(broken=True)
    done = cli("gate", "--json", "--workers", 2, cwd=tmp_path)
    for case in json.loads(done.stdout)["cases"]:
        worse = [change for change in case["changes"] if change["direction"] == "worse"]
        assert BROKEN[case["subject"]][3] in json.dumps(worse), case
    assert done.returncode == 1


def where(condition, value, otherwise="y"):
    return f"np.where({condition}, x.dtype.type({value}), {otherwise})"


@pytest.mark.parametrize(
    ("before", "after", "allow"),
    [
        (where("(x >= 32) & (x <= 44)", "'nan'"), where("(x >= 32) & (x <= 44)", 0.5), []),
        (HOLED, where("x > 100", 0.9), []),
        (HOLED, where("(x > 90) & (x <= 100)", 0.99), ["nan"]),
        (where("abs(x) < 6e-5", 0), where("abs(x) < 6e-5", -0.1), ["flushed", "zero_sign"]),
        ("y", where("x == 3", 0), ["false_zero"]),
        ("y", where("x.size == 1", -7), ["layout_dependent"]),
        ("y", where("x == 3", -1), ["wrong_sign"]),
        ("y", where("x == 3", 7), ["out_of_range"]),
    ],
    ids=range(8),
)
def test_neither_mending_nor_an_allowance_excuses_a_new_error(tmp_path, before, after, allow):
    repository, cases = Repository(tmp_path), f"{CASE}allow = {allow}"
    repository.write(before, cases).update()
    assert repository.write(after, cases).gate().exit_code == 1


def test_a_path_that_already_differs_may_not_get_worse(tmp_path):
    repository, strided = (
        Repository(tmp_path),
        "y if x.flags.c_contiguous else y * x.dtype.type({})",
    )
    repository.write(strided.format(1.001)).update()
    assert whats(repository.write(strided.format(1.01)).gate()) == {"probe_ulp"}
    assert repository.write().gate().cases[0].status == "better"


def test_a_pass_says_what_it_covered(tmp_path):
    (tmp_path / "k.cu").write_text(
        "__device__ double f(double x, double up) { return erf(x) * up; }"
    )
    case = (
        'subject="cuda:k.cu:f@cpu"\nfunction="erf"\ndtype="f64"\nsignature="x,1"\nrange="0:1e-300"'
    )
    repository = Repository(tmp_path).write(cases=f"[[case]]\n{case}")
    repository.update()
    done = repository.run("--junit", "a.xml", "--markdown", "a.md", "--html", "a.html")
    assert done.returncode == 0
    for text in (
        done.stdout,
        *((tmp_path / f"a.{end}").read_text() for end in ("xml", "md", "html")),
    ):
        for part in (
            "a sample of",
            "in 0:1e-300",
            "emulated",
            "lengths",
            "held constant: parameter 2 at 1",
        ):
            assert part in text


def test_a_modelled_result_passes_no_budget(tmp_path):
    (tmp_path / "k.cu").write_text("__device__ float f(float x) { return tanhf(x) + 0 * sinf(x); }")
    case = 'subject="cuda:k.cu:f@cpu"\nfunction="tanh"\ndtype="f32"\nrange="1:1.001"\nmax_abs=1'
    verdict = (
        Repository(tmp_path).write(cases=f'[[case]]\n{case}\nflags="--use_fast_math"').update()
    )
    assert [change.after for change in verdict.cases[0].changes] == ["modelled"]


@pytest.mark.parametrize(
    ("before", "after", "kind", "what"),
    [
        ("(n + 7) / 8 * 8", "(n + 63) / 64 * 64", "out_of_bounds", "stray"),
        ("n / 2 * 2", "n / 8 * 8", "unwritten", "probe_ulp"),
    ],
)
def test_a_fault_that_it_had_already_may_not_grow(tmp_path, before, after, kind, what):
    case = f'[[case]]\nsubject="cuda:k.cu:plain@cpu"\nfunction="erf"\ndtype="f16"\nallow="{kind}"'
    repository = Repository(tmp_path).write(cases=case)
    (tmp_path / "k.cu").write_text(CUDA.replace("i < n", f"i < {before}"))
    repository.update()
    (tmp_path / "k.cu").write_text(CUDA.replace("i < n", f"i < {after}"))
    assert whats(repository.gate()) == {what}
