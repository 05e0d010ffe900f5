// The part of NVML that trainers ask, answered from the stand-in's cards. A handle is a card's number plus one.
// It is a library of its own, so that a process can have the stand-in and another NVML.
#include <cuda_runtime_api.h>
#include <stdio.h>

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3 };
enum { FABRIC_STATE_OFFSET = 28 };  // in nvmlGpuFabricInfoV_t

int standin_describe(int card, struct cudaDeviceProp* properties);
void standin_memory(int card, size_t* free, size_t* total);

int nvmlInit(void) { return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlInitWithFlags(void) { return 0; }
int nvmlShutdown(void) { return 0; }
const char* nvmlErrorString(void) { return "the stand-in GPU has no answer"; }
int nvmlSystemGetCudaDriverVersion(int* version) { return cudaDriverGetVersion(version); }
int nvmlSystemGetCudaDriverVersion_v2(int* version) { return cudaDriverGetVersion(version); }

int nvmlDeviceGetCount_v2(int* count) {
  struct cudaDeviceProp card;
  for (*count = 0; !standin_describe(*count, &card);) ++*count;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(int index, long* handle) {
  struct cudaDeviceProp card;
  *handle = index + 1;
  return standin_describe(index, &card) ? INVALID_ARGUMENT : 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* id, long* handle) {
  unsigned bus;
  return sscanf(id, "%*x:%x", &bus) == 1 ? nvmlDeviceGetHandleByIndex_v2(bus, handle) : INVALID_ARGUMENT;
}

int nvmlDeviceGetName(long handle, char* name, unsigned size) {
  struct cudaDeviceProp card;
  if (standin_describe(handle - 1, &card)) return INVALID_ARGUMENT;
  snprintf(name, size, "%s", card.name);
  return 0;
}

int nvmlDeviceGetUUID(long handle, char* uuid, unsigned size) {
  snprintf(uuid, size, "GPU-11111111-2222-3333-4444-%012ld", handle - 1);
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(long handle, int* major, int* minor) {
  cudaDeviceGetAttribute(major, cudaDevAttrComputeCapabilityMajor, handle - 1);
  return cudaDeviceGetAttribute(minor, cudaDevAttrComputeCapabilityMinor, handle - 1);
}

int nvmlDeviceGetMemoryInfo(long handle, size_t memory[3]) {  // total, free and used
  standin_memory(handle - 1, &memory[1], &memory[0]);
  memory[2] = memory[0] - memory[1];
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses(long handle, unsigned* count) { return *count = 0; }
int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned* count) { return *count = 0; }

// Gauges that scripts log, and which steer nothing. The card is idle, as nothing runs on it.
int nvmlDeviceGetUtilizationRates(long handle, unsigned percent[2]) { return percent[0] = percent[1] = 0; }
int nvmlDeviceGetPowerUsage(long handle, unsigned* milliwatts) { return *milliwatts = 0; }
int nvmlDeviceGetTemperature(long handle, int sensor, unsigned* degrees) { return *degrees = 0; }

// Triton works out a card's speed from these, to choose which kernels to try.
int nvmlDeviceGetMaxClockInfo(long handle, int clock, int* megahertz) {
  enum { MEMORY_CLOCK = 2 };
  cudaDeviceGetAttribute(megahertz, clock == MEMORY_CLOCK ? cudaDevAttrMemoryClockRate : cudaDevAttrClockRate, 0);
  *megahertz /= 1000;
  return 0;
}
int nvmlDeviceGetClockInfo(long handle, int clock, int* megahertz) {
  return nvmlDeviceGetMaxClockInfo(handle, clock, megahertz);
}

// As on a card with no NVLink. PyTorch insists that these exist.
int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetGpuFabricInfoV(long handle, char* info) { return info[FABRIC_STATE_OFFSET] = 0; }
