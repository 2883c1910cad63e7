#pragma once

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

  void Tick(Clock::time_point now);
  Time now() const { return now_; }

  void Add(uint64_t client) { leases_[client] = {.heard = now_}; }
  void Remove(uint64_t client) { leases_.erase(client); }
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

  absl::flat_hash_map<uint64_t, Lease> leases_;
  std::optional<Clock::time_point> last_tick_;
  Time now_{};
};

}  // namespace emberps::server
