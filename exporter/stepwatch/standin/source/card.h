// The card that every stand-in GPU is described as.
#pragma once

#include "state.h"

namespace standin {

inline const int MAJOR = setting("STANDIN_MAJOR", 9), MINOR = setting("STANDIN_MINOR", 0);
inline const int MULTIPROCESSORS = setting("STANDIN_MULTIPROCESSORS", 132);
inline const int GENERATION = MAJOR * 10 + MINOR;

inline const char* card_name() {
  const char* name = getenv("STANDIN_NAME");
  return name ? name : "NVIDIA H100 80GB HBM3";
}

// Of one multiprocessor, from the table of compute capabilities in CUDA's programming guide.
struct Limits {
  int threads, blocks, shared_bytes, shared_bytes_a_block;
};

inline Limits limits() {
  if (GENERATION == 70) return {2048, 32, 96 << 10, 96 << 10};
  if (GENERATION == 75) return {1024, 16, 64 << 10, 64 << 10};
  if (GENERATION == 80) return {2048, 32, 164 << 10, 163 << 10};
  if (MAJOR == 9 || MAJOR == 10) return {2048, 32, 228 << 10, 227 << 10};
  return {1536, GENERATION == 86 ? 16 : 24, 100 << 10, 99 << 10};
}

}  // namespace standin
