"""Kernels as they ship: whole files, matrices, host functions and Triton wrappers."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import Figure, audit, main

from ulpwatch.reference import formats, functions
from ulpwatch.subjects import registry

SWIGLU = """
#include <cuda_bf16.h>
using T = __nv_bfloat16;
__device__ T scalar(T x, T x2) { return float(x) / (1 + __expf(-float(x))) * float(x2); }
__global__ void halves(T* y, const T* in, int d) {
  in += blockIdx.x * 2 * d;
  for (int i = threadIdx.x; i < d; i += blockDim.x)
    y[blockIdx.x * d + i] = scalar(in[i], in[d + i]);
}
void launcher(T* y, const T* in, int rows, int d) { halves<<<rows, 128>>>(y, in, d); }
"""
ONE_OF_MANY = """
__global__ void kernel{0}(const float* x, float* y, int n) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = tanhf(x[i]) + {0};
}}
void launch{0}(const float* x, float* y, int n) {{ kernel{0}<<<n / 256 + 1, 256>>>(x, y, n); }}
"""


def warm_audits() -> Iterator[Figure]:
    """A standard sweep of SwiGLU in bfloat16, beside torch's own."""

    def seconds(subject: str) -> float:
        return min(audit(subject, "-f", "swiglu", "-d", "bf16").seconds for _ in range(3))

    yield Figure("torch's swiglu in bfloat16, s", peer := seconds("torch"))
    with TemporaryDirectory() as folder:
        (file := Path(folder, "swiglu.cu")).write_text(SWIGLU)
        subjects = [f"cuda:{file}:{name}" for name in ("scalar", "halves", "launcher")]
        for subject in (*subjects, "torch:liger_kernel.ops.swiglu:LigerSiLUMulFunction"):
            own = seconds(subject)
            yield Figure(
                f"  {subject.split(':')[-1]}: {own:.1f} s; times that", own / peer, "<=", 4
            )


def long_files() -> Iterator[Figure]:
    def seconds(kernels: int) -> float:
        with TemporaryDirectory() as folder:  # a new path, so that nothing is cached
            (file := Path(folder, "many.cu")).write_text(
                "".join(map(ONE_OF_MANY.format, range(kernels)))
            )
            start, spec = time.perf_counter(), registry.parse(f"cuda:{file}:kernel0", "cpu")
            registry.adapter(spec.kind).load(spec, functions.lookup("tanh"), formats.lookup("f32"))
            return time.perf_counter() - start

    _, short, long = map(seconds, (1, 500, 2000))
    yield Figure("first load of a file of 500 kernels and their launchers, s", short)
    yield Figure("  of 2,000, times that", long / short, "<=", 4.4)


if __name__ == "__main__":
    sys.exit(main(warm_audits, long_files))
