#include "server/failover/record_tracker.h"

namespace emberps::server {
namespace {

constexpr uint32_t kRecordFormat = 1;
// The least time between two requests, at each pace.
constexpr Milliseconds kSlowPoll(1000);
constexpr Milliseconds kQuickPoll(50);
constexpr Milliseconds kQuickestPoll(10);
constexpr Milliseconds kFreshness(300);

}  // namespace

bool RecordTracker::IsFresh(Clock::time_point now) const { return answered_ >= now - kFreshness; }

bool RecordTracker::IsBackingOff(Clock::time_point now) const { return !error_.empty() && asked_ > now - kQuickPoll; }

void RecordTracker::BeginSwap(v1::ShardRecord& next, Clock::time_point now) {
  next.set_format_version(kRecordFormat);
  next.set_version(record_.version() + 1);
  next.set_writer(run_);
  swapping_ = true;
  asked_ = now;
}

bool RecordTracker::BeginRead(Pace pace, Clock::time_point now) {
  if (outpaced_) pace = Pace::kAtOnce;
  const Milliseconds pause = pace == Pace::kAtOnce ? kQuickestPoll : pace == Pace::kQuick ? kQuickPoll : kSlowPoll;
  if (asked_ > now - pause) return false;
  swapping_ = outpaced_ = false;
  asked_ = now;
  return true;
}

bool RecordTracker::OnReply(const absl::StatusOr<v1::ShardRecord>& reply, Clock::time_point now) {
  error_ = std::string(reply.status().message());
  if (!reply.ok()) {
    in_doubt_ |= swapping_;
    return false;
  }
  answered_ = now;
  // After etcd has lost its data, a run may write a version for the second time.
  if (reply->SerializeAsString() == record_.SerializeAsString()) return false;
  // Even a read that seems later may be from before etcd lost its data. A swap that fails answers with the truth.
  in_doubt_ = !swapping_;
  if (swapping_) record_ = *reply;
  return swapping_;
}

}  // namespace emberps::server
