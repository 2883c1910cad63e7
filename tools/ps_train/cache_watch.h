#pragma once

#include <atomic>
#include <cstdint>
#include <stop_token>
#include <vector>

#include "common/background_task.h"
#include "emberps/table.h"

namespace emberps {
class Cluster;
}

namespace emberps::train {

// Tells whether warming rows is worth its requests, from the servers' own counts of hits and misses. It asks for those
// twice a second in the background, on the worker's connections. Thread-safe.
class CacheWatch {
 public:
  // Watches the servers of `table`, which must outlive this.
  explicit CacheWatch(const Table& table);
  ~CacheWatch() { stop_.request_stop(); }

  // Whether some server looked on its disk for over 1% of the rows that it was asked for lately. It starts false.
  bool missing() const { return missing_; }

 private:
  struct Counts {
    uint64_t hits = 0;
    uint64_t misses = 0;
  };

  void Poll();

  Cluster& cluster_;
  std::stop_source stop_;
  // Per server, as of its last answer. Only the poller uses them.
  std::vector<Counts> counts_;
  std::atomic<bool> missing_ = false;
  BackgroundTask poller_;
};

}  // namespace emberps::train
