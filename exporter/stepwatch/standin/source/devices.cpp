// The cards, and the runtime's errors.
#include <cstdio>
#include <sstream>

#include "card.h"
#include "memory.h"
#include "queue.h"

using namespace standin;

constexpr int L2_BYTES = 50 << 20;
constexpr auto VIRTUAL_MEMORY_SUPPORTED = (cudaDeviceAttr)102;  // only the driver's header names it

// The card behind each ordinal. As in CUDA, the list ends at the first entry that names no card.
static std::vector<int> visible_cards() {
  std::vector<int> cards;
  if (const char* listed = getenv("CUDA_VISIBLE_DEVICES")) {
    std::istringstream entries(listed);
    for (int card; entries >> card && card >= 0 && card < GPUS; entries.ignore()) cards.push_back(card);
  } else {
    for (int card = 0; card < GPUS; card++) cards.push_back(card);
  }
  return cards;
}

static int card_of(int device) {
  auto cards = visible_cards();
  return device >= 0 && device < (int)cards.size() ? cards[device] : -1;
}

extern "C" {

cudaError_t cudaPeekAtLastError() { return fatal_error ? fatal_error.load() : last_error; }

cudaError_t cudaGetLastError() {
  cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = visible_cards().size();
  return *count ? cudaSuccess : fail(cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* device) {
  REFUSE_IF_FORKED;
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  REFUSE_IF_FORKED;
  Lock lock(state_mutex);
  if (!contexts.count(device) && card_of(device) < 0) return fail(cudaErrorInvalidDevice);
  current_device = device;
  contexts.insert(device);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() { return synchronise_device(); }

// NVML asks these two by card, as it sees those that CUDA_VISIBLE_DEVICES hides.
void standin_memory(int card, size_t* free, size_t* total) {
  auto cards = visible_cards();
  Lock lock(state_mutex);
  *free = free_bytes(std::find(cards.begin(), cards.end(), card) - cards.begin());
  *total = CAPACITY;
}

cudaError_t standin_describe(int card, cudaDeviceProp* properties) {
  if (card < 0 || card >= GPUS) return cudaErrorInvalidDevice;
  cudaDeviceProp& p = *properties = {};
  snprintf(p.name, sizeof p.name, "%s", card_name());
  // Card 12 is 11111111-2222-3333-4444-000000000012.
  memcpy(p.uuid.bytes, "\x11\x11\x11\x11\x22\x22\x33\x33\x44\x44", 10);
  p.uuid.bytes[15] = card / 10 * 16 + card % 10;
  p.pciBusID = card;
  p.totalGlobalMem = CAPACITY;
  p.major = MAJOR;
  p.minor = MINOR;
  p.multiProcessorCount = MULTIPROCESSORS;
  p.warpSize = 32;
  p.l2CacheSize = L2_BYTES;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = 2147483647;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.maxThreadsPerMultiProcessor = limits().threads;
  p.maxBlocksPerMultiProcessor = limits().blocks;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.sharedMemPerBlock = 49152;
  p.sharedMemPerBlockOptin = limits().shared_bytes_a_block;
  p.sharedMemPerMultiprocessor = limits().shared_bytes;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return standin_describe(card_of(device), properties) ? fail(cudaErrorInvalidDevice) : cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  static const auto& known = *new std::map<cudaDeviceAttr, int>{
      {cudaDevAttrMaxThreadsPerBlock, 1024},
      {cudaDevAttrMaxBlockDimX, 1024},
      {cudaDevAttrMaxBlockDimY, 1024},
      {cudaDevAttrMaxBlockDimZ, 64},
      {cudaDevAttrL2CacheSize, L2_BYTES},
      {cudaDevAttrUnifiedAddressing, 1},
      {cudaDevAttrManagedMemory, 1},
      {cudaDevAttrConcurrentManagedAccess, 1},
      {cudaDevAttrCooperativeLaunch, 1},
      {cudaDevAttrClusterLaunch, MAJOR >= 9},
      {VIRTUAL_MEMORY_SUPPORTED, 1},
      {cudaDevAttrMaxGridDimX, 2147483647},
      {cudaDevAttrMaxGridDimY, 65535},
      {cudaDevAttrMaxGridDimZ, 65535},
      {cudaDevAttrMaxSharedMemoryPerBlock, 49152},
      {cudaDevAttrWarpSize, 32},
      {cudaDevAttrMaxRegistersPerBlock, 65536},
      {cudaDevAttrClockRate, 1980000},
      {cudaDevAttrMultiProcessorCount, MULTIPROCESSORS},
      {cudaDevAttrMemoryClockRate, 2619000},
      {cudaDevAttrGlobalMemoryBusWidth, 5120},
      {cudaDevAttrMaxThreadsPerMultiProcessor, limits().threads},
      {cudaDevAttrMaxBlocksPerMultiprocessor, limits().blocks},
      {cudaDevAttrComputeCapabilityMajor, MAJOR},
      {cudaDevAttrComputeCapabilityMinor, MINOR},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, limits().shared_bytes},
      {cudaDevAttrMaxRegistersPerMultiprocessor, 65536},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, limits().shared_bytes_a_block},
  };
  auto found = known.find(attribute);
  *value = found == known.end() ? 0 : found->second;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int device) {
  snprintf(id, size, "0000:%02X:00.0", card_of(device));
  return cudaSuccess;
}
}
