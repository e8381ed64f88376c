"""CUDA and HIP as people write them, through nvcc and the emulator."""

import numpy as np
import pytest

from ulpwatch.reference.errors import SubjectError, UnconfirmedError, UnsupportedError
from ulpwatch.reference.formats import FORMATS

INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
SCALARS = {
    "plain": ("f", "__device__ float f(float x) { return tanhf(x); }"),
    "host helpers": (
        "f",
        """#include <vector>
        static __device__ const float TABLE[2] = {1, 0};
        __global__ void other(float*) {}
        constexpr float square(float x) { return x * x; }
        template <class T> __device__ T f(T x) {
          return x < INFINITY ? square(TABLE[0]) * tanh(x) : 1; }
        void f(float* x, int n) { std::vector<float> v; other<<<n, 1>>>(x); }""",
    ),
    "trailing": ("f", "template <class T> auto f(T x) __device__ { return ::tanh(x); }"),
    "by reference": (
        "f",
        "static __device__ __forceinline__ float f(const float& x) { return tanhf(x); }",
    ),
    "defaulted": (
        "f",
        "__device__ float f(float x, bool no = false) { return no ? 0 : tanhf(x); }",
    ),
    "overloaded": (
        "f",
        "__device__ double f(double) { return 0; }__device__ float f(float x) { return tanhf(x); }",
    ),
    "qualified": ("a::b::f", "namespace a::b { __device__ float f(float x) { return tanhf(x); } }"),
    "unqualified": (
        "f",
        "namespace a { inline namespace V { __device__ float f(float x) { return tanhf(x); } } }",
    ),
    "explicit": (
        "f<true, float>",
        "template <bool On, class T> __device__ T f(T x) { return On ? tanh(x) : 0; }",
    ),
    "member": ("Op::f", "struct Op { static __device__ float f(float x) { return tanhf(x); } };"),
    "functor": (
        "Op",
        "template <class T> struct Op { __device__ T operator()(T x) const { return tanh(x); } };",
    ),
    "macros": ("f", "#define T float\n#define n 1\n__device__ T f(T x) { return tanhf(x) * n; }"),
    "standard headers": (
        "f",
        """#include <cmath>
        #include <cstdint>
        #include <limits>
        #include <algorithm>
        #include <type_traits>
        #include <math_constants.h>
        template <class T> __device__ std::enable_if_t<std::is_floating_point<T>::value, T> f(T x) {
          const std::uint32_t two = M_SQRT1_2 * sqrt(2) * 2.1;
          x = std::min(std::abs(x), std::numeric_limits<T>::max());
          return std::isnan(x) ? NAN : std::tanh(x) * two / std::pow(T(2), 1);
        }""",
    ),
}
KERNELS = {
    "count first": f"""__global__ void k(size_t n, float* y, const float* x) {{
        {INDEX} if (i < n) y[i] = tanhf(x[i]); }}""",
    "no const": f"""extern "C" __global__ void k(float* a, int n, float* __restrict__ b) {{
        {INDEX} if (i < n) b[i] = tanhf(a[i]); }}""",
    "no count": f"__global__ void k(const float* x, float* y) {{ {INDEX} y[i] = tanhf(x[i]); }}",
    "in place": f"""__global__ void k(float* x, unsigned n) {{
        {INDEX} if (i < n) x[i] = tanhf(x[i]); }}""",
    "adding": f"""__global__ void k(const float* x, float* y, long n) {{
        {INDEX} if (i < n) y[i] += tanhf(x[i]); }}""",
    "untyped": f"""__global__ void k(const void* x, void* y, int n) {{
        {INDEX} if (i < n) ((float*)y)[i] = tanhf(((const float*)x)[i]); }}""",
    "overloaded": f"""__global__ void k(int n, const half* x, half* y) {{}}
        __global__ void k(int n, const float* x, float* y) {{
        {INDEX} if (i < n) y[i] = tanhf(x[i]); }}""",
    "fixed block": """__global__ void k(const float* x, float* y, int n) {
        int i = blockIdx.x * 1024 + threadIdx.x; if (i < n) y[i] = tanhf(__ldg(x + i)); }""",
    "fixed block, no count": """__global__ void k(const float* x, float* y) {
        int i = blockIdx.x * 128 + threadIdx.x; y[i] = tanhf(x[i]); }""",
    "a tile for 128 threads": f"""__global__ void k(const float* x, float* y, int n) {{ {INDEX}
        __shared__ float tile[128];
        if (i < n) tile[threadIdx.x] = x[i];
        __syncthreads();
        if (i < n) y[i] = tanhf(tile[threadIdx.x]); }}""",
    "a table for 512 threads": f"""__global__ void k(const float* x, float* y, int n) {{ {INDEX}
        __shared__ float ones[512];
        if (threadIdx.x < 512) ones[threadIdx.x] = n > 0;
        __syncthreads();
        if (i < n) y[i] = tanhf(x[i]) * ones[i * 7 % 512]; }}""",
    "device scratch": f"""__device__ float scratch[1 << 20];
        __global__ void k(const float* x, float* y, int n) {{ {INDEX}
        if (i < n) scratch[i] = x[i];
        __syncthreads();
        if (i < n) y[i] = tanhf(scratch[i]); }}""",
    "dynamic shared memory": f"""__global__ void k(const float* x, float* y, int n) {{ {INDEX}
        extern __shared__ float staged[];
        if (i < n) staged[threadIdx.x] = x[i];
        __syncthreads();
        if (i < n) y[i] = tanhf(staged[threadIdx.x]); }}""",
    "counting vectors": f"""__global__ void k(const float4* x, float4* y, int n4) {{ {INDEX}
        for (; i < n4; i += gridDim.x * blockDim.x) {{
          float4 v = x[i];
          y[i] = make_float4(tanhf(v.x), tanhf(v.y), tanhf(v.z), tanhf(v.w)); }} }}""",
    "template": f"""template <class T, int Each = 4>
        __global__ void __launch_bounds__(128) k(T* y, const T* x, int n) {{
        {INDEX} for (int j = Each * i; j < min(n, Each * i + Each); ++j) y[j] = tanh(x[j]); }}""",
    "made by a macro, beside host code": f"""#include <cuda_runtime.h>
        #include <iostream>
        #define MAKE(name) extern "C" __global__ void name(const float* x, float* y, int n) {{ \\
          {INDEX} if (i < n) y[i] = tanhf(x[i]); }}
        __global__ void other(float* x) {{
          __shared__ float s[32]; s[threadIdx.x] = *x; __syncthreads(); *x = s[1]; }}
        MAKE(k)
        void launch(const float* x, float* y, int n,
                    cudaStream_t stream) {{
          std::cout << "}} {{" << n;  // a brace: }}
          k<<<(n + 255) / 256, 256, 0, stream>>>(x, y, n);
        }}
        template <class F> void each(F) {{}}
        int main() {{ each([] __device__(float x) {{ return x; }}); }}""",
}


