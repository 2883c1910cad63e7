#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/background_task.h"
#include "emberps/table.h"
#include "emberps_v1/checkpoint.pb.h"
#include "worker/cluster.h"

namespace emberps {

// A request about checkpoint `name`, with a new operation id and no action yet.
absl::StatusOr<v1::CheckpointRequest> NewCheckpointRequest(const std::string& name);

// Sends `request` to these servers until each says that it is done, or one that it was interrupted. Returns those last
// replies.
absl::StatusOr<std::vector<v1::CheckpointReply>> PollUntilDone(ServerSet& set, const RetryPolicy& policy,
                                                               const std::vector<size_t>& servers,
                                                               const v1::CheckpointRequest& request,
                                                               const OnProgress& on_progress);

// One attempt at a save, a restore or a verification, which has the turn on every server for as long as it exists.
//
// Every client takes shard 0's turn before the others, and gives up all of them if it loses one. So no two clients wait
// for each other. Not thread-safe.
class CheckpointOperation {
 public:
  using Result = absl::StatusOr<v1::CheckpointSummary>;

  // Waits for the turn, and runs `attempt`. If a server or a rescale interrupts that, it starts over under a new id.
  static Result Run(Cluster& cluster, const RetryPolicy& policy, const std::string& name, const OnProgress& on_progress,
                    absl::FunctionRef<Result(CheckpointOperation&)> attempt);

  ServerSet& servers() const { return set_; }
  // A request of this operation, with no action set.
  v1::CheckpointRequest request() const;

  // These poll until the servers are done. An interruption is ABORTED, and the attempt must return it.
  absl::StatusOr<std::vector<v1::CheckpointReply>> CallAll(const v1::CheckpointRequest& request);
  absl::StatusOr<v1::CheckpointReply> CallShardZero(const v1::CheckpointRequest& request);

  // Whether the servers remove the parts that they have saved when the attempt ends.
  void set_discard(bool discard) { discard_ = discard; }

 private:
  CheckpointOperation(ServerSet& set, const RetryPolicy& policy, v1::CheckpointRequest request,
                      const OnProgress& on_progress);
  ~CheckpointOperation();

  absl::Status Begin();
  BackgroundTask::Pause Renew();
  absl::StatusOr<std::vector<v1::CheckpointReply>> Call(const std::vector<size_t>& servers,
                                                        const v1::CheckpointRequest& request);
  absl::Status Interrupted(size_t server);

  ServerSet& set_;
  const RetryPolicy& policy_;
  const v1::CheckpointRequest request_;
  const OnProgress& on_progress_;
  // False with a server of release 0.1.0, which knows no turns.
  bool takes_turns_ = true;
  bool discard_ = false;
  bool interrupted_ = false;
  std::stop_source ending_;
  // Polls cannot keep the turn, since they all wait while one server is down.
  BackgroundTask renewer_;
};

}  // namespace emberps
