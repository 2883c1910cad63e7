#pragma once

#include <atomic>
#include <cstdint>
#include <map>

#include "common/background_task.h"
#include "server/log/applier.h"

namespace emberps::server {

// The passes over whole tables that run in the background, one at a time. At the start it loads those
// that fit the cache. Then it deletes expired rows, and gives the disk space of deleted rows back.
class Sweeper {
 public:
  // Only a primary gives it an applier. A follower gets its source's deletions.
  Sweeper(const Ledger& ledger, RowCache& cache, RowStore& store, Flusher& flusher, Applier* applier)
      : ledger_(ledger), cache_(cache), store_(store), flusher_(flusher), applier_(applier) {}
  // Cuts the pass short.
  ~Sweeper() { stop_ = true; }

 private:
  // How long it may take to notice that it should stop.
  static constexpr Milliseconds kSweepWait{200};

  struct Schedule {
    // Set after a compaction that failed.
    Deadline compaction_retry = Deadline::max();
    Deadline next_expiry;
    int64_t deleted_rows = 0;
  };

  BackgroundTask::Pause Run();
  absl::Status Sweep(Table& table, Schedule& schedule);
  absl::Status Expire(const Table& table);
  absl::Status BoundTombstones(int64_t added);
  absl::Status AwaitStored();

  const Ledger& ledger_;
  RowCache& cache_;
  RowStore& store_;
  Flusher& flusher_;
  Applier* const applier_;
  bool first_run_ = true;
  // By key prefix.
  std::map<uint32_t, Schedule> schedules_;
  // About how many tombstones are being kept for an increment on the cut at that sequence number.
  int64_t tombstones_ = 0;
  uint64_t tombstones_since_ = 0;
  std::atomic<bool> stop_ = false;
  BackgroundTask task_{Milliseconds(0), [this] { return Run(); }};
};

}  // namespace emberps::server
