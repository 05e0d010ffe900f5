// What nvcc embeds for each source file: one image of its kernels for each generation that it compiled for.
#pragma once

#include <cstdint>
#include <iterator>
#include <set>

namespace standin {

constexpr uint32_t FATBIN_MAGIC = 0xBA55ED50;

struct Fatbin {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t bytes;
};

struct FatbinImage {
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t bytes;
  uint32_t unused[3], generation;
};

struct FatbinWrapper {
  uint32_t magic, version;
  const Fatbin* fatbin;
};

// A card runs the newest image that is not newer than itself. One that is too old for all is given the oldest.
inline int generation_taken(const Fatbin* fatbin, int card) {
  if (!fatbin || fatbin->magic != FATBIN_MAGIC) return card;
  std::set<int> built;
  const char* first = (const char*)fatbin + fatbin->header_bytes;
  for (uint64_t offset = 0; offset + sizeof(FatbinImage) <= fatbin->bytes;) {
    auto image = (const FatbinImage*)(first + offset);
    if (!image->header_bytes) break;
    built.insert(image->generation);
    offset += image->header_bytes + image->bytes;
  }
  if (built.empty()) return card;
  auto newer = built.upper_bound(card);
  return newer == built.begin() ? *newer : *std::prev(newer);
}

}  // namespace standin
