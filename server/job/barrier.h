#pragma once

#include "absl/status/statusor.h"
#include "server/job/job_state.h"

// The barriers of a job, numbered from 1. Hold the job's lock for every call.
namespace emberps {

// Notes that a member has reached the request's barrier, from when it sits out steps.
absl::Status ArriveAtBarrier(JobState& job, const v1::GatherRequest& request, Deadline deadline);

// Completes barrier `round` if everyone is there, and otherwise returns the ranks that are not. A lapsed worker fails a
// sync job, and is passed over in any other.
absl::StatusOr<std::vector<uint32_t>> TryCompleteBarrier(JobState& job, uint64_t round, Deadline deadline);

}  // namespace emberps
