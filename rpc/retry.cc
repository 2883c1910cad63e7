#include "rpc/retry.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/refusal.h"

namespace emberps {

RetrySchedule::RetrySchedule(const RetryPolicy& policy, size_t replicas, Clock::time_point start,
                             Milliseconds longest_backoff)
    : policy_(policy), replicas_(static_cast<int64_t>(replicas)), start_(start), longest_backoff_(longest_backoff) {}

Deadline RetrySchedule::TryDeadline(Clock::time_point now) const {
  // A frozen replica must leave time for the others.
  Clock::duration timeout = Clock::duration(policy_.deadline) / replicas_;
  if (policy_.try_timeout) timeout = std::min<Clock::duration>(timeout, *policy_.try_timeout);
  return policy_.retries > 0 ? now + timeout : std::min(now + timeout, start_ + policy_.deadline);
}

RetrySchedule::Decision RetrySchedule::OnFailure(const absl::Status& failure, Clock::time_point now, uint64_t random) {
  Decision decision;
  decision.retry_at = now + NextPause(random);
  const bool timed_out = absl::IsDeadlineExceeded(failure);
  const bool tries_are_short = replicas_ > 1 || policy_.try_timeout;
  if (absl::IsUnavailable(failure) || (timed_out && tries_are_short)) {
    if (!unavailable_since_) unavailable_since_ = policy_.retries > 0 ? now : start_;
    outage_cause_ = std::string(failure.message());
    decision.next_replica = true;
    decision.long_outage = now - *unavailable_since_ > kLongOutage;
    if (decision.retry_at >= *unavailable_since_ + policy_.deadline) {
      decision.error = absl::DeadlineExceededError(
          absl::StrCat("unavailable for ", policy_.deadline.count(), " ms: ", outage_cause_));
    }
  } else if (ReasonOf(failure) == v1::Refusal::DAMAGED && ++damaged_replicas_ < replicas_) {
    decision.next_replica = true;
  } else if (timed_out || absl::IsInternal(failure) || absl::IsUnknown(failure)) {
    unavailable_since_.reset();
    if (retries_used_++ >= policy_.retries) decision.error = timed_out ? NoAnswerError() : failure;
  } else {
    decision.error = failure;
  }
  return decision;
}

Clock::duration RetrySchedule::NextPause(uint64_t random) {
  if (++failed_tries_ % replicas_ != 0) return Clock::duration::zero();
  const Clock::duration backoff = std::exchange(backoff_, std::min(backoff_ * 2, longest_backoff_));
  // The jitter keeps clients that were turned away together from coming back together.
  return backoff / 2 + backoff * static_cast<int>(random % 64) / 128;
}

absl::Status RetrySchedule::NoAnswerError() const {
  return absl::DeadlineExceededError(
      absl::StrCat("no answer within ", policy_.deadline.count(), " ms",
                   policy_.retries > 0 ? absl::StrCat(", in ", retries_used_, " tries") : "",
                   outage_cause_.empty() ? "" : "; before that: ", outage_cause_));
}

}  // namespace emberps
