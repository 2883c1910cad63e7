#include "server/job/leases.h"

#include <algorithm>

namespace emberps {
namespace {

constexpr Milliseconds kTick(100);

}  // namespace

Leases::Leases()
    : ticker_(kTick, [this] {
        const std::lock_guard lock(mutex_);
        const Clock::time_point now = Clock::now();
        time_at_last_tick_ = TimeAt(now);
        last_tick_ = now;
        return kTick;
      }) {}

Leases::Time Leases::TimeAt(Clock::time_point now) const {
  return time_at_last_tick_ + std::min<Time>(now - last_tick_, 2 * kTick);
}

Leases::Time Leases::Now() const {
  const std::lock_guard lock(mutex_);
  return TimeAt(Clock::now());
}

void Leases::Add(uint64_t client) {
  const std::lock_guard lock(mutex_);
  leases_[client] = {.heard = TimeAt(Clock::now())};
}

void Leases::Remove(uint64_t client) {
  const std::lock_guard lock(mutex_);
  leases_.erase(client);
}

void Leases::Renew(uint64_t client) {
  const std::lock_guard lock(mutex_);
  if (const auto found = leases_.find(client); found != leases_.end()) found->second = {.heard = TimeAt(Clock::now())};
}

bool Leases::HeardSince(uint64_t client, Time since) const {
  const std::lock_guard lock(mutex_);
  const auto found = leases_.find(client);
  return found != leases_.end() && found->second.heard >= since;
}

Leases::Time Leases::MissedSince(uint64_t client) {
  const std::lock_guard lock(mutex_);
  const auto found = leases_.find(client);
  if (found == leases_.end()) return Time::min();
  if (!found->second.missed) found->second.missed = TimeAt(Clock::now());
  return *found->second.missed;
}

}  // namespace emberps
