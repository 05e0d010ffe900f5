// The driver's calls that PyTorch and Triton make. Each declares only the arguments that it reads.
#include <dlfcn.h>

#include <string>

#include "notices.h"
#include "queue.h"

using namespace standin;

namespace {

constexpr int ATTRIBUTE_MAX_THREADS = 0, ATTRIBUTE_REGISTERS = 4;

struct DriverLaunch {  // the start of CUlaunchConfig
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
};

void* own_symbol(const char* name) {
  static void* self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return dlsym(self, name);
}

// NVIDIA's runtime has the words for its errors. It tries to start before it gives them, and need not succeed.
thread_local bool is_describing = false;

const char* describe(const char* function, cudaError_t error) {
  auto real = (const char* (*)(cudaError_t))dlsym(RTLD_NEXT, function);
  is_describing = true;
  const char* text = real ? real(error) : "the stand-in GPU failed";
  is_describing = false;
  return text;
}

int give_handle(void** handle) {
  *handle = &any_handle;
  return 0;
}

}  // namespace

extern "C" {

// Every call in the trainer's cuda.h is found, if only as one that says that it is lacking.
int cuGetProcAddress_v2(const char* name, void** function, int, uint64_t, int* result) {
  *function = own_symbol(strcmp(name, "cuGetProcAddress") ? name : "cuGetProcAddress_v2");
  if (result) *result = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return 0;
}

int cuGetProcAddress(const char* name, void** function) {
  cuGetProcAddress_v2(name, function, 0, 0, nullptr);
  return *function ? cudaSuccess : cudaErrorSymbolNotFound;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  return (cudaError_t)cuGetProcAddress_v2(name, function, 0, 0, (int*)result);
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long,
                                    cudaDriverEntryPointQueryResult* result) {
  return cudaGetDriverEntryPointByVersion(name, function, 0, 0, result);
}

const char* cudaGetErrorString(cudaError_t error) { return describe("cudaGetErrorString", error); }
const char* cudaGetErrorName(cudaError_t error) { return describe("cudaGetErrorName", error); }

// NVIDIA's own runtime starts with this, and what it gives is not documented. Its compilers and its profiler
// also ask, and do without.
int cuGetExportTable() {
  if (is_describing) return cudaErrorNotSupported;
  Dl_info caller;
  std::string library = dladdr(__builtin_return_address(0), &caller) ? basename(caller.dli_fname) : "a library";
  for (const char* undemanding : {"libnvrtc", "libnvJitLink", "libcupti"}) {
    if (library.find(undemanding) == 0) return cudaErrorNotSupported;
  }
  std::string name = "cuGetExportTable, for the copy of CUDA's runtime in " + library;
  return standin_lacks(name.c_str(), cudaErrorNotSupported);
}

SUCCEEDS(cuInit)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuLogsRegisterCallback)
SUCCEEDS(cuLogsUnregisterCallback)
SUCCEEDS(cuTensorMapEncodeTiled)
SUCCEEDS(cuTensorMapEncodeIm2col)

int cuDriverGetVersion(int* version) { return cudaDriverGetVersion(version); }
int cuCtxGetDevice(int* device) { return cudaGetDevice(device); }
int cuCtxGetCurrent(void** context) { return give_handle(context); }
int cuModuleLoad(void** module) { return give_handle(module); }
int cuModuleLoadData(void** module) { return give_handle(module); }
int cuModuleLoadDataEx(void** module) { return give_handle(module); }
int cuDeviceGetCount(int* count) { return cudaGetDeviceCount(count); }
int cuCtxSynchronize() { return synchronise_device(); }
int cuModuleGetFunction(void** function) { return give_handle(function); }
int cuLaunchKernel(void*, int, int, int, int, int, int, int, void* stream) { return launch_kernel(stream); }
int cuLaunchKernelEx(const void* launch) { return launch_kernel(((const DriverLaunch*)launch)->stream); }

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return cudaDeviceGetAttribute(value, (cudaDeviceAttr)attribute, device);
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  Lock lock(state_mutex);
  *flags = 0;
  *active = contexts.count(device);
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  Lock lock(state_mutex);
  contexts.insert(device);
  return give_handle(context);
}

int cuCtxGetLimit(size_t* value) {
  *value = 1 << 30;
  return 0;
}

int cuFuncGetAttribute(int* value, int attribute) {
  *value = attribute == ATTRIBUTE_MAX_THREADS ? 1024 : attribute == ATTRIBUTE_REGISTERS ? 32 : 0;
  return 0;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, nullptr, 0, 0);
}

int cuOccupancyMaxActiveClusters(int* clusters) { return cuOccupancyMaxActiveBlocksPerMultiprocessor(clusters); }

int cuPointerGetAttribute(void** device_pointer, int, void* pointer) {
  *device_pointer = pointer;
  return 0;
}

int cuGetErrorString(int error, const char** text) {
  *text = error == cudaErrorNotSupported ? "the stand-in lacks this driver call" : "the stand-in GPU failed";
  return 0;
}

int cuGetErrorName(int error, const char** text) { return cuGetErrorString(error, text); }
}
