#pragma once

#include <atomic>
#include <cstdint>
#include <map>

#include "absl/status/status.h"
#include "common/background_task.h"

namespace emberps {

class Database;
struct Table;

// The passes over whole tables that a Database makes in the background, one at a time. At the start it loads those
// that fit the cache. Then it deletes expired rows, and gives the disk space of deleted rows back.
class Sweeper {
 public:
  explicit Sweeper(Database& database) : database_(database), task_(Milliseconds(0), [this] { return Run(); }) {}
  // Cuts the pass short.
  ~Sweeper() { stop_ = true; }

 private:
  struct Schedule {
    // Set after a compaction that failed.
    Deadline compaction_retry = Deadline::max();
    Deadline next_expiry;
    int64_t deleted_rows = 0;
  };

  BackgroundTask::Pause Run();
  absl::Status Tend(Table& table, Schedule& schedule);
  absl::Status Expire(const Table& table);
  absl::Status BoundMarkers(int64_t added);
  absl::Status AwaitStored();

  Database& database_;
  bool first_run_ = true;
  // By key prefix.
  std::map<uint32_t, Schedule> schedules_;
  // About how many deletion markers are being kept for an increment on the cut at that sequence number.
  int64_t markers_ = 0;
  uint64_t marked_since_ = 0;
  std::atomic<bool> stop_ = false;
  BackgroundTask task_;
};

}  // namespace emberps
