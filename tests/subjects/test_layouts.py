"""Matrices, halves, biases and launches of more dimensions: declared, inferred and probed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ulpwatch
from tests.helpers import audited
from ulpwatch.engine.storage.store import Store
from ulpwatch.reference.errors import SubjectError, UnconfirmedError, UsageError
from ulpwatch.reports import figures
from ulpwatch.subjects import registry
from ulpwatch.subjects.abi import extents, signatures
from ulpwatch.subjects.base import Placement

SOURCE = """
#define ROW for (int i = threadIdx.x; i < d; i += blockDim.x)
#define FLAT int i = blockIdx.x * blockDim.x + threadIdx.x;
using In = const float*;
struct Empty {};
struct Options { long a, b, c; };
__device__ float f(float x) { return tanhf(x); }

__global__ void by_row(float* y, In x, int d) {
  ROW y[blockIdx.x * d + i] = f(x[blockIdx.x * d + i]); }
__global__ void halves(float* y, In in, int d) {
  in += blockIdx.x * 2 * d; ROW y[blockIdx.x * d + i] = f(in[i]) * in[d + i]; }
__global__ void value_first(float* y, In in, int d) {
  in += blockIdx.x * 2 * d; ROW y[blockIdx.x * d + i] = f(in[d + i]) * in[i]; }
__global__ void biased(float* y, In x, In b, int n, int d) {
  FLAT if (i < n) y[i] = f(x[i] + b[i % d]); }
__global__ void biased_in_place(float* x, In b, int rows, int d) {
  if (blockIdx.x < rows) ROW x[blockIdx.x * d + i] = f(x[blockIdx.x * d + i] + b[i]); }
__global__ void tiled(In x, float* y, int d) {
  FLAT if (i < d) y[blockIdx.y * d + i] = f(x[blockIdx.y * d + i]); }
__global__ void strided(In x, In g, float* y, long n, long d, long sx, long sg) {
  FLAT if (i < n) y[i] = f(x[i / d * sx + i % d]) * g[i / d * sg + i % d]; }
__global__ void no_loop(float* y, In x, int d) {
  int i = threadIdx.x; if (i < d) y[blockIdx.x * d + i] = f(x[blockIdx.x * d + i]); }
__global__ void vectors(float* y, In x, int d) {
  for (int i = threadIdx.x; i < d / 4; i += blockDim.x) {
    float4 v = ((const float4*)(x + blockIdx.x * d))[i];
    ((float4*)(y + blockIdx.x * d))[i] = make_float4(f(v.x), f(v.y), f(v.z), f(v.w)); } }
__global__ void in_pairs(float2* x, const float2* b, int rows, int d) {
  FLAT if (i < rows * d) x[i] = make_float2(f(x[i].x + b[i % d].x), f(x[i].y + b[i % d].y)); }
__global__ void with_empty(In x, float* y, int n, Empty) { FLAT if (i < n) y[i] = f(x[i]); }

__global__ void square_block(In x, float* y, int rows, int d) {
  FLAT int r = blockIdx.y * blockDim.y + threadIdx.y;
  if (i < d && r < rows) y[r * d + i] = f(x[r * d + i]); }
__global__ void backward(float* dy, In x, int n) { FLAT if (i < n) dy[i] *= 1 - f(x[i]) * f(x[i]); }
__global__ void both_gradients(float* dx, In in, In dy, int d) {
  int at = blockIdx.x * 2 * d;
  ROW { float t = f(in[at + i]), g = dy[blockIdx.x * d + i];
        dx[at + i] = (1 - t * t) * in[at + d + i] * g; dx[at + d + i] = t * g; } }
__global__ void with_extras(In x, float* y, double* saved, int n, Options o) {
  FLAT if (i < n) y[i] = saved[i] = f(x[i] + o.c); }
__global__ void fixed_width(In x, float* y) {
  int i = blockIdx.x * 96 + threadIdx.x; y[i] = f(x[i]); }

__global__ void with_mode(In x, float* y, int n, int fast) {
  FLAT if (i < n) y[i] = fast ? f(x[i]) : x[i]; }
__global__ void at_row_0(float* y, In x, int d) { ROW y[i] = f(x[blockIdx.x * d + i]); }
__global__ void from_row_0(float* y, In x, int d) { ROW y[blockIdx.x * d + i] = f(x[i]); }
__global__ void padded_rows(float* y, In x, int d) {
  ROW y[blockIdx.x * d + i] = f(x[blockIdx.x * ((d + 3) / 4 * 4) + i]); }
__global__ void few_rows(float* y, In x, int d) {
  ROW y[blockIdx.x % 64 * d + i] = f(x[blockIdx.x * d + i]); }
__global__ void bias_by_row(float* y, In x, In b, int n, int d) {
  FLAT if (i < n) y[i] = f(x[i] + b[i / d]); }
