// Linked with a user's host code. `ulpwatch_enter` calls that code, and comes back if it gives up.
// With EMULATED, this is also the CUDA runtime: one H100, whose launches host_functions.py runs.
#include <cuda_runtime_api.h>

#include <csetjmp>
#include <cstring>
#include <exception>
#include <map>
#include <string>

struct Callbacks {
  void (*fail)(const char* cause, const char* detail);
  int (*launch)(const char* entry, const unsigned* sizes, size_t shared, void** arguments);
  char* (*variable)(const char* name, size_t end);
  void* (*allocate)(size_t size);
  void (*release)(void* address);
};
static const Callbacks* python;  // null outside a call
static std::jmp_buf way_out;

static void fail(const char* cause, const std::string& detail) {
  if (!python) return;  // in a static initialiser
  python->fail(cause, detail.c_str());
  std::longjmp(way_out, 1);
}

extern "C" {
void ulpwatch_missing(const char* name) { fail("missing", name); }
void __wrap_exit(int status) { fail("refused", "called exit(" + std::to_string(status) + ")"); }
void __wrap_abort() { fail("refused", "called abort()"); }
void __wrap___assert_fail(const char* test, const char* file, unsigned line, const char*) {
  const char* slash = std::strrchr(file, '/');
  fail("refused", std::string("failed the assertion `") + test + "` at " +
                      (slash ? slash + 1 : file) + ":" + std::to_string(line));
}

void ulpwatch_enter(const Callbacks* given, int device, void (*call)(void**), void** arguments) {
  python = given;
  if (!setjmp(way_out)) {
    try {
      cudaSetDevice(device);
      call(arguments);
      cudaError_t error = cudaGetLastError();
      if (error || (error = cudaDeviceSynchronize())) python->fail("device", cudaGetErrorString(error));
    } catch (const std::exception& error) {
      python->fail("refused", (std::string("threw: ") + error.what()).c_str());
    } catch (...) {
      python->fail("refused", "threw an exception");
    }
  }
  python = nullptr;
}
}

#ifdef EMULATED
static std::map<const void*, const char*>& names() {  // of kernels and variables, by host address
  static std::map<const void*, const char*> known;
  return known;
}
static const char* name_of(const void* address) {
  if (!names().count(address)) fail("refused", "named a kernel or a variable that it does not define");
  return names()[address];
}
static char* variable(const void* symbol, size_t end) {
  char* found = python ? python->variable(name_of(symbol), end) : nullptr;
  if (!found && python) std::longjmp(way_out, 1);
  return found;
}
static cudaError_t copy(void* to, const void* from, size_t size) {
  std::memmove(to, from, size);
  return cudaSuccess;
}
template <class T, class V> static cudaError_t answer(T* place, V value) {
  *place = value;
  return cudaSuccess;
}
static struct { dim3 grid, block; size_t shared; } pending;
static const int MULTIPROCESSORS = 132, USUAL_SHARED = 48 << 10, MOST_SHARED = 227 << 10;
static size_t& shared_asked_for(const void* kernel) {
  static std::map<const void*, size_t> bytes;
  return bytes[kernel];
}

#define IGNORED(name, ...) cudaError_t name(__VA_ARGS__) { return cudaSuccess; }
extern "C" {
void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterFunction(void**, const char* host, char*, const char* name) { names()[host] = name; }
void __cudaRegisterVar(void**, char* host, char*, const char* name) { names()[host] = name; }
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void*) {
  return answer(&pending, decltype(pending){grid, block, shared});
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void*) {
  *grid = pending.grid, *block = pending.block;
  return answer(shared, pending.shared);
}
cudaError_t __cudaGetKernel(const void** kernel, const void* host) { return answer(kernel, host); }

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute which, int value) {
  if (which == cudaFuncAttributeMaxDynamicSharedMemorySize) shared_asked_for(kernel) = value;
  return cudaSuccess;
}
cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t) {
  const unsigned sizes[] = {grid.x, grid.y, grid.z, block.x, block.y, block.z};
  if (shared > USUAL_SHARED && shared > shared_asked_for(kernel))
    fail("refused", "launches with " + std::to_string(shared) + " bytes of shared memory. A GPU "
                    "refuses over 48 kB unless cudaFuncSetAttribute has asked for them");
  if (python && python->launch(name_of(kernel), sizes, shared, arguments)) std::longjmp(way_out, 1);
  return cudaSuccess;
}
cudaError_t __cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t)
    __attribute__((alias("cudaLaunchKernel")));
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* kernel, void** arguments) {
  return cudaLaunchKernel(kernel, how->gridDim, how->blockDim, arguments, how->dynamicSmemBytes, 0);
}

