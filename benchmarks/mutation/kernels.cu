// Kernels for benchmarks/mutants.py, which changes one token at a time in one kernel's body.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

extern "C" __global__ void one_to_a_thread(const __nv_bfloat16* x, __nv_bfloat16* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    float v = x[i];
    y[i] = 0.5f * v * (1.0f + erff(v * 0.70710678f));
  }
}

extern "C" __global__ void grid_stride(const __half* x, __half* y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    float v = x[i];
    float e = expf(-fabsf(v));
    y[i] = (v >= 0.0f ? 1.0f : e) / (1.0f + e);
  }
}

struct alignas(8) Four { __half at[4]; };

extern "C" __global__ void vectorised(const __half* x, __half* y, int n) {
  int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
  if (i + 4 <= n && (size_t)x % 8 == 0 && (size_t)y % 8 == 0) {
    Four four = *(const Four*)(x + i);
    for (int k = 0; k < 4; ++k) four.at[k] = erff(four.at[k]);
    *(Four*)(y + i) = four;
  } else {
    for (int k = i; k < n && k < i + 4; ++k) y[k] = erff(x[k]);
  }
}

extern "C" __global__ void tiled(const float* x, float* y, int n) {
  for (int k = 0; k < 2; ++k) {
    int i = (blockIdx.x * 2 + k) * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float v = x[i], s = v * v;
    float series = v + v * s * (s * (0.13333334f - s * 0.05396825f) - 0.33333334f);
    y[i] = v < 0.1875f ? series : 1.0f - 2.0f / (expf(2.0f * v) + 1.0f);
  }
}
