#pragma once

#include "absl/status/statusor.h"
#include "server/job/job_state.h"

namespace emberps::server {

// Decides on a member's call at a barrier. Barriers are numbered from 1, and a worker that has reached one sits out
// steps. A lapsed worker fails a sync job, and is passed over in any other.
absl::StatusOr<Decision> DecideBarrier(const JobState& job, const v1::GatherRequest& request, v1::GatherReply& reply);

}  // namespace emberps::server
