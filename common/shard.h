#pragma once

#include <cstdint>
#include <string>

#include "common/hashing.h"

namespace emberps {

// Server `index` of `count`, which owns the `index`-th equal range of hashes.
struct Shard {
  uint32_t index = 0;
  uint32_t count = 1;

  bool Owns(uint64_t hash) const { return RangeOf(hash, count) == index; }
  uint64_t first_hash() const { return RangeFirst(index, count); }
  uint64_t last_hash() const { return RangeLast(index, count); }
  std::string ToString() const { return std::to_string(index) + "/" + std::to_string(count); }
  bool operator==(const Shard&) const = default;
};

}  // namespace emberps
