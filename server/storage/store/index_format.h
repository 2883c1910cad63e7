#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "common/hashing.h"
#include "server/storage/store/store_key.h"

// The index of one of RocksDB's table files is a file of pages, and then a directory with a PageEntry for each. A page
// covers consecutive keys of one table. It is their filter, a Fence for each block that has any of them, and padding.
namespace emberps::server {

// A split-block Bloom filter is an array of these. A key sets two bits in each word of one bucket.
struct alignas(32) FilterBucket {
  // That is 12 bits per key, and about one false positive in 180.
  static constexpr size_t kKeys = 21;

  static size_t Choose(uint64_t hash, size_t buckets) { return (hash * 0x9e3779b97f4a7c15 >> 32) * buckets >> 32; }

  void Add(uint64_t hash) {
    for (size_t i = 0; i < words.size(); ++i) words[i] |= Bits(hash, i);
  }
  bool MayContain(uint64_t hash) const {
    uint64_t missing = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < words.size(); ++i) missing |= Bits(hash, i) & ~words[i];
    return missing == 0;
  }

  std::array<uint64_t, 4> words;

 private:
  // The keys of a page share their high bits, so the hash is mixed again.
  static uint64_t Bits(uint64_t hash, size_t word) {
    const uint64_t bits = HashId(hash) >> 12 * word;
    return uint64_t{1} << (bits & 63) | uint64_t{1} << (bits >> 6 & 63);
  }
};

#pragma pack(push, 4)
struct Fence {
  // Of the page's first key in the block.
  uint64_t hash;
  // Where the block ends in the table file, and the next begins.
  uint32_t end;
};
#pragma pack(pop)

struct PageEntry {
  uint64_t first_hash;
  uint64_t last_hash;
  uint64_t checksum;
  uint32_t table;
  // Of the page in the index, and of its first block in the table file.
  uint32_t offset;
  uint32_t block_offset;
  uint16_t buckets;
  uint16_t fences;

  StoreKey first() const { return KeyOf(table, first_hash); }
  StoreKey last() const { return KeyOf(table, last_hash); }
  // Pages are padded, so that they can be kept as arrays of buckets.
  size_t size_in_buckets() const { return buckets + (fences * sizeof(Fence) + 31) / sizeof(FilterBucket); }
};
static_assert(sizeof(FilterBucket) == 32 && sizeof(Fence) == 12 && sizeof(PageEntry) == 40);

// What a table file holds of its index, as a property. It tells the right index from any other.
struct IndexLink {
  static constexpr const char* kProperty = "emberps.index.1";

  // Names the index's file.
  uint64_t id;
  uint64_t pages;
  uint64_t directory_checksum;
};

}  // namespace emberps::server
