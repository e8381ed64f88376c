// Four GELU kernels with the arithmetic of MIGraphX's. The constants are doubles, so each
// expression is worked out in double and rounded when it is stored.
#include <hip/hip_runtime.h>
#include <cmath>

template <class T> __device__ auto by_erf(T v) {
  const auto gate = 1 + erf(v * M_SQRT1_2);
  return v * 0.5 * gate;
}

template <class T> __device__ auto by_tanh(T v) {
  const auto cubic = v + 0.044715 * v * v * v;
  return 0.5 * v * (1 + tanh(sqrt(M_2_PI) * cubic));
}

#define EACH(i, n) \
  for (int i = hipBlockIdx_x * hipBlockDim_x + hipThreadIdx_x; i < n; i += hipGridDim_x * hipBlockDim_x)

template <class T> __global__ void gelu(T* out, const T* in, int n) {
  EACH(i, n) out[i] = by_erf(in[i]);
}

template <class T> __global__ void gelu_new(T* out, const T* in, int n) {
  EACH(i, n) out[i] = by_tanh(in[i]);
}

template <class T> __global__ void add_gelu(T* out, const T* a, const T* b, int n) {
  EACH(i, n) out[i] = by_erf(a[i] + b[i]);
}

// The fault: this one should call by_tanh.
template <class T> __global__ void add_gelu_new(T* out, const T* a, const T* b, int n) {
  EACH(i, n) out[i] = by_erf(a[i] + b[i]);
}
