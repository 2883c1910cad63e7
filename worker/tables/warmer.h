#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <utility>
#include <vector>

#include "common/background_task.h"
#include "common/mutex.h"
#include "worker/cluster.h"
#include "worker/tables/warm_queue.h"

namespace emberps {

// Has the servers load rows into their caches, from a thread that starts with the first hint. Thread-safe.
//
// A hint that fails is forgotten. It never ends the worker, repairs a server or prints anything.
class Warmer {
 public:
  // Removes the ids that need no warming. It runs on the warmer's thread.
  using Filter = std::function<void(const RemoteTable& table, std::vector<uint64_t>& ids)>;

  Warmer(Cluster& cluster, Filter filter) : cluster_(cluster), filter_(std::move(filter)) {}
  ~Warmer() { Stop(); }

  // Copies the ids, and never waits for a server.
  void Add(const std::shared_ptr<RemoteTable>& table, std::span<const uint64_t> ids);

  // Drops the hints that wait, and all later ones. It waits about 100 ms at most, whatever the servers do.
  void Stop();

 private:
  std::vector<WarmHint> TakeRound();
  void SendRound(const std::vector<WarmHint>& hints);

  Cluster& cluster_;
  const Filter filter_;
  std::stop_source stop_;

  Mutex mutex_;
  WarmQueue queue_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<BackgroundTask> sender_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace emberps
