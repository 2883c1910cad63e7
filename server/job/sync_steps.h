#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "server/job/job_state.h"

namespace emberps {

// The shares of a sync job's next step. They live in memory alone: after a restart the workers send them again. Hold
// the job's lock for every call.
class SyncSteps {
 public:
  explicit SyncSteps(JobState& job) : job_(job) {}

  // Keeps a checked part of a member's share, unless its step is done. It takes the request's blocks.
  absl::Status Receive(v1::ShareRequest& request);
  // The ranks that the next step waits for, if any share of it has come.
  std::vector<uint32_t> AwaitedRanks() const;
  bool HasWholeShare(uint32_t rank, uint64_t step) const;
  bool has_shares() const { return !shares_.empty(); }

  // Forgets the share of a worker that has been replaced, and every share of an earlier run.
  void Discard(uint32_t rank);
  void DiscardAll() { shares_.clear(); }

  // Applies `step` if every worker that takes part has sent its share, and otherwise returns the ranks that have not.
  absl::StatusOr<std::vector<uint32_t>> TryComplete(uint64_t step, Deadline deadline);

 private:
  struct Share {
    uint64_t run = 0;
    uint64_t step = 0;
    uint32_t num_parts = 0;
    size_t bytes = 0;
    std::map<uint32_t, v1::ShareRequest> parts;
  };

  bool IsAwaited(uint32_t rank, uint64_t step) const;
  absl::Status Apply(uint64_t step, Deadline deadline);

  JobState& job_;
  // By rank, which is the order of the sum.
  std::map<uint32_t, Share> shares_;
};

}  // namespace emberps
