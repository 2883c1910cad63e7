#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "common/deadline.h"

// When a failed call is sent again, and when it is given up. Nothing here does I/O or reads a clock.
namespace emberps {

// Whether the server was unavailable or silent, so that trying again later may help.
inline bool IsRetryable(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

struct RetryPolicy {
  // How long a try waits for its answer, and how long an unavailable server has to come back.
  Milliseconds deadline;
  // Further tries after one that timed out or failed in transit. With none, `deadline` bounds the whole call.
  int64_t retries = 0;
  // A shorter wait for each try. A server that is silent for this long counts as unavailable, and uses no retry.
  std::optional<Milliseconds> try_timeout = std::nullopt;
  // How many requests may be in flight per server.
  size_t window = 4;
  // The request omits the position that the client has seen, so that it can repair a server that has lost it.
  bool repairing = false;
  // The caller tests ReasonOf the error. Only a client that hides reasons from its users needs to be told so.
  bool needs_reason = false;
};

// The retries of one call to a server with one or more replicas. Not thread-safe.
//
// UNAVAILABLE is retried until it has lasted for the policy's deadline, and each time moves to the next replica.
// DEADLINE_EXCEEDED, INTERNAL and UNKNOWN use up the policy's retries. A damaged file gives each other
// replica one try. Any other failure is final.
class RetrySchedule {
 public:
  // The call pauses once per round of the replicas, for a random time from half of the back-off up to all of it. The
  // back-off doubles each time.
  static constexpr Milliseconds kFirstBackoff{5};
  static constexpr Milliseconds kLongestBackoff{200};
  // A failover is soon over, so calls to a cluster's primary pause for less.
  static constexpr Milliseconds kLongestRoutedBackoff{40};
  // A server that is unavailable or silent for longer than these is worth telling the user about.
  static constexpr Milliseconds kLongOutage{1000};
  static constexpr Milliseconds kLongSilence{5000};

  // `policy` must outlive this object. `start` is when the call began.
  RetrySchedule(const RetryPolicy& policy, size_t replicas, Clock::time_point start,
                Milliseconds longest_backoff = kLongestBackoff);

  // When a try that is sent at `now` times out.
  Deadline TryDeadline(Clock::time_point now) const;

  struct Decision {
    // OK to try again, or else the error that the call ends with. A final failure comes back as it was given.
    absl::Status error;
    // When to try again. It is set with an error too, for a caller that can mend the cause.
    Clock::time_point retry_at;
    bool next_replica = false;
    bool long_outage = false;
  };
  // Decides what follows a try that ended with `failure` at `now`. `random` is any random number.
  Decision OnFailure(const absl::Status& failure, Clock::time_point now, uint64_t random);

 private:
  Clock::duration NextPause(uint64_t random);
  absl::Status NoAnswerError() const;

  const RetryPolicy& policy_;
  const int64_t replicas_;
  const Clock::time_point start_;
  const Milliseconds longest_backoff_;
  int64_t failed_tries_ = 0;
  int64_t retries_used_ = 0;
  int64_t damaged_replicas_ = 0;
  Milliseconds backoff_ = kFirstBackoff;
  std::optional<Clock::time_point> unavailable_since_;
  // The message of the last try that found the server unavailable.
  std::string outage_cause_;
};

}  // namespace emberps
