#include "server/table/expiry_pacer.h"

#include <algorithm>

namespace emberps::server {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kShareOfSpeed = 0.25;
// Passes that are behind also read through the tombstones of the rows that made them so.
constexpr double kShareWhileBehind = 0.1;
// Rows' times are whole seconds, so less than one is not late.
constexpr Milliseconds kLeastAllowance(1000);
// More than this is a stall, such as a frozen process, and says nothing of the rows' cost.
constexpr Milliseconds kLongestStep(5000);
// The limit outlasts its last use by this much.
constexpr Milliseconds kLimitMemory(30'000);
// A table that has gained nothing for a while may catch up on this much.
constexpr Milliseconds kBurst(200);

}  // namespace

ExpiryPacer::ExpiryPacer(std::chrono::seconds lifetime)
    : period_(Milliseconds(std::min<std::chrono::seconds>(lifetime, std::chrono::hours(24))) / 4),
      measured_seconds_(2 * Seconds(lifetime + std::chrono::seconds(1)).count()) {}

void ExpiryPacer::BeginPass(Clock::time_point now) {
  const MutexLock lock(mutex_);
  pass_began_ = now;
  pass_work_ = {};
  if (!clean_as_of_) clean_as_of_ = now;
}

void ExpiryPacer::Advance(uint64_t rows, Clock::duration took, Clock::duration overdue) {
  const MutexLock lock(mutex_);
  overdue_ = std::max(overdue_, overdue);
  rows_ += static_cast<double>(rows);
  pass_work_ += took;
  seconds_ += Seconds(std::min<Clock::duration>(took, kLongestStep)).count();
  if (seconds_ <= measured_seconds_) return;
  rows_ *= measured_seconds_ / seconds_;
  seconds_ = measured_seconds_;
}

void ExpiryPacer::EndPass() {
  const MutexLock lock(mutex_);
  clean_as_of_ = pass_began_;
  overdue_ = {};
  // Whatever made so short a pass late, it was not the number of rows.
  if (pass_work_ < period_ / 10) limited_until_ = {};
}

void ExpiryPacer::Forget() {
  const MutexLock lock(mutex_);
  clean_as_of_.reset();
  overdue_ = {};
  limited_until_ = {};
}

void ExpiryPacer::FailPass() {
  const MutexLock lock(mutex_);
  rows_ = seconds_ = 0;
}

Clock::duration ExpiryPacer::Lateness(Clock::time_point now) const {
  return std::max(now - clean_as_of_.value_or(now) - period_, Clock::duration::zero());
}

Clock::duration ExpiryPacer::Backlog(Clock::time_point now) const {
  const MutexLock lock(mutex_);
  return std::max(Lateness(now), overdue_ - period_);
}

Deadline ExpiryPacer::Admit(int64_t rows, int64_t created, Clock::time_point now) {
  const MutexLock lock(mutex_);
  const int64_t added = std::max<int64_t>(created - created_, 0);
  created_ += added;
  const bool limited = now < limited_until_;
  const bool too_large = static_cast<double>(rows) * seconds_ > rows_ * Seconds(period_).count();
  const bool behind = too_large || Lateness(now) > std::max(period_, kLeastAllowance);
  if (behind) limited_until_ = now + kLimitMemory;
  if (!limited || rows_ == 0) return paid_at_ = now;
  const Seconds cost(static_cast<double>(added) * seconds_ / rows_ / (behind ? kShareWhileBehind : kShareOfSpeed));
  paid_at_ = std::max(paid_at_, now - kBurst) +
             std::chrono::duration_cast<Clock::duration>(std::min<Seconds>(cost, kLongestDelay));
  paid_at_ = std::min(paid_at_, now + kLongestDelay);
  if (paid_at_ > now) limited_until_ = now + kLimitMemory;
  return std::max(paid_at_, now);
}

}  // namespace emberps::server
