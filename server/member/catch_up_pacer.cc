#include "server/member/catch_up_pacer.h"

#include <algorithm>

namespace emberps::server {
namespace {

constexpr Milliseconds kLongestStandstill(2000);
// Reports come in steps, so the log may lead by this many records.
constexpr uint64_t kSlackRecords = 16;

}  // namespace

void CatchUpPacer::OnReport(uint64_t member, uint64_t journaled, uint64_t replicated, uint64_t appended,
                            Clock::time_point now) {
  const MutexLock lock(mutex_);
  std::erase_if(members_, [&](const auto& entry) {
    // A member that stands still keeps its entry, or its next report would begin a new wait.
    return entry.first == member ? journaled >= replicated : now - entry.second.advanced_at > 30 * kLongestStandstill;
  });
  if (journaled >= replicated) return;
  const Progress fresh{appended, journaled, journaled, now};
  Progress& progress = members_.try_emplace(member, fresh).first->second;
  if (journaled <= progress.journaled) return;
  if (now - progress.advanced_at > kLongestStandstill) progress = fresh;
  progress.journaled = journaled;
  progress.advanced_at = now;
}

bool CatchUpPacer::IsAhead(uint64_t appended, Clock::time_point now) const {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(members_, [&](const auto& entry) {
    const Progress& progress = entry.second;
    const uint64_t earned = (progress.journaled - progress.first_journaled) / 2;
    return now - progress.advanced_at <= kLongestStandstill &&
           appended > progress.first_appended + earned + kSlackRecords;
  });
}

}  // namespace emberps::server
