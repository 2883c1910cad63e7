#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "common/background_task.h"
#include "common/deadline.h"

namespace emberps {

// When each worker was last heard from. It has its own lock, so that a heartbeat never waits for a step. Thread-safe.
class Leases {
 public:
  // How long the server has been running. The time that it spends frozen does not count, since it hears nobody then.
  using Time = Clock::duration;

  Leases();

  Time Now() const;

  void Add(uint64_t client);
  void Remove(uint64_t client);
  // Ignores a client that was not added.
  void Renew(uint64_t client);

  bool HeardSince(uint64_t client, Time since) const;
  // When this was first asked since the client was last heard from.
  Time MissedSince(uint64_t client);

 private:
  struct Lease {
    Time heard{};
    std::optional<Time> missed;
  };

  // Hold the lock.
  Time TimeAt(Clock::time_point now) const;

  mutable std::mutex mutex_;
  absl::flat_hash_map<uint64_t, Lease> leases_;
  Clock::time_point last_tick_ = Clock::now();
  Time time_at_last_tick_{};
  BackgroundTask ticker_;
};

}  // namespace emberps
