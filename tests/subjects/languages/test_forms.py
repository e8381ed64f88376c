"""Three inputs, and an output of another dtype, in each language."""

import pytest

from tests.helpers import audited
from ulpwatch.reference.errors import UnconfirmedError, UnsupportedError

CUDA = """
__device__ float slope(float x) { float s = 1 / (1 + expf(-x)); return s * (1 + x * (1 - s)); }
__device__ float scalar(float x, float up, float dy) { return slope(x) * up * dy; }
template <class In, class Out>
__global__ void mixed(const In* x, const In* up, const In* dy, Out* dx, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) dx[i] = Out(scalar(x[i], up[i], dy[i]));
}
template <class Out, class In>
__device__ Out turned(In x, In up, In dy) { return Out(scalar(x, up, dy)); }
__global__ void narrowing(__nv_fp8_e4m3* y, const __nv_bfloat16* x, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = __nv_fp8_e4m3(x[i]);
}
__global__ void upstream_first(const float* dy, const float* x, float* dx, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) dx[i] = slope(x[i]) * dy[i];
}
__global__ void relu_in_place(float* x, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] = fmaxf(x[i], 0);
}
"""
C = """
#include <math.h>
double scalar(float x, float up, float dy) {
  double s = 1 / (1 + exp(-x));
  return s * (1 + x * (1 - s)) * up * dy;
}
void arrays(const float* x, const float* up, const float* dy, double* dx, long n) {
  for (long i = 0; i < n; i++) dx[i] = scalar(x[i], up[i], dy[i]);
}
"""
TRITON = """
import triton
import triton.language as tl

@triton.jit
def scalar(x, up, dy):
    x = x.to(tl.float32)
    s = tl.sigmoid(x)
    return s * (1 + x * (1 - s)) * up * dy

@triton.jit
def kernel(x, up, dy, dx, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    out = dx + at
    y = scalar(tl.load(x + at, at < n), tl.load(up + at, at < n), tl.load(dy + at, at < n))
    tl.store(out, y, at < n)
"""
LLVM = "define float @f(float %x, float %v) {\n  %y = fmul float %x, %v\n  ret float %y\n}"
PTX = """.version 8.0
.target sm_90
.address_size 64
.visible .func (.param .f64 y) f(.param .f32 x) {
  .reg .f32 %x; .reg .f64 %y;
  ld.param.f32 %x, [x]; cvt.f64.f32 %y, %x; st.param.f64 [y], %y; ret;
}
"""


@pytest.mark.parametrize(
    ("subject", "text", "function", "dtype", "out"),
    [
        ("cuda:a.cu:scalar", CUDA, "swiglu_backward", "float32", None),
        ("cuda:a.cu:scalar", CUDA, "swiglu_backward", "float32", "bfloat16"),
        ("cuda:a.cu:mixed", CUDA, "swiglu_backward", "bfloat16", "float32"),
        ("cuda:a.cu:turned", CUDA, "swiglu_backward", "float16", "float32"),
        ("cuda:a.cu:narrowing", CUDA, "identity", "bfloat16", "float8_e4m3fn"),
        ("cuda:a.cu:relu_in_place", CUDA, "relu", "float32", None),
        ("c:a.c:scalar", C, "swiglu_backward", "float32", "float64"),
        ("c:a.c:arrays", C, "swiglu_backward", "float32", "float64"),
        ("triton:a.py:scalar", TRITON, "swiglu_backward", "bfloat16", "float32"),
        ("triton:a.py:kernel", TRITON, "swiglu_backward", "bfloat16", "float32"),
        ("llvm:a.ll:f", LLVM, "identity_mul", "float32", "float16"),
        ("ptx:a.ptx:f", PTX, "identity", "float32", "float64"),
    ],
    ids=lambda value: value if value and len(value) < 40 else "",
)
def test_it_runs(worst, subject, text, function, dtype, out):
    assert worst(subject, text, function, dtype, out=out) < 6


def test_wgsl(worst, vulkan):
    text = "enable f16;\nfn f(x: f32, v: f32, w: f32) -> f32 { return 2 * x * v * w; }"
    assert worst("wgsl:a.wgsl:f", text, "relu2_mul_backward", out="float16") < 2


def test_another_output_must_be_asked_for(load):
    with pytest.raises(UnsupportedError, match="--out-dtype"):
        load("cuda:a.cu:narrowing", CUDA, "identity", "bfloat16")
    with pytest.raises(UnsupportedError, match="not bfloat16 to float8_e5m2"):
        load("cuda:a.cu:narrowing", function="identity", dtype="bfloat16", out="float8_e5m2")


def test_the_order_of_a_kernels_inputs_is_not_guessed_against_its_values(load, worst):
    with pytest.raises(UnconfirmedError, match="give --signature x2,x,y,n"):
        load("cuda:a.cu:upstream_first", CUDA, "silu_backward")
    assert worst("cuda:a.cu:upstream_first", function="silu_backward", signature="x2,x,y,n") < 4


def test_the_probes_take_an_output_of_another_width(tmp_path):
    (tmp_path / "a.cu").write_text(CUDA)
    result = audited(
        f"cuda:{tmp_path}/a.cu:narrowing", "identity", "bf16", "e4m3", range="-448:448"
    )
    assert (result.status, result.misrounded, result.findings) == ("ok", 0, [])
    assert {probe.verdict for probe in result.probes} == {"same", "skipped"}
