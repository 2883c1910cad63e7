#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "common/deadline.h"

namespace emberps {

// When each worker was last heard from. It has its own lock, so that a heartbeat never waits for a step. Thread-safe.
class Leases {
 public:
  void Add(uint64_t client) {
    const std::lock_guard lock(mutex_);
    leases_[client] = {};
  }

  void Remove(uint64_t client) {
    const std::lock_guard lock(mutex_);
    leases_.erase(client);
  }

  // Ignores a client that was not added.
  void Renew(uint64_t client) {
    const std::lock_guard lock(mutex_);
    if (const auto found = leases_.find(client); found != leases_.end()) found->second = {};
  }

  bool HeardSince(uint64_t client, Clock::time_point since) const {
    const std::lock_guard lock(mutex_);
    const auto found = leases_.find(client);
    return found != leases_.end() && found->second.heard >= since;
  }

  // When this was first asked since the client was last heard from.
  Clock::time_point MissedSince(uint64_t client) {
    const std::lock_guard lock(mutex_);
    const auto found = leases_.find(client);
    if (found == leases_.end()) return {};
    if (!found->second.missed) found->second.missed = Clock::now();
    return *found->second.missed;
  }

 private:
  struct Lease {
    Clock::time_point heard = Clock::now();
    std::optional<Clock::time_point> missed;
  };

  mutable std::mutex mutex_;
  absl::flat_hash_map<uint64_t, Lease> leases_;
};

}  // namespace emberps
