"""nvcc, a project's flags and headers, and the element types of frameworks."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import cli
from ulpwatch.kernels import toolkit
from ulpwatch.kernels.sources import nvcc
from ulpwatch.reference.errors import SubjectError, UnsupportedError, UsageError
from ulpwatch.subjects.languages.cxx import compile_commands

EXTENSION = """
#include <cublas_v2.h>
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>
extern cublasHandle_t handle;
namespace ops {
template <class T> __device__ T smooth(const T& x, float k) { return T(tanhf(k * float(x))); }
template <class T> __device__ T sharp(const T& x, float) { return x; }
template <class T, T (*Act)(const T&, float), bool Fast>
__global__ void apply(T* y, const T* x, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] = Act(x[i], 1); }
}
template <class T> void launch(T* p) {
  ops::apply<T, ops::smooth<T>, true><<<1, 1>>>(p, p, 1);
    ops::apply<T, ops::sharp<T>, true><<<1, 1>>>(p, p, 1); }
void each() { launch<float>(0); launch<c10::Half>(0); launch<c10::BFloat16>(0); }
"""
PACKED = """
#include <cuda_fp16.h>
namespace cutlass {
struct half_t { __half bits; __device__ explicit half_t(float x = 0) : bits(x) {}
                __device__ operator float() const { return bits; } };
template <class T, int N> struct Array { T each[N]; };
template <class T> struct Tanh { __device__ T operator()(T const& x) const {
  return T(tanhf(x)); } };
template <class T, int N> struct Tanh<Array<T, N>> {
  __device__ Array<T, N> operator()(Array<T, N> x) const {
    for (T& v : x.each) v = Tanh<T>()(v); return x; } };
}
struct Empty {};
template <class Out, class In> __device__ Out generic(const In x, const Empty&) { return tanhf(x); }
__device__ half2 pair(half2 x) { return __floats2half2_rn(tanhf(x.x), tanhf(x.y)); }
__device__ float4 quad(const float4& v) { return {tanhf(v.x), tanhf(v.y), tanhf(v.z), tanhf(v.w)}; }
struct Any { template <class T> __device__ T operator()(T x) const { return tanhf(x); } };
using Alias = cutlass::Tanh<float>;
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    (folder / "extension.cu").write_text(EXTENSION)
    (folder / "packed.cuh").write_text(PACKED)
    return folder


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_pattern_finds_the_instance_that_the_file_makes(folder, worst, dtype):
    assert worst(f"cuda:{folder}/extension.cu:apply<*smooth*>", dtype=dtype) < 2


def test_several_instances_are_listed_by_names_that_work(folder, load):
    with pytest.raises(SubjectError, match="any of 2 kernels") as refusal:
        load(f"cuda:{folder}/extension.cu:apply", dtype="float16")
    names, x = str(refusal.value).splitlines()[1:], np.float16([0.5])
    kernels = (load(f"cuda:{folder}/extension.cu:{name}", dtype="float16") for name in names)
    assert {kernel.from_host(x)[0] for kernel in kernels} == {x[0], np.tanh(x)[0]}
    with pytest.raises(SubjectError, match=r"has no 'apply<\*rough\*>'.*smooth"):
        load(f"cuda:{folder}/extension.cu:apply<*rough*>")
    with pytest.raises(UnsupportedError, match="not float64"):
        load(f"cuda:{folder}/extension.cu:apply<*smooth*>", dtype="float64")


def test_a_template_gets_the_type_that_the_files_kernels_give_it(folder, load):
    kernel = load(f"cuda:{folder}/extension.cu:smooth", dtype="float16", signature="x,1.0001")
    assert kernel.runtime.inferred == {"element type": "c10::Half"}
    x = np.linspace(0.1, 0.9, 999).astype("f2")  # in float16 the constant would be 1
    assert np.mean(kernel.from_host(x) == np.tanh(x.astype("f8") * 1.0001).astype("f2")) > 0.99


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("Tanh", "float16"),
        ("Tanh<Array<half_t, 8>>", "float16"),
        ("pair", "float16"),
        ("quad", "float32"),
        ("generic", "bfloat16"),
        ("generic<float,float>", "float32"),
        ("Any", "float16"),
        ("Alias", "float32"),
    ],
)
def test_element_types(folder, worst, name, dtype):
    assert worst(f"cuda:{folder}/packed.cuh:{name}", dtype=dtype) < 2


@pytest.mark.parametrize("name", ["pair", "Tanh<Array<half_t, 8>>", "generic<half,half>"])
def test_bits_are_never_read_as_another_type(folder, load, name):
    with pytest.raises(UnsupportedError, match="takes float16, not bfloat16"):
        load(f"cuda:{folder}/packed.cuh:{name}", dtype="bfloat16")


def test_it_is_nvccs_arithmetic(load):
    """NVRTC would work out this power in float32, and defines neither macro."""
    text = """#if defined(__NVCC__) && defined(__GNUC__)
    __device__ float f(float x) { return sizeof(pow(x, 3.0)); }\n#endif"""
    kernel = load("cuda:a.cu:f", text)
    assert (kernel.from_host(np.ones(1, "f4")), "nvcc" in kernel.runtime.versions) == (8, True)


