#include "server/job/leases.h"

#include <algorithm>

namespace emberps::server {

void Leases::Tick(Clock::time_point now) {
  // Threads may come with their readings of the clock out of order.
  if (last_tick_ && now < *last_tick_) return;
  now_ += std::min<Time>(now - last_tick_.value_or(now), 2 * kTickPeriod);
  last_tick_ = now;
}

void Leases::Renew(uint64_t client) {
  if (leases_.contains(client)) Add(client);
}

bool Leases::HeardSince(uint64_t client, Time since) const {
  const auto found = leases_.find(client);
  return found != leases_.end() && found->second.heard >= since;
}

Leases::Time Leases::MissedSince(uint64_t client) {
  const auto found = leases_.find(client);
  if (found == leases_.end()) return Time::min();
  if (!found->second.missed) found->second.missed = now_;
  return *found->second.missed;
}

}  // namespace emberps::server
