// Launching kernels through the runtime. Each takes the same short time and computes nothing.
#include <unordered_map>

#include "card.h"
#include "fatbin.h"
#include "notices.h"
#include "queue.h"

using namespace standin;

static thread_local cudaLaunchConfig_t pushed_launch;

// The kernels of PyTorch's own attention in 16 bits, which run where cuDNN's might have.
static auto& attention_kernels = *new std::set<const void*>;
static auto& fatbin_of_kernel = *new std::unordered_map<const void*, const Fatbin*>;

static cudaError_t launch_function(const void* function, cudaStream_t stream) {
  bool is_attention = (Lock(state_mutex), attention_kernels.count(function));
  if (is_attention) substituted("attention");
  return launch_kernel(stream);
}

extern "C" {

// What nvcc's generated code calls.
const Fatbin* __cudaRegisterFatBinary(const FatbinWrapper* wrapper) { return wrapper->fatbin; }
SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaRegisterManagedVar)
SUCCEEDS(__cudaRegisterHostVar)
SUCCEEDS(__cudaInitModule)
SUCCEEDS(__cudaRegisterVar)
SUCCEEDS(__cudaUnregisterFatBinary)

void __cudaRegisterFunction(const Fatbin* fatbin, const void* function, char*, const char* name) {
  Lock lock(state_mutex);
  fatbin_of_kernel[function] = fatbin;
  for (const char* mark : {"flash_fwd", "fmha_cutlassF_bf16", "fmha_cutlassF_f16"})
    if (strstr(name, mark)) attention_kernels.insert(function);
}

int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  pushed_launch = {grid, block, shared_bytes, stream, nullptr, 0};
  return 0;
}

int __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  *grid = pushed_launch.gridDim;
  *block = pushed_launch.blockDim;
  *shared_bytes = pushed_launch.dynamicSmemBytes;
  *stream = pushed_launch.stream;
  return 0;
}

int __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return 0;
}

int __cudaLaunchKernel(void* function, dim3, dim3, void**, size_t, cudaStream_t stream) {
  return launch_function(function, stream);
}

cudaError_t cudaLaunchKernel(const void* function, dim3, dim3, void**, size_t, cudaStream_t stream) {
  return launch_function(function, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t stream) {
  return launch_kernel(stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void*, void**) {
  return launch_kernel(launch->stream);
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return cudaSuccess; }
SUCCEEDS(cudaProfilerStart)
SUCCEEDS(cudaProfilerStop)

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  Lock lock(state_mutex);
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  // CUB chooses its sorts and scans by this, and refuses a version that it was not compiled for.
  attributes->ptxVersion = attributes->binaryVersion = generation_taken(fatbin_of_kernel[function], GENERATION);
  attributes->maxDynamicSharedSizeBytes = limits().shared_bytes_a_block;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t,
                                                                   unsigned) {
  *blocks = 2;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, nullptr, 0, 0, 0);
}
}
