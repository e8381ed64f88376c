"""What cannot be confirmed is an error that says what to declare, and never a figure."""

import numpy as np
import pytest

import ulpwatch
from tests.helpers import cli
from ulpwatch.kernels import nvrtc
from ulpwatch.reference.errors import SubjectError, UnconfirmedError

PACKED = """
__global__ void swiglu(float* out, const float* in, int d) {
  for (int i = threadIdx.x; i < d; i += blockDim.x) {
    float gate = in[blockIdx.x * 2 * d + i], up = in[blockIdx.x * 2 * d + d + i];
    out[blockIdx.x * d + i] = gate / (1 + expf(-gate)) * up;
  }
}"""
TRITON = """
import triton, triton.language as tl
from triton.language.extra import libdevice
@triton.jit
def k(x, y, n, scale: tl.float64 = 0.1, BLOCK: tl.constexpr = 256):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, libdevice.tanh(tl.load(x + at, at < n) * scale * 10), at < n)
"""


def test_a_packed_kernel_gets_no_figure(tmp_path):
    (tmp_path / "a.cu").write_text(PACKED)
    done = cli("audit", "cuda:a.cu:swiglu@cpu", "-f", "silu", "-d", "f32", cwd=tmp_path)
    assert (done.returncode, "--signature" in done.stdout, "e37" in done.stdout) == (2, True, False)


def test_a_launch_that_crashes_says_what_to_declare(tmp_path):
    (tmp_path / "a.cu").write_text(PACKED.replace("+ d + i", "+ (1l * d << 32) + i"))
    (result,) = ulpwatch.audit(f"cuda:{tmp_path}/a.cu:swiglu@cpu", "silu", "f32").results
    assert (result.status, "--grid" in result.reason) == ("error", True)


def test_what_was_inferred_is_stored_and_can_be_declared(tmp_path):
    (tmp_path / "a.cu").write_text(PACKED.replace(" * up", "").replace("2 * d", "d"))
    case = (f"cuda:{tmp_path}/a.cu:swiglu@cpu", "silu", "f32")
    run = ulpwatch.audit(*case, range="1:1.001")
    assert ulpwatch.load_run(run.id).results[0].inferred.items() >= {
        ("signature", "y,x,cols"),
        ("grid", "rows"),
    }
    (result,) = ulpwatch.audit(*case, range="1:1.001", signature="y,x,n", grid=1, block=64).results
    assert not {"signature", "grid", "block"} & {*result.inferred}
    assert (result.max_ulp, "--grid=1 --block=64" in result.command([1])) == (
        run.results[0].max_ulp,
        True,
    )


def test_blocks_may_overlap_by_whole_warps_only(load):
    text = """__global__ void k(const float* x, float* y, int n) {
      int i = blockIdx.x * STEP + threadIdx.x; if (i < n) y[i] = x[i]; }"""
    assert load("cuda:a.cu:k", text, flags=["-DSTEP=128"]).runtime.inferred["grid"] == "n/128"
    with pytest.raises(UnconfirmedError):
        load("cuda:a.cu:k", flags=["-DSTEP=1"])


def test_a_callable_that_is_neither_the_gradient_nor_its_forward_pass(load):
    with pytest.raises(UnconfirmedError, match="--signature gradient"):
        load("torch:a.py:f", "def f(x): return x * 0 - 3", "gelu_grad")
    kernel = load("torch:a.py:f", function="gelu_grad", signature="gradient")
    assert kernel.from_host(np.ones(1, "f4")) == -3


def test_a_name_matches_whole(load, worst):
    source = "__device__ float gelu_tanh_fast(float x) { return tanhf(x); }"
    with pytest.raises(SubjectError, match="has no 'gelu'"):
        load("ptx:a.ptx:gelu", nvrtc.compile_(source, "compute_80", ["-rdc=true"]).code.decode())
    assert worst("ptx:a.ptx:gelu_tanh_fast") < 2
    half = (
        "declare float @tanhf(float)\ndefine float @half(float %x) "
        "{ %y = call float @tanhf(float %x) ret float %y }"
    )
    assert worst("llvm:a.ll:@half", half) < 2


def test_a_triton_scalar_keeps_its_default_and_its_type(load, worst):
    assert worst("triton:a.py:k", TRITON, dtype="float64") < 4
    assert load("triton:a.py:k", dtype="float64").runtime.held_constant == ("scale at 0.1",)


@pytest.mark.parametrize(
    "table", ["__device__ float table[2];", "__constant__ float table[2] = {1, 1};"]
)
def test_a_table_that_the_host_fills_is_an_error(load, table):
    text = f"""{table}
    __device__ float f(float x) {{ return x * table[x > 0]; }}
    void fill(float* values) {{ cudaMemcpyToSymbol(table, values, 8); }}"""
    with pytest.raises(SubjectError, match="`table`, which other code fills"):
        load("cuda:a.cu:f", text)


@pytest.mark.parametrize("subject", ["cuda:a.cu:f", "python:a.py:f"])
def test_utf_16_is_refused_by_name(tmp_path, subject):
    (tmp_path / subject.split(":")[1]).write_text("// f\n", "utf-16")
    done = cli("audit", subject, "-f", "erf", "-d", "f32", cwd=tmp_path)
    assert (done.returncode, "UTF-16" in done.stdout + done.stderr) == (2, True)


def test_torchs_device_names_the_maker_where_mkl_goes_by_it(load):
    import torch

    assert ("MKL on" in load("torch").runtime.device_name) == torch.backends.mkl.is_available()


def test_a_table_of_zeros_is_a_table(worst):
    text = (
        "__device__ float z[2] = {0}; __device__ float f(float x) { return tanhf(x) + z[x > 0]; }"
    )
    assert worst("cuda:a.cu:f", text) < 2
