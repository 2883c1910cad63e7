#pragma once

#include <cstdint>
#include <span>

#include "absl/strings/string_view.h"

// Where an id lives. Stored data depends on every function here, so none of them may ever change.
namespace emberps {

// A bijection on 64-bit values: the output function of SplitMix64.
constexpr uint64_t HashId(uint64_t id) {
  uint64_t x = id + 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// The inverse of HashId.
constexpr uint64_t IdOfHash(uint64_t hash) {
  uint64_t x = (hash ^ (hash >> 31) ^ (hash >> 62)) * 0x319642b2d24d8ec3;
  x = (x ^ (x >> 27) ^ (x >> 54)) * 0x96de1b173f119089;
  return (x ^ (x >> 30) ^ (x >> 60)) - 0x9e3779b97f4a7c15;
}
static_assert(IdOfHash(HashId(0xfedcba9876543210)) == 0xfedcba9876543210);

// Which of `parts` equal ranges of the 64-bit values holds `value`. A hash's range is the shard that owns it.
constexpr uint32_t RangeOf(uint64_t value, uint32_t parts) {
  return static_cast<uint32_t>((static_cast<__uint128_t>(value) * parts) >> 64);
}

// The least and the greatest value of that range.
constexpr uint64_t RangeFirst(uint32_t range, uint32_t parts) {
  return static_cast<uint64_t>(((static_cast<__uint128_t>(range) << 64) + parts - 1) / parts);
}
constexpr uint64_t RangeLast(uint32_t range, uint32_t parts) { return RangeFirst(range + 1, parts) - 1; }

// XXH3, 64 bits, seed 0.
uint64_t HashBytes(absl::string_view bytes);
// The same of the pieces joined.
uint64_t HashPieces(std::span<const absl::string_view> pieces);

}  // namespace emberps
