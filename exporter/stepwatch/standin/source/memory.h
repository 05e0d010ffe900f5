// What the two ways of allocating share. Every function here is called with the lock held.
#pragma once

#include <map>

#include "state.h"

namespace standin {

struct Block {
  size_t size;
  int device;
};
using Blocks = std::map<const char*, Block>;

inline auto& device_blocks = *new Blocks;
inline auto& used_bytes = *new std::map<int, size_t>;

inline size_t free_bytes(int device) { return CAPACITY - std::min(CAPACITY, outside_bytes + used_bytes[device]); }

// Address space that costs nothing until it is written.
cudaError_t allocate(Blocks& blocks, void** pointer, size_t size);
Block release(Blocks& blocks, void* pointer);

// Counts that much more as used, if it fits or an overdraft is due.
bool charge(int device, size_t size);

}  // namespace standin
