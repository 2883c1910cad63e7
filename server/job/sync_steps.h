#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "server/job/job_state.h"
#include "server/job/step_gradients.h"

namespace emberps::server {

// The shares of a sync job's next step. They live in memory alone: after a restart the workers send them again. Not
// thread-safe.
class SyncSteps {
 public:
  explicit SyncSteps(const JobState& job) : job_(job) {}

  // Keeps a checked part of a member's share, unless its step is done. It takes the request's blocks.
  absl::Status Receive(v1::ShareRequest& request);
  // Decides on a member's call for a step. A step that is `held` for a save waits even if it has every share.
  Decision Decide(const v1::ShareRequest& request, bool held, v1::ShareReply& reply) const;
  // The ranks that the next step waits for, if any share of it has come.
  std::vector<uint32_t> AwaitedRanks() const;

  // Call it before the job applies `change`. It forgets the shares of a finished step, run or worker.
  void DiscardOutdated(const v1::StoredJob& change);
  // Frees the gradients of a job that died in mid-step. A worker that does return sends its share again.
  void DiscardIfDead();

 private:
  struct Share {
    uint64_t step = 0;
    uint32_t num_parts = 0;
    size_t bytes = 0;
    std::map<uint32_t, std::shared_ptr<const v1::ShareRequest>> parts;
  };

  void OnSharesChanged() { gradients_ = std::make_shared<StepGradients>(); }
  bool HasWholeShare(uint32_t rank, uint64_t step) const;
  bool IsAwaited(uint32_t rank, uint64_t step) const;

  const JobState& job_;
  // By rank, which is the order of the sum.
  std::map<uint32_t, Share> shares_;
  std::shared_ptr<StepGradients> gradients_ = std::make_shared<StepGradients>();
};

}  // namespace emberps::server
