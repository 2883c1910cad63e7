#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "common/mutex.h"
#include "emberps_v1/stored.pb.h"

namespace emberps::server {

// The latest records of a primary, kept so that its standbys get them from memory and without a copy. Thread-safe.
class RecentRecords {
 public:
  using Shared = std::shared_ptr<const v1::Record>;

  // Beyond this the oldest go, and are read from the journal.
  static constexpr size_t kMostBytes = size_t{32} << 20;

  // A record that does not follow the last one replaces them all.
  void Add(uint64_t sequence, Shared record, size_t bytes);
  void DropThrough(uint64_t sequence);
  // The record after `after`, and more up to `bytes` in all. Empty if that record is not here.
  std::vector<Shared> Read(uint64_t after, size_t bytes) const;

 private:
  struct Entry {
    Shared record;
    size_t bytes;
  };
  void DropOldest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  std::deque<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  // The number of the first entry.
  uint64_t first_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace emberps::server
