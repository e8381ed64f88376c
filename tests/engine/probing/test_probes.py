import shlex

import numpy as np
import pytest

import ulpwatch
from tests.engine.diagnosis.faulty import exact
from tests.helpers import audited, cli

KERNELS = """
__global__ void capped(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && i < 65535) y[i] = erff(x[i]);
}
__global__ void no_tail(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n / 4 * 4) y[i] = erff(x[i]);
}
"""
ROUTINES = """
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
void aligned(const float* x, float* y, int n) {
  if ((uintptr_t)x % 16) abort();
  for (int i = 0; i < n; i++) y[i] = erff(x[i]);
}
void capped(const double* x, double* y, long n) {
  for (long i = 0; i < n && i < 65535L * 1024; i++) y[i] = x[i];
}
"""


def verdicts(result):
    return {probe.name: probe.verdict for probe in result.probes}


def test_torchs_gelu_depends_on_layout_and_the_command_shows_it():
    (result,) = ulpwatch.audit("torch", "gelu", "float32", device="cpu").results
    found = next(each for each in result.findings if each.kind == "layout_dependent")
    assert verdicts(result).items() >= {("strided", "differs"), ("repeated", "same")}
    assert "--device=cpu" in found.command
    done = cli(*shlex.split(found.command)[1:])
    assert done.returncode == 0
    assert f"{np.float32(float.fromhex(found.witness.y))!s}" in done.stdout
    assert "differs, in the view x[::2]" in done.stdout


@pytest.mark.parametrize(("name", "place"), [("capped", "at index 65,535"), ("no_tail", "alone")])
def test_a_sentinel_shows_what_a_cuda_kernel_leaves_unwritten(tmp_path, name, place):
    (tmp_path / "a.cu").write_text(KERNELS)
    result = audited(f"cuda:{tmp_path}/a.cu:{name}", "erf", "f32")
    (found,) = result.findings  # the NaNs that the sweep saw are no overflow
    assert (found.kind, place in found.message) == ("unwritten", True)


def whole_vectors(x):
    y = np.zeros(x.size, x.dtype)
    y[: x.size // 4 * 4] = exact("tanh", x).ravel()[: x.size // 4 * 4]
    return y.reshape(x.shape)


def one_block_in_place(x):
    y = x.copy().ravel()
    y[:1024] = exact("tanh", y[:1024])
    return y.reshape(x.shape)


@pytest.mark.parametrize("subject", [whole_vectors, one_block_in_place])
def test_an_output_left_as_it_was_made_is_unwritten(subject):
    assert [finding.kind for finding in audited(subject, "tanh", "f16").findings] == ["unwritten"]


def test_a_subject_may_refuse_a_layout():
    def vectors_only(x):
        (length,) = x.shape
        return exact("tanh", x[:length])

    result = audited(vectors_only, "tanh", "f16")
    assert (result.findings, verdicts(result)["transposed"]) == ([], "refused")


def test_a_crash_in_a_probe_keeps_the_figures(tmp_path):
    (tmp_path / "a.c").write_text(ROUTINES)
    (result,) = ulpwatch.audit(f"c:{tmp_path}/a.c:aligned", "erf", "f32", range="1:1.001").results
    assert (result.status, result.max_ulp < 1) == ("ok", True)
    assert verdicts(result).items() >= {("offsets", "crashed"), ("lengths", "same")}
    assert "SIGABRT" in result.findings[0].message


def test_the_large_probe_is_opt_in(tmp_path):
    (tmp_path / "a.c").write_text(ROUTINES)
    case = (f"c:{tmp_path}/a.c:capped", "tanh", "f64")
    usual, large = (
        ulpwatch.audit(*case, range="1e-30:1.0000000000001e-30", probe_large=asked).results[0]
        for asked in (False, True)
    )
    assert (usual.findings, verdicts(large)["many_workgroups"]) == ([], "unwritten")
    assert f"at index {65535 * 1024:,}" in large.findings[0].message
    assert large.findings[0].command.endswith("--probe-large")


def kinds(result):
    return {finding.kind: finding for finding in result.findings}


def test_a_nan_that_misleads_its_group_of_eight():
    def grouped(x):
        nans = np.isnan(np.resize(x.ravel(), (-(-x.size // 8), 8))).any(axis=1)
        misled = np.repeat(nans, 8)[: x.size].reshape(x.shape)
        return np.where(misled, np.sign(x), exact("tanh", x))

    found = kinds(audited(grouped, "tanh", "f32"))["neighbour_dependent"]
    assert (found.severity, "beside elements of" in found.message) == ("error", True)
    assert not audited(grouped, "tanh", "f32", range="-4:4").findings


def test_an_input_may_change_only_if_that_is_declared():
    def in_place(x):
        return x.mul_(x.sigmoid())

    plain, declared = (
        ulpwatch.audit(in_place, "silu", "f16", framework="torch", device="cpu", signature=each)
        for each in (None, "xy")
    )
    assert "elements of x" in kinds(plain.results[0])["input_changed"].message
    assert "input_changed" not in kinds(declared.results[0])


def test_a_count_rounded_up_to_eight_is_out_of_bounds(tmp_path):
    (tmp_path / "a.cu").write_text(KERNELS.replace("n / 4 * 4", "(n + 7) / 8 * 8"))
    (found,) = audited(f"cuda:{tmp_path}/a.cu:no_tail", "erf", "f32").findings
    assert (found.kind, found.severity) == ("out_of_bounds", "error")
    assert "wrote 4 bytes at address y + 4, which is out of bounds: y has 4 bytes" in found.message


@pytest.mark.parametrize(("declared", "verdict"), [("float", "refused"), ("float4", "same")])
def test_a_kernel_may_demand_aligned_arrays(tmp_path, declared, verdict):
    (tmp_path / "a.cu").write_text(
        """__global__ void k(const T* x, T* y, int n) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i >= n) return;
          float4 v = ((const float4*)x)[i];
          ((float4*)y)[i] = {erff(v.x), erff(v.y), erff(v.z), erff(v.w)}; }""".replace(
            "T", declared
        )
    )
    result = audited(f"cuda:{tmp_path}/a.cu:k", "erf", "f32")
    assert (result.findings, verdicts(result)["unequal_offsets"]) == ([], verdict)


@pytest.mark.parametrize(("argument", "warned"), [("x", True), ("clamp(x, -15.0, 15.0)", False)])
def test_wgsls_tanh_needs_a_clamp_to_be_portable(tmp_path, vulkan, argument, warned):
    (tmp_path / "a.wgsl").write_text(f"fn f(x: f32) -> f32 {{ return tanh({argument}); }}")
    result = audited(f"wgsl:{tmp_path}/a.wgsl:f", "tanh", "f32")
    assert ("portability" in kinds(result)) == warned