cudaError_t cudaMalloc(void** to, size_t size) { return answer(to, python ? python->allocate(size) : nullptr); }
cudaError_t cudaMallocAsync(void** to, size_t size, cudaStream_t) { return cudaMalloc(to, size); }
cudaError_t cudaMallocManaged(void** to, size_t size, unsigned) { return cudaMalloc(to, size); }
cudaError_t cudaMallocHost(void** to, size_t size) { return cudaMalloc(to, size); }
cudaError_t cudaFree(void* address) {
  if (python) python->release(address);
  return cudaSuccess;
}
cudaError_t cudaFreeAsync(void* address, cudaStream_t) { return cudaFree(address); }
cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }
cudaError_t cudaMemset(void* to, int byte, size_t size) { return std::memset(to, byte, size), cudaSuccess; }
cudaError_t cudaMemsetAsync(void* to, int byte, size_t size, cudaStream_t) { return cudaMemset(to, byte, size); }
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) { return copy(to, from, size); }
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t) {
  return copy(to, from, size);
}
cudaError_t cudaGetSymbolAddress(void** to, const void* symbol) { return answer(to, variable(symbol, 0)); }
cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t size, size_t at, cudaMemcpyKind) {
  return copy(variable(symbol, at + size) + at, from, size);
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size, size_t at,
                                    cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyToSymbol(symbol, from, size, at, kind);
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t size, size_t at, cudaMemcpyKind) {
  return copy(to, variable(symbol, at + size) + at, size);
}

cudaError_t cudaGetDevice(int* device) { return answer(device, 0); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 1); }
cudaError_t cudaRuntimeGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  *card = {};
  std::strcpy(card->name, "emulated");
  card->major = EMULATED / 10, card->minor = EMULATED % 10, card->warpSize = 32;
  card->multiProcessorCount = MULTIPROCESSORS, card->totalGlobalMem = 80ull << 30;
  card->maxThreadsPerBlock = card->maxThreadsDim[0] = card->maxThreadsDim[1] = 1024;
  card->maxThreadsDim[2] = 64, card->maxGridSize[0] = 0x7fffffff;
  card->maxGridSize[1] = card->maxGridSize[2] = 65535;
  card->maxThreadsPerMultiProcessor = 2048, card->maxBlocksPerMultiProcessor = 32;
  card->regsPerBlock = card->regsPerMultiprocessor = 65536, card->l2CacheSize = 50 << 20;
  card->sharedMemPerBlock = USUAL_SHARED, card->sharedMemPerBlockOptin = MOST_SHARED;
  card->sharedMemPerMultiprocessor = MOST_SHARED + 1024;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  cudaDeviceProp card;
  cudaGetDeviceProperties(&card, 0);
  switch (attribute) {
#define ATTRIBUTE(name, field) case cudaDevAttr##name: return answer(value, card.field);
    ATTRIBUTE(ComputeCapabilityMajor, major) ATTRIBUTE(ComputeCapabilityMinor, minor)
    ATTRIBUTE(MultiProcessorCount, multiProcessorCount) ATTRIBUTE(WarpSize, warpSize)
    ATTRIBUTE(MaxThreadsPerBlock, maxThreadsPerBlock) ATTRIBUTE(L2CacheSize, l2CacheSize)
    ATTRIBUTE(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor)
    ATTRIBUTE(MaxBlocksPerMultiprocessor, maxBlocksPerMultiProcessor)
    ATTRIBUTE(MaxGridDimX, maxGridSize[0]) ATTRIBUTE(MaxGridDimY, maxGridSize[1])
    ATTRIBUTE(MaxSharedMemoryPerBlock, sharedMemPerBlock)
    ATTRIBUTE(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin)
    ATTRIBUTE(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor)
    default: fail("missing", "cudaDeviceGetAttribute for attribute " + std::to_string(attribute));
  }
  return cudaErrorInvalidValue;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* kernel, const void*) {
  *kernel = {};
  kernel->maxThreadsPerBlock = 1024, kernel->numRegs = 32;
  return answer(&kernel->ptxVersion, kernel->binaryVersion = EMULATED);
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int threads, size_t, unsigned) {
  return answer(blocks, threads < 64 ? 32 : 2048 / threads);
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel, int threads, size_t) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, kernel, threads, 0, 0);
}

// Each launch is over when its call returns, so there is nothing to order or to wait for.
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return answer(stream, nullptr); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return answer(stream, nullptr); }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return answer(event, nullptr); }
cudaError_t cudaEventElapsedTime(float* time, cudaEvent_t, cudaEvent_t) { return answer(time, 0); }
const char* cudaGetErrorString(cudaError_t error) { return error ? "an error" : "no error"; }
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }
IGNORED(cudaGetLastError) IGNORED(cudaPeekAtLastError) IGNORED(cudaDeviceSynchronize)
IGNORED(cudaSetDevice, int)
IGNORED(cudaStreamSynchronize, cudaStream_t) IGNORED(cudaStreamDestroy, cudaStream_t)
IGNORED(cudaStreamWaitEvent, cudaStream_t, cudaEvent_t, unsigned)
IGNORED(cudaEventRecord, cudaEvent_t, cudaStream_t) IGNORED(cudaEventSynchronize, cudaEvent_t)
IGNORED(cudaEventDestroy, cudaEvent_t)
}
#endif
