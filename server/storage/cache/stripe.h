#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/mutex.h"
#include "server/storage/cache/row_arena.h"

namespace emberps::server {

class RowSpill;

// The part of the cache that holds one range of hashes. No thread holds two stripes' locks, or one during I/O.
struct Stripe {
  explicit Stripe(std::span<char> memory) : arena(memory) {}

  Mutex mutex;
  // A turn has ended, or rows have become evictable.
  CondVar changed;
  RowArena arena ABSL_GUARDED_BY(mutex);
  // The turn of the change that may edit rows next.
  uint64_t turn ABSL_GUARDED_BY(mutex) = 0;
  // What reads have pinned while they wait for the disk.
  size_t read_pinned_bytes ABSL_GUARDED_BY(mutex) = 0;
  // Set while a save has yet to take this stripe's changed rows.
  std::shared_ptr<RowSpill> spill ABSL_GUARDED_BY(mutex);
  uint64_t hits ABSL_GUARDED_BY(mutex) = 0;
  uint64_t misses ABSL_GUARDED_BY(mutex) = 0;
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

}  // namespace emberps::server