@pytest.mark.parametrize(
    ("header", "package"), [("nccl.h", "nvidia-nccl"), ("cutlass/array.h", "nvidia-cutlass")]
)
def test_a_missing_header_names_its_package(load, header, package):
    with pytest.raises(SubjectError, match=f"pip install {package}"):
        load("cuda:a.cu:f", f"#include <{header}>")


def test_the_users_nvcc_comes_first_and_ours_serves_without_one(tmp_path, monkeypatch):
    (mine := tmp_path / "bin" / "nvcc").parent.mkdir()
    mine.symlink_to(toolkit.program("nvcc"))
    monkeypatch.delenv("CUDACXX", raising=False)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert nvcc.program() == str(mine)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "none"))
    monkeypatch.setenv("CUDA_PATH", "")
    monkeypatch.setenv("PATH", "")
    assert "site-packages" in nvcc.program()


@pytest.mark.slow
def test_a_host_function_with_the_nvcc_that_we_install(tmp_path):
    (tmp_path / "a.cu").write_text("""#include <nvtx3/nvToolsExt.h>
        __global__ void k(float* x, int n) { for (int i = 0; i < n; ++i) x[i] = tanhf(x[i]); }
        void run(float* x, int n) { nvtxRangePushA("run"); k<<<1, 1>>>(x, n); }
        void hint(void* p) { cudaMemAdvise(p, 1, cudaMemAdviseSetReadMostly, 0); }""")
    ours = os.environ | {"CUDACXX": toolkit.program("nvcc")}
    done = cli(
        "audit",
        "cuda:a.cu:run",
        "-f",
        "tanh",
        "-d",
        "f32",
        "--range",
        "1:1.01",
        "--json",
        cwd=tmp_path,
        env=ours,
    )
    assert json.loads(done.stdout)["results"][0]["max_ulp"] < 2


@pytest.mark.slow
def test_a_torch_extension_builds_whole(worst):
    text = """#include <torch/extension.h>
        #include <ATen/cuda/CUDAContext.h>
        template <class T> __global__ void k(const T* x, T* y, int n) {
          int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] = tanh(x[i]); }
        void forward(torch::Tensor x) { AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "k", [&] {
          k<<<1, 1, 0, at::cuda::getCurrentCUDAStream()>>>(
            x.data_ptr<scalar_t>(), x.data_ptr<scalar_t>(), 1); }); }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }"""
    assert worst("cuda:a.cu:k", text) < 2


def test_an_edit_behind_a_macro_is_built_again(tmp_path):
    (tmp_path / "a.cu").write_text("#include WHICH\n__device__ float value = K;")
    built = []
    for value in ("1", "2"):
        (tmp_path / "k.h").write_text(f"#define K {value}")
        built.append(nvcc.SourceFile(tmp_path / "a.cu", ['-DWHICH="k.h"'], "sm_90").ptx())
    assert ["0f3F800000" in built[0], "0f40000000" in built[1]] == [True, True]


def test_flags_come_from_the_build(tmp_path, load):
    for name, text in {
        "src/a.cu": '#include "f.cuh"',
        "my headers/f.cuh": "__device__ float f(float x) { return x * x - K; }",
        "build/more.rsp": '-I"../my headers" -isystem /usr/include/x',
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    command = (
        "ccache /opt/nvcc -forward-unknown-to-host-compiler -D K=1 --options-file more.rsp -O3 "
        "--fmad=false -gencode arch=compute_60,code=sm_60 -gencode arch=compute_80,code=sm_80 "
        "--generate-code=arch=compute_100,code=[compute_100,sm_100] -Xcompiler -fPIC -Werror "
        "all-warnings "
        "-rdc=true -MD -MT a.o -MF a.d -x cu -c ../src/a.cu -o a.o"
    )
    database = tmp_path / "build" / "compile_commands.json"
    database.write_text(
        json.dumps([{"directory": str(database.parent), "file": "../src/a.cu", "command": command}])
    )
    flags = compile_commands.flags_for(database, tmp_path / "my headers/f.cuh", tmp_path)
    assert flags == [
        "-forward-unknown-to-host-compiler",
        "-DK=1",
        "-Imy headers",
        "-isystem /usr/include/x",
        "-O3",
        "--fmad=false",
        "-Xcompiler=-fPIC",
        "-arch=sm_80",
    ]
    kernel = load("cuda:src/a.cu:f", compile_commands="build")
    assert kernel.from_host(np.float32([1 + 2**-12])) == 2**-11
    with pytest.raises(UsageError, match="no command for"):
        compile_commands.flags_for(database, tmp_path / "b.cu", tmp_path)


@pytest.mark.parametrize(
    "text",
    ["", "{}x", '{"a": 1}', "[1]", '[{"file": "a.cu"}]', pytest.param("[" * 10**5, id="deep")],
)
def test_a_bad_database_says_so(tmp_path, text):
    (database := tmp_path / "c.json").write_text(text)
    with pytest.raises(UsageError, match=r"c\.json"):
        compile_commands.flags_for(database, tmp_path / "a.cu", Path())
