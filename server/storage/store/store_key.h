#pragma once

#include <glog/logging.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "server/storage/row.h"

namespace emberps::server {

// A row's key in the store as one number: its table's prefix, and below that its hash.
using StoreKey = __uint128_t;

constexpr StoreKey KeyOf(uint32_t table, uint64_t hash) { return StoreKey{table} << 64 | hash; }
constexpr StoreKey KeyOf(const RowKey& key) { return KeyOf(key.table, key.hash); }
constexpr uint32_t TableOf(StoreKey key) { return static_cast<uint32_t>(key >> 64); }
constexpr uint64_t HashOf(StoreKey key) { return static_cast<uint64_t>(key); }
// Above every key.
inline constexpr StoreKey kEndOfKeys = StoreKey{1} << 96;

// A key as RocksDB has it: big-endian, so that its bytes sort as the numbers do.
class EncodedKey {
 public:
  static constexpr size_t kBytes = 12;

  EncodedKey() = default;
  explicit EncodedKey(StoreKey key) {
    const uint32_t table = __builtin_bswap32(TableOf(key));
    const uint64_t hash = __builtin_bswap64(HashOf(key));
    std::memcpy(bytes_.data(), &table, sizeof table);
    std::memcpy(bytes_.data() + sizeof table, &hash, sizeof hash);
  }

  static StoreKey Decode(std::string_view bytes) {
    CHECK(bytes.size() == kBytes) << "a stored key has " << bytes.size() << " bytes";
    uint32_t table = 0;
    uint64_t hash = 0;
    std::memcpy(&table, bytes.data(), sizeof table);
    std::memcpy(&hash, bytes.data() + sizeof table, sizeof hash);
    return KeyOf(__builtin_bswap32(table), __builtin_bswap64(hash));
  }

  std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }

 private:
  std::array<char, kBytes> bytes_;
};

}  // namespace emberps::server
