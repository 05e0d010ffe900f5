// The driver's virtual memory, on which PyTorch builds expandable segments. A reserved range is usable at once,
// so a handle only counts its bytes.
#include <sys/mman.h>

#include "memory.h"

using namespace standin;

namespace {

constexpr size_t GRANULE_BYTES = 2 << 20;

struct AllocationProperties {  // the start of CUmemAllocationProp
  int type, handle_types, location_type, device;
};

}  // namespace

extern "C" {

SUCCEEDS(cuMemMap)
SUCCEEDS(cuMemSetAccess)

int cuMemGetAllocationGranularity(size_t* bytes) {
  *bytes = GRANULE_BYTES;
  return 0;
}

int cuMemAddressReserve(void** pointer, size_t size) {
  Lock lock = enter_context();
  return allocate(device_blocks, pointer, size);
}

int cuMemAddressFree(void* pointer) {
  Lock lock = enter_context();
  release(device_blocks, pointer);
  return 0;
}

int cuMemCreate(Block** handle, size_t size, const AllocationProperties* properties) {
  Lock lock = enter_context();
  if (!charge(properties->device, size)) return cudaErrorMemoryAllocation;
  counts.allocations++;
  *handle = new Block{size, properties->device};
  return 0;
}

int cuMemRelease(Block* handle) {
  Lock lock = enter_context();
  used_bytes[handle->device] -= handle->size;
  delete handle;
  return 0;
}

int cuMemUnmap(void* pointer, size_t size) {
  return madvise(pointer, size, MADV_DONTNEED) ? cudaErrorInvalidValue : cudaSuccess;
}
}
