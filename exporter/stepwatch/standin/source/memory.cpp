// Device memory is address space on the host, which costs nothing until it is written.
#include <sys/mman.h>

#include <string>

#include "memory.h"
#include "notices.h"
#include "queue.h"

namespace standin {

// One byte more is mapped, because a mapping cannot be empty.
cudaError_t allocate(Blocks& blocks, void** pointer, size_t size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* start = mmap(nullptr, size + 1, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (start == MAP_FAILED) {  // this is the host's limit, and must not pass for a full card
    return (cudaError_t)standin_lacks("cudaMalloc's address space (see ulimit -v)", cudaErrorOperatingSystem);
  }
  blocks[(const char*)start] = {size, current_device};
  *pointer = start;
  return cudaSuccess;
}

Block release(Blocks& blocks, void* pointer) {
  auto entry = blocks.extract((const char*)pointer);
  if (!entry) return {};
  munmap(pointer, entry.mapped().size + 1);
  return entry.mapped();
}

bool charge(int device, size_t size) {
  long excess = outside_bytes + used_bytes[device] + size - CAPACITY;
  bool cannot_retry = OVERDRAFT && !open_captures.empty();  // PyTorch keeps its cache during a capture
  if (excess > 0 && !overdraft_due && !cannot_retry) {
    overdraft_due = OVERDRAFT;
    return false;
  }
  counts.overdraft_bytes = std::max(counts.overdraft_bytes, excess);
  used_bytes[device] += size;
  return true;
}

}  // namespace standin

using namespace standin;

namespace {

constexpr double COPY_SECONDS = 2e-6, DEVICE_BYTES_PER_SECOND = 1.5e12, PCIE_BYTES_PER_SECOND = 55e9;

auto& pinned_blocks = *new Blocks;

const Block* block_at(const Blocks& blocks, const void* pointer) {
  auto after = blocks.upper_bound((const char*)pointer);
  if (after == blocks.begin()) return nullptr;
  auto& [start, block] = *std::prev(after);
  return (const char*)pointer < start + block.size ? &block : nullptr;
}

cudaError_t copy(void* to, const void* from, size_t size, cudaMemcpyKind kind, void* handle, bool blocks) {
  Lock lock = enter_context();
  counts.copies++;
  note(LAUNCH, &stream_of(handle));
  overdraft_due = false;
  double rate = kind == cudaMemcpyDeviceToDevice ? DEVICE_BYTES_PER_SECOND : PCIE_BYTES_PER_SECOND;
  double seconds = (COPY_SECONDS + size / rate) * PACE;
  size_t moved = size <= (kind == cudaMemcpyDeviceToDevice ? SMALL_BYTES : BATCH_BYTES) ? size : 0;
  cudaError_t error;
  if (!moved) {
    error = enqueue(lock, handle, [seconds](double start) { return start + seconds; });
  } else if (kind == cudaMemcpyHostToDevice) {  // the host may reuse its buffer as soon as this returns
    error = enqueue(lock, handle, [=, held = std::string((const char*)from, moved)](double start) {
      memcpy(to, held.data(), moved);
      return start + seconds;
    });
  } else {
    error = enqueue(lock, handle, [=](double start) {
      memmove(to, from, moved);
      return start + seconds;
    });
  }
  bool to_pageable_memory = kind == cudaMemcpyDeviceToHost && !block_at(pinned_blocks, to);
  if (error || !(blocks || to_pageable_memory)) return error;
  counts.synchronisations++;
  note(SYNC_STREAM, &stream_of(handle));
  return wait_until(lock, [&] { return stream_of(handle).idle_at(); });
}

}  // namespace

extern "C" {

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  REFUSE_IF_FORKED;
  Lock lock = enter_context();
  *free = free_bytes(current_device);
  *total = CAPACITY;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t size) {
  REFUSE_IF_FORKED;
  Lock lock = enter_context();
  if (cudaError_t error = refuse_if_unsafe()) return error;
  if (!charge(current_device, size)) return fail(cudaErrorMemoryAllocation);
  overdraft_due = false;
  counts.allocations++;
  return allocate(device_blocks, pointer, size);
}

// The driver moves managed memory to the host when the card fills, so it is not counted.
cudaError_t cudaMallocManaged(void** pointer, size_t size, unsigned) {
  REFUSE_IF_FORKED;
  substituted("managed_memory");
  Lock lock = enter_context();
  return allocate(pinned_blocks, pointer, size);
}

#if CUDART_VERSION >= 13000
cudaError_t cudaMemPrefetchAsync(const void*, size_t, cudaMemLocation, unsigned, cudaStream_t) {
#else
cudaError_t cudaMemPrefetchAsync(const void*, size_t, int, cudaStream_t) {
#endif
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  REFUSE_IF_FORKED;
  if (cudaError_t error = pointer ? synchronise_device() : cudaSuccess) return error;
  Lock lock = enter_context();
  Block block = release(device_blocks, pointer);
  used_bytes[block.device] -= block.size;
  release(pinned_blocks, pointer);  // if it is managed
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned) {
  REFUSE_IF_FORKED;
  Lock lock = enter_context();
  if (cudaError_t error = refuse_if_unsafe()) return error;
  counts.host_allocations++;
  return allocate(pinned_blocks, pointer, size);
}

cudaError_t cudaMallocHost(void** pointer, size_t size) { return cudaHostAlloc(pointer, size, 0); }

cudaError_t cudaHostGetDevicePointer(void** device_pointer, void* pointer, unsigned) {
  *device_pointer = pointer;
  return cudaSuccess;
}

// A device variable's twin on the host serves as the variable.
cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return cudaHostGetDevicePointer(pointer, (void*)symbol, 0);
}

cudaError_t cudaMemcpyToSymbol(const void*, const void*, size_t, size_t, cudaMemcpyKind) { return cudaSuccess; }

cudaError_t cudaFreeHost(void* pointer) {
  REFUSE_IF_FORKED;
  Lock lock = enter_context();
  release(pinned_blocks, pointer);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned) {
  REFUSE_IF_FORKED;
  Lock lock = enter_context();
  counts.host_allocations++;
  pinned_blocks[(const char*)pointer] = {size, current_device};
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* pointer) {
  REFUSE_IF_FORKED;
  Lock lock = enter_context();
  pinned_blocks.erase((const char*)pointer);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  Lock lock(state_mutex);
  *attributes = {};
  attributes->devicePointer = attributes->hostPointer = (void*)pointer;
  if (const Block* block = block_at(device_blocks, pointer)) {
    attributes->type = cudaMemoryTypeDevice;
    attributes->device = block->device;
  } else {
    attributes->type = block_at(pinned_blocks, pointer) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  return copy(to, from, size, kind, nullptr, true);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return copy(to, from, size, kind, stream, false);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size, cudaStream_t stream) {
  return copy(to, from, size, cudaMemcpyDeviceToDevice, stream, false);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  if (width * height > SMALL_BYTES) return copy(to, from, width * height, kind, stream, false);
  for (size_t row = 0; row < height; row++) {
    auto error = copy((char*)to + row * to_pitch, (char*)from + row * from_pitch, width, kind, stream, false);
    if (error) return error;
  }
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t size, cudaStream_t stream) {
  Lock lock = enter_context();
  counts.launches++;
  note(LAUNCH, &stream_of(stream));
  return enqueue(lock, stream, [=](double start) {
    if (size <= SMALL_BYTES) memset(pointer, value, size);
    return start + KERNEL_SECONDS * PACE;
  });
}

cudaError_t cudaMemset(void* pointer, int value, size_t size) {
  return cudaMemsetAsync(pointer, value, size, nullptr);
}
}
