#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "common/deadline.h"

namespace emberps::server {

// When each worker was last heard from. Time passes only in Tick. Not thread-safe.
class Leases {
 public:
  // How long the server has been ticking. The time that it spends frozen does not count, since it hears nobody then.
  using Time = Clock::duration;
  // A running server ticks at least this often.
  static constexpr Milliseconds kTickPeriod{100};

  void Tick(Clock::time_point now) {
    // Threads may come with their readings of the clock out of order.
    if (last_tick_ && now < *last_tick_) return;
    now_ += std::min<Time>(now - last_tick_.value_or(now), 2 * kTickPeriod);
    last_tick_ = now;
  }
  Time now() const { return now_; }

  void Add(uint64_t client) { leases_[client] = {.heard = now_}; }
  void Remove(uint64_t client) { leases_.erase(client); }
  // Ignores a client that was not added.
  void Renew(uint64_t client) {
    if (leases_.contains(client)) Add(client);
  }

  bool HeardSince(uint64_t client, Time since) const {
    return leases_.contains(client) && leases_.at(client).heard >= since;
  }
  // When this was first asked since the client was last heard from.
  Time MissedSince(uint64_t client) {
    const auto found = leases_.find(client);
    if (found == leases_.end()) return Time::min();
    if (!found->second.missed) found->second.missed = now_;
    return *found->second.missed;
  }

 private:
  struct Lease {
    Time heard{};
    std::optional<Time> missed;
  };

  absl::flat_hash_map<uint64_t, Lease> leases_;
  std::optional<Clock::time_point> last_tick_;
  Time now_{};
};

}  // namespace emberps::server
