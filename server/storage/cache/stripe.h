#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "server/storage/cache/row_arena.h"

namespace emberps {

class RowSpill;

// The part of the cache that holds one range of hashes. No thread holds two stripes' locks, or one during I/O.
struct Stripe {
  explicit Stripe(std::span<char> memory) : arena(memory) {}

  // The turn that the next change will get. Guarded by the lock under which changes are numbered.
  uint64_t next_turn = 0;

  // Guards everything below.
  std::mutex mutex;
  // A turn has ended, or rows have become evictable.
  std::condition_variable changed;
  RowArena arena;
  uint64_t turn = 0;
  // What reads have pinned while they wait for the disk.
  size_t read_pinned_bytes = 0;
  // Set while a save has yet to take this stripe's changed rows.
  std::shared_ptr<RowSpill> spill;
  uint64_t hits = 0;
  uint64_t misses = 0;
};

// A batch of keys sorted by stripe, and within a stripe in their first order.
struct StripedKeys {
  struct Group {
    Stripe* stripe;
    uint32_t stripe_number;
    uint32_t begin;
    uint32_t end;

    // The group's part of an array that runs parallel to `keys`.
    template <class Array>
    auto Of(Array& array) const {
      return std::span(array).subspan(begin, end - begin);
    }
  };

  std::vector<RowKey> keys;
  // Where each key stood in the batch.
  std::vector<uint32_t> positions;
  std::vector<Group> groups;
};

}  // namespace emberps