"""
BY_ROWS = {"signature": "y,x,cols", "grid": "rows", "block": 128}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("layouts") / "a.cu").write_text(SOURCE)
    return path


def result_of(file, name, function="tanh", **declared):
    options = {"declared": declared, "range": "0.5:0.5001", "advise": False}
    result = audited(f"cuda:{file}:{name}", function, "f32", **options)
    assert result.status == "ok", result.reason
    return result


def errors(result):
    return {each.kind for each in result.findings if each.severity == "error"}


@pytest.mark.parametrize(
    ("name", "function", "flags"),
    [
        ("by_row", "tanh", "--signature y,x,cols --grid rows --block 256;"),
        ("halves", "tanh_mul", "--signature 'y,x|x2,cols' --grid rows "),
        ("biased", "add_tanh", "--signature y,x,bias,n,cols --grid n/256 "),
        ("biased_in_place", "add_tanh", "--signature xy,bias,rows,cols --grid rows "),
        ("tiled", "tanh", "--signature x,y,cols --grid cols/256,rows "),
        ("strided", "tanh_mul", "--signature x,x2,y,n,cols,cols,cols --grid n/256 "),
        ("no_loop", "tanh", "--block 256; output overwritten; widest row 256"),
        ("vectors", "tanh", "--multiple 4 --aligned 16"),
        ("in_pairs", "add_tanh", "--signature xy,bias,rows,cols/2 "),
        ("with_empty", "tanh", "--signature x,y,n,_ "),
    ],
)
def test_a_usual_layout_is_inferred_and_printed_as_flags(file, worst, name, function, flags):
    assert worst(f"cuda:{file}:{name}", function=function) < 3
    result = result_of(file, name, function)
    assert flags in figures.calling(result)[0]
    assert {probe.verdict for probe in result.probes} == {"same", "skipped"}


@pytest.mark.parametrize(
    ("name", "function", "declared"),
    [
        ("value_first", "tanh_mul", BY_ROWS | {"signature": "y,x2|x,cols"}),
        ("no_loop", "tanh", BY_ROWS | {"block": "cols"}),
        ("vectors", "tanh", BY_ROWS | {"block": "cols/4", "multiple": 4, "aligned": 16}),
        (
            "square_block",
            "tanh",
            {"signature": "x,y,rows,cols", "grid": "cols/32,rows/8", "block": "32,8"},
        ),
        ("backward", "tanh_backward", {"signature": "x2y,x,n"}),
        ("both_gradients", "tanh_mul_backward", BY_ROWS | {"signature": "y|_,x|x2,x3,cols"}),
        ("with_extras", "tanh", {"signature": "x,y,_,n,_"}),
        ("with_mode", "tanh", {"signature": "?,?,?,1"}),
        ("fixed_width", "tanh", {"signature": "x,y", "grid": "rows", "block": 96, "multiple": 96}),
    ],
)
def test_a_declared_layout(file, worst, name, function, declared):
    assert worst(f"cuda:{file}:{name}", function=function, **declared) < 6
    assert {p.verdict for p in result_of(file, name, function, **declared).probes} == {
        "same",
        "skipped",
    }


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("value_first", "tanh_mul", r"--signature y,x2\|x,cols"),
        ("backward", "tanh_backward", "--signature x2y,x,n"),
        ("with_mode", "tanh", "could not be confirmed"),
        ("at_row_0", "tanh", "could not be confirmed"),
        ("from_row_0", "tanh", "could not be confirmed"),
        ("biased_in_place", "tanh", "could not be confirmed"),
        ("backward", "tanh_grad", "as if that held an input"),
        ("halves", "tanh", "could not be confirmed"),
        ("bias_by_row", "add_tanh", "could not be confirmed"),
    ],
)
def test_what_a_trial_cannot_confirm_gets_no_figure(file, load, name, function, message):
    with pytest.raises(UnconfirmedError, match=message):
        load(f"cuda:{file}:{name}", function=function)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("at_row_0", "unwritten"),
        ("few_rows", "unwritten"),
        ("no_loop", "unwritten"),
        ("padded_rows", "out_of_bounds"),
        ("vectors", "layout_dependent"),
    ],
)
def test_the_probes_cover_matrices(file, name, kind):
    assert kind in errors(result_of(file, name, **BY_ROWS))


def test_a_size_that_is_passed_over_points_to_the_multiple(file):
    result = result_of(file, "vectors", **BY_ROWS, aligned=16, multiple=2)
    assert "--multiple" in result.findings[0].message


def test_a_stride_that_is_never_varied_is_said_to_be_held(file):
    assert result_of(file, "strided", "tanh_mul").held_constant == [
        "each row's stride at its length"
    ]


def test_a_run_with_a_block_of_two_dimensions_is_stored(file, tmp_path):
    launch = {"signature": "x,y,rows,cols", "grid": "cols/32,rows/8", "block": "32,8"}
    run = ulpwatch.audit(
        f"cuda:{file}:square_block@cpu", "tanh", "f32", range="1:1.0001", store=tmp_path, **launch
    )
    assert Store(tmp_path).load(run.id).results[0].block == "32,8"


def test_a_functor_is_given_its_members_and_never_zeros(load, worst):
    text = "struct Leaky { float a; __device__ float operator()(float x) { return -a * -x; } };"
    with pytest.raises(UnconfirmedError, match=r"Leaky\{0.01\}"):
        load("cuda:a.cu:Leaky", text, "identity")
    assert worst("cuda:a.cu:Leaky{1}", None, "identity") == 0
    assert worst("cuda:b.cu:Leaky", text.replace("float a;", "float a = 1;"), "identity") == 0


def test_a_template_that_is_written_for_pairs_gets_pairs(load, worst):
    text = """
    template <class P> __device__ P f(P v) {
      if constexpr (sizeof(P) == 8) return make_float2(tanhf(v.x), tanhf(v.y)); }"""
    assert worst("cuda:a.cu:f", text) < 3
    assert load("cuda:a.cu:f").runtime.inferred == {"element type": "float2"}


def test_a_function_with_a_block_of_assembly_is_seen_to_return_its_value(worst):
    text = "#include <cuda_fp16.h>\n__device__ half f(half x) { return hexp(x); }"
    assert worst("cuda:a.cu:f", text, "exp", "float16") <= 1


@pytest.mark.parametrize(
    ("typed", "text", "options", "message"),
    [
        ("cuda:a.cu:by_row", SOURCE + "void fill() {}", {"setup": "fil"}, "Did you mean fill"),
        ("cuda:a.cu:f", '#include "f.h"', {"flags": ["-Iinclde"]}, "There is no folder inclde"),
        ("c:a.cu:f", SOURCE, {}, "Write cuda:"),
        ("triton:a.py:f", "def f(x): return x", {}, "Write torch:"),
    ],
)
def test_a_slip_is_named(load, typed, text, options, message):
    with pytest.raises(SubjectError, match=message):
        load(typed, text, **options)


def test_an_overload_is_chosen_by_its_parameters(worst):
    text = """template <class T> struct F {
      struct Arguments { T a; };
      __device__ T operator()(T x, T a) { return a * tanhf(x); }
      __device__ T operator()(T x, const Arguments& a) { return 0; }
      __device__ T operator()(T x) { return tanhf(x); } };"""
    assert max(worst("cuda:a.cu:F", text), worst("cuda:a.cu:F", signature="x,1")) < 3


def test_nobody_is_told_to_give_what_they_gave(file, load):
    for declared in ({"signature": "y,x"}, {"signature": "y,x,cols", "grid": "rows"}):
        with pytest.raises(SubjectError) as refusal:
            load(f"cuda:{file}:at_row_0", **declared)
        assert not [
            name for name in declared if f"--{name}" in str(refusal.value).split(", as in")[0]
        ]


def test_any_count_in_any_width_gives_each_point_its_own_output(file, load):
    kernels = [
        load(f"cuda:{file}:{k}", function=f)
        for k, f in (("halves", "tanh_mul"), ("biased", "add_tanh"))
    ]

    @given(st.integers(1, 3000), st.integers(0, 300))
    def check(count, columns):
        x, x2 = np.random.default_rng(count).uniform(0.1, 1, (2, count)).astype("f4")
        for kernel, true in zip(kernels, (np.tanh(x) * x2, np.tanh(x + x2)), strict=True):
            np.testing.assert_allclose(kernel.placed(Placement(columns=columns))(x, x2), true, 1e-6)

    check()


def test_sizes_as_people_type_them():
    assert [*map(extents.parse_grid, ("(Rows, cols / 128)", 7, "rows 2"))] == [
        "rows,cols/128",
        "7",
        "rows,2",
    ]
    assert signatures.normalised("Y, x2 | x  cols") == "y,x2|x,cols"
    assert [*map(extents.parse_block, ("256", "32, 8"))] == [256, "32,8"]


@pytest.mark.parametrize(
    "declared",
    [
        {"grid": "rows,1,1,1"},
        {"grid": "n/0"},
        {"block": "64,32"},
        {"block": 0},
        {"multiple": 0},
        {"aligned": 24},
        {"signature": "x|y,cols"},
        {"signature": "x|n"},
        {"signature": "?,x"},
        {"setup": "f(); g"},
    ],
)
def test_a_senseless_declaration_is_refused(declared):
    with pytest.raises(UsageError):
        registry.configured([registry.parse("cuda:a.cu:k")], (), **declared)
