// The erf form of GELU and its backward pass, with the arithmetic of dfdx's `accurate_gelu`.
// Every step is rounded to T, and the backward pass keeps that library's constant.
#include <cuda_fp16.h>
#include <cmath>

__device__ inline float erf_of(float t) { return erff(t); }
__device__ inline double erf_of(double t) { return erf(t); }
__device__ inline __half erf_of(__half t) { return __float2half(erff(__half2float(t))); }

__device__ inline float exp_of(float t) { return expf(t); }
__device__ inline double exp_of(double t) { return exp(t); }
__device__ inline __half exp_of(__half t) { return hexp(t); }

template <typename T> __device__ T twice_phi(T x) { return T(1.0) + erf_of(T(M_SQRT1_2) * x); }

template <typename T> __global__ void forward(size_t count, const T* in, T* out) {
  size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) out[i] = T(0.5) * in[i] * twice_phi(in[i]);
}

template <typename T>
__global__ void backward(size_t count, const T* in, T* grad_in, const T* grad_out) {
  size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const T x = in[i];
  // The fault: twice the normal density has the factor sqrt(2 / pi), and this is 2 / sqrt(pi).
  const T twice_density = T(M_2_SQRTPI) * exp_of(T(-0.5) * (x * x));
  grad_in[i] += (T(0.5) * twice_phi(x) + T(0.5) * x * twice_density) * grad_out[i];
}
