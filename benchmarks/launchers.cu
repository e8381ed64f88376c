// A GELU on matrices and its host function, for `make gpu-check`.
__constant__ float factor;

__device__ float gelu(float x, float half) { return half * x * erfcf(x * -0.70710678f); }

__global__ void by_rows(float* y, const float* x, int d) {
  for (int i = threadIdx.x; i < d; i += blockDim.x) {
    y[blockIdx.x * d + i] = gelu(x[blockIdx.x * d + i], 0.5f);
  }
}

__global__ void flat(float* y, const float* x, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = gelu(x[i], factor);
}

void launch(float* y, const float* x, int n, cudaStream_t stream) {
  const float half = 0.5f;
  cudaMemcpyToSymbol(factor, &half, sizeof half);
  flat<<<(n + 255) / 256, 256, 0, stream>>>(y, x, n);
}