@pytest.mark.parametrize("style", SCALARS)
def test_scalar_functions(worst, load, style):
    name, text = SCALARS[style]
    assert worst(f"cuda:a.cu:{name}", text) < 2


@pytest.mark.parametrize("style", ["plain", "by reference", "explicit", "member", "qualified"])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_nothing_is_cast_in_silence(load, style, dtype):
    name, text = SCALARS[style]
    with pytest.raises(UnsupportedError, match=dtype):
        load(f"cuda:a.cu:{name}", text, dtype=dtype)


@pytest.mark.parametrize("style", KERNELS)
def test_kernels(worst, style):
    assert worst("cuda:a.cu:k", KERNELS[style]) < 2


def test_a_file_saved_on_windows(worst):
    text = KERNELS["made by a macro, beside host code"]
    assert worst("cuda:a.cu:k", "\ufeff" + text.replace("\n", "\r\n")) < 2


@pytest.mark.parametrize("style", ["count first", "untyped"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_a_kernel_is_not_given_another_dtype(load, style, dtype):
    with pytest.raises(UnsupportedError, match=f"takes float32, not {dtype}"):
        load("cuda:a.cu:k", KERNELS[style], dtype=dtype)


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_template_in_every_dtype(worst, dtype):
    text = "template <class T> __device__ T f(T x) { return T(tanh(double(float(x))) ); }"
    text += "template <> __device__ double f(double x) { return tanh(x); }"
    assert worst("cuda:a.cu:f", text, dtype=dtype) < 2


def test_packed_halves(worst):
    text = f"""__global__ void k(const half2* x, half2* y, int n) {{ {INDEX}
        if (i < n / 2) {{ half2 e = h2exp(__hneg2(x[i])), one = __float2half2_rn(1);
          y[i] = one / (one + e); }} }}"""
    assert worst("cuda:a.cu:k", text, "sigmoid", "float16") < 2


def test_hip_and_a_wider_result(load, worst):
    text = """#include <hip/hip_runtime.h>
        template <class T> auto f(T x) __device__ { return erf(x * 1.0); }"""
    assert worst("hip:a.hip:f", text, "erf") == 0
    first, second = load("hip:a.hip:f", function="erf").runtime.notes
    assert ("NVIDIA's math library" in first, "returns float64" in second) == (True, True)
    with pytest.raises(
        UnsupportedError, match=r"compiles for float32 but not for float16.*a.hip\(2\)"
    ):
        load("hip:a.hip:f", function="erf", dtype="float16")


def test_flags_includes_and_defines(load, tmp_path):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "far.h").write_text("#define FAR tanhf")
    (tmp_path / "near.h").write_text("#define NEAR 1")
    text = """#include "near.h"
        #include <far.h>
        __device__ float f(float x) { return NEAR * K * FAR(x); }"""
    flags = ["-I my headers", "-O3 -arch=sm_80 -DK=2 --use_fast_math"]
    kernel = load("cuda:a.cu:f", text, flags=flags)
    assert kernel.from_host(np.float32([30, 1e-40])).tolist() == [2, 0]
    assert abs(kernel.from_host(np.float32([0.5]))[0] / 2 - np.tanh(0.5)) > 1e-6  # tanh.approx
    with pytest.raises(SubjectError, match=r"(?s)far.h.*--include.*a.cu:2"):
        load("cuda:a.cu:f")


def test_fidelity_follows_the_flags(load):
    text, x = "__device__ float f(float x) { return x * x - 1; }", np.float32([1 + 2**-12])
    apart = load("cuda:a.cu:f", text, flags=["--fmad=false"])
    assert (apart.runtime.fidelity, apart.from_host(x)[0]) == ("exact", 2**-11)
    assert load("cuda:a.cu:f").from_host(x)[0] == 2**-11 + 2**-24


def test_a_stated_signature(load, worst):
    text = f"""__global__ void k(const float* dy, int rows, int cols, const int* info,
                                 const float* x, float* y, float k) {{
        {INDEX} if (i < rows * cols && !info) y[i] = dy[i] * k * tanhf(x[i]); }}
        __device__ float f(float dy, float x) {{ return dy * tanhf(x); }}"""
    with pytest.raises(SubjectError, match=r"\(float32\*, integer, integer, pointer.*--signature"):
        load("cuda:a.cu:k", text)
    assert worst("cuda:a.cu:k", signature="2, 1, N, null, x, y, 0.5") < 2
    with pytest.raises(SubjectError, match="cannot be called as x,y,n"):
        load("cuda:a.cu:k", signature="x,y,n")
    with pytest.raises(SubjectError, match="--signature"):
        load("cuda:a.cu:f")
    assert worst("cuda:a.cu:f", signature="1,x") < 2


def test_outputs_left_unwritten_are_nan(load):
    text = f"""__global__ void k(const float* x, float* y, int n) {{
        {INDEX} if (i < 5000 && i < n) y[i] = x[i]; }}"""
    with pytest.raises(UnconfirmedError, match="left outputs unwritten"):
        load("cuda:a.cu:k", text)
    kernel = load("cuda:a.cu:k", signature="x,y,n", grid="n/256", block=256)
    assert np.isnan(kernel.from_host(np.ones(6000, "f4"))).sum() == 1000


@pytest.mark.parametrize(
    ("name", "text", "error", "message"),
    [
        (
            "f",
            "\n\n__device__ float f(float x) { return y; }",
            SubjectError,
            r'a.cu\(3\).*"y" is undefined',
        ),
        (
            "f",
            "template <class T>\n__device__ T f(T x) { return x.y; }",
            SubjectError,
            r"a.cu\(2\): error",
        ),
        (
            "gelu",
            "__device__ float gelu2(float x) { return x; } " + KERNELS["no count"],
            SubjectError,
            "mean gelu2.*It has: gelu2, k",
        ),
        (
            "f",
            "__device__ int f(float x) { return x; }",
            SubjectError,
            "does not return a floating",
        ),
        (
            "f",
            "__device__ float f(float x) { return x + clock(); }",
            UnsupportedError,
            "%clock",
        ),
        (
            "f",
            "__device__ float f(float x) { assert(x > 1); return x; }",
            SubjectError,
            "assertion",
        ),
        (
            "f",
            "__device__ void f(const float* x, float* y) { *y = *x; }",
            SubjectError,
            "__global__",
        ),
        ("f", "float f(float x) { return x; }", SubjectError, "is host code.*__device__"),
        (
            "k",
            "__global__ void k(const float* x, float* y, int n) {}",
            SubjectError,
            "wrote 0 arrays",
        ),
    ],
)
def test_what_is_wrong_is_said(load, name, text, error, message):
    with pytest.raises(error, match=message):
        load(f"cuda:a.cu:{name}", text).from_host(np.zeros(8, "f4"))


MATH = """exp exp2 exp10 expm1 log log2 log10 log1p sqrt rsqrt cbrt sin cos tan atan asin
    sinh cosh asinh atanh erf erfc erfinv erfcinv erfcx normcdf normcdfinv lgamma"""


@pytest.mark.parametrize(
    ("dtype", "flags"), [("float32", []), ("float64", []), ("float32", ["--use_fast_math"])]
)
def test_nvidias_math_library_runs(load, dtype, flags):
    from scipy import special

    theirs = {
        "rsqrt": lambda x: x**-0.5,
        "normcdf": special.ndtr,
        "normcdfinv": special.ndtri,
        "lgamma": special.gammaln,
    }
    names, c_type = MATH.split(), {"float32": "float", "float64": "double"}[dtype]
    calls = " + ".join(f"fabs({name}{'f' * (dtype == 'float32')}(x))" for name in names)
    text = f"""__global__ void f({c_type}* xy) {{ {INDEX} auto x = xy[i];
        xy[i] = {calls} + pow(x, x) + fabs(sin(x * 0x1p60f)); }}"""
    x = np.linspace(0.01, 0.99, 999).astype(dtype)
    wide = x.astype(float)
    parts = (
        theirs.get(name) or getattr(np, name, None) or getattr(special, name) for name in names
    )
    expected = sum(abs(part(wide)) for part in parts) + wide**wide + abs(np.sin(wide * 2**60))
    y = load("cuda:a.cu:f", text, dtype=dtype, flags=flags).from_host(x)
    assert y == pytest.approx(expected, rel=8 * float(np.finfo(dtype).eps))
