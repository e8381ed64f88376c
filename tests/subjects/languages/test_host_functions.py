"""A file's own host code: its launches, its tables, and its refusals."""

import subprocess

import numpy as np
import pytest

from tests.helpers import audited
from ulpwatch.reference.errors import SubjectError

SOURCE = """
#include <cassert>
#include <cuda_fp16.h>
#include <stdexcept>
#include <vector>
__constant__ float scale[2] = {0, 0};
struct Pointers { const float* x; float* y; int n; };
#define INDEX int i = blockIdx.x * blockDim.x + threadIdx.x;
namespace {
template <class T> __global__ void plain(const T* x, T* y, int n) {
  INDEX if (i < n) y[i] = tanhf(x[i]); }
}
__global__ void scaled(const float* x, float* y, int n) {
  INDEX if (i < n) y[i] = tanhf(x[i]) * scale[1]; }
__global__ void by_struct(Pointers p) { INDEX if (i < p.n) p.y[i] = tanhf(p.x[i]); }
void elsewhere(int);
void unrelated() { elsewhere(1); }
void fill() { std::vector<float> ones(2, 1); cudaMemcpyToSymbol(scale, ones.data(), 8); }

namespace ops {
template <class T> static void chevrons(T* y, const T* x, size_t n, cudaStream_t stream = 0) {
  plain<<<(n + 127) / 128, 128, 0, stream>>>(x, y, n);
  if (cudaGetLastError()) elsewhere(2);
}
}
void configured(const float* x, float* y, int n) {
  cudaDeviceProp card; cudaGetDeviceProperties(&card, 0);
  cudaLaunchConfig_t how = {};
  how.blockDim = card.maxThreadsPerBlock; how.gridDim = (n + 1023) / 1024;
  cudaLaunchKernelEx(&how, by_struct, Pointers{x, y, n});
}
void with_table(const float* x, float* y, int n) { fill(); scaled<<<n / 64 + 1, 64>>>(x, y, n); }
void without_table(const float* x, float* y, int n) { scaled<<<n / 64 + 1, 64>>>(x, y, n); }
void copying(const float* x, float* y, int n) {
  float* room; cudaMalloc(&room, 8 * n);
  cudaMemcpy(room, x, 4 * n, cudaMemcpyHostToDevice);
  plain<<<n / 64 + 1, 64>>>(room, room + n, n);
  cudaMemcpy(y, room + n, 4 * n, cudaMemcpyDeviceToHost); cudaFree(room);
}
void asserting(const float* x, float* y, int n) {
  assert(n % 512 == 0); plain<<<n / 512, 512>>>(x, y, n); }
void throwing(const float* x, float* y, int n) { throw std::runtime_error("not today"); }
void calling_out(const float* x, float* y, int n) { elsewhere(n); }
void on_the_host(const float* x, float* y, int n) { for (int i = 0; i < n; ++i) y[i] = x[i]; }
void too_wide(const float* x, float* y, int n) { plain<<<1, 2048>>>(x, y, n); }
void rounding_down(const float* x, float* y, int n) {
  if (n >= 128) plain<<<n / 128, 128>>>(x, y, n); }
void one_too_many(const float* x, float* y, int n) { plain<<<n / 128 + 1, 128>>>(x, y, n + 1); }
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("host") / "a.cu").write_text(SOURCE)
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("chevrons", {"dtype": "float16"}),
        ("with_table", {}),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in (
                ("configured", {}),
                ("copying", {}),
                ("without_table", {"setup": "fill"}),
                ("scaled", {"setup": "fill"}),
            )
        ),
    ],
)
def test_its_launches_reach_the_emulator(file, worst, name, options):
    assert worst(f"cuda:{file}:{name}", **options) < 2


@pytest.mark.slow
def test_a_size_that_it_asserts_is_kept_to(file):
    result = audited(f"cuda:{file}:asserting", "tanh", "f32", range="1:1.001", advise=False)
    assert (result.fidelity, result.inferred["multiple"], result.findings) == ("exact", "512", [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"), [("rounding_down", "unwritten"), ("one_too_many", "out_of_bounds")]
)
def test_a_fault_in_the_launch_is_found(file, name, kind):
    result = audited(f"cuda:{file}:{name}", "tanh", "f32", range="1:1.001", advise=False)
    assert kind in {each.kind for each in result.findings if each.severity == "error"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("without_table", "`scale`, which other code fills"),
        ("throwing", "threw: not today"),
        ("calling_out", "calls elsewhere, which neither"),
        ("on_the_host", "launched no kernel"),
        ("too_wide", "The block is .2048"),
    ],
)
def test_what_stops_it_is_said(file, load, name, message):
    with pytest.raises(SubjectError, match=message):
        load(f"cuda:{file}:{name}")


TABLE = """
#include <math.h>
static float table[2];
void missing(void);
void unrelated(void) { missing(); }
void prepare(void) { table[1] = 1; }
float f(float x) { return tanhf(x) * table[1]; }
"""


@pytest.mark.parametrize("name", ["a.c", "a.cpp"])
def test_a_c_files_tables_are_filled_first(load, worst, name):
    assert worst(f"c:{name}:f", TABLE, setup="prepare") < 2
    assert load(f"c:{name}:f").from_host(np.ones(1, "f4")) == 0


def test_a_librarys_tables_are_filled_first(worst, tmp_path):
    (tmp_path / "a.c").write_text(TABLE.replace("missing();", ""))
    subprocess.run(["cc", "-shared", "-fPIC", "a.c", "-o", "a.so", "-lm"], check=True, cwd=tmp_path)
    assert worst("c:./a.so:f", setup="prepare") < 2


LAUNCHERS = """
#define FLAT int i = blockIdx.x * blockDim.x + threadIdx.x;
__global__ void flat(float* y, const float* x, int n) { FLAT if (i < n) y[i] = tanhf(x[i]); }
__global__ void row(float* y, const float* x, const float* b, int d) {
  for (int i = threadIdx.x; i < d; i += blockDim.x)
    y[blockIdx.x * d + i] = tanhf(x[blockIdx.x * d + i] + (b ? b[i] : 0));
}
void capped(float* y, const float* x, int n) { flat<<<min(n / 256 + 1, 4096), 256>>>(y, x, n); }
void capped_rows(float* y, const float* x, int rows, int d) {
  row<<<min(rows, 2048), 32>>>(y, x, nullptr, d);
}
void capped_bias(float* y, const float* x, const float* b, int rows, int d) {
  row<<<min(rows, 2048), 32>>>(y, x, b, d);
}
void capped_high(float* y, const float* x, int rows, int d) {
  row<<<min(rows, 65535), 32>>>(y, x, nullptr, d);
}
void roomy(float* y, const float* x, int n, int asked) {
  cudaFuncSetAttribute(flat, cudaFuncAttributeMaxDynamicSharedMemorySize, asked);
  flat<<<n / 256 + 1, 256, 60000>>>(y, x, n);
}
void no_single_row(float* y, const float* x, int rows, int d) {
  row<<<rows, 32>>>(y, x, nullptr, rows == 1 ? d - 1 : d);
}
"""


@pytest.mark.parametrize(
    ("name", "function", "place"),
    [
        ("capped", "tanh", "an array of 4,459,523"),
        ("capped_rows", "tanh", "a matrix of "),
        ("capped_bias", "add_tanh", "a matrix of "),
        ("capped_high", "tanh", "a matrix of 65,795"),
        ("no_single_row", "tanh", "a matrix of 1 by"),
    ],
)
def test_a_grid_that_fails_at_a_real_size_is_found(tmp_path, name, function, place):
    (file := tmp_path / "a.cu").write_text(LAUNCHERS)
    result = audited(f"cuda:{file}:{name}", function, "f32", range="0.5:0.5001", advise=False)
    assert (result.findings[0].kind, place in result.findings[0].message) == ("unwritten", True)
    assert ("--multiple" in result.findings[0].message) == (name == "no_single_row")


def test_much_shared_memory_must_be_asked_for_as_on_a_gpu(load, worst):
    assert worst("cuda:a.cu:roomy", LAUNCHERS, signature="y,x,n,60000") < 3
    with pytest.raises(SubjectError, match="60000 bytes of shared memory"):
        load("cuda:a.cu:roomy", signature="y,x,n,50000")
