#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "common/deadline.h"
#include "config/server_options.h"
#include "server/node/node.h"

namespace emberps {
namespace v1 {
class CheckpointReply;
class CheckpointRequest;
class FollowReply;
class FollowRequest;
}  // namespace v1

// What a server is for: training, following another, or serving checkpoints. The calls are the RPCs that all of them
// answer, and wait no longer than until their deadline. Thread-safe.
class Role {
 public:
  // Claims the data directory, and returns when there is something to answer from.
  static absl::StatusOr<std::unique_ptr<Role>> Open(const ServerOptions& options);
  virtual ~Role() = default;

  // Everything but the traffic. A brief status leaves out the tables and the jobs.
  virtual absl::Status Describe(bool brief, v1::ServerStatus& status) = 0;
  virtual absl::Status FindTable(const v1::FindTableRequest& request, v1::TableInfo& reply, Deadline deadline) = 0;
  virtual absl::Status Read(const v1::ReadRequest& request, v1::ReadReply& reply) = 0;
  virtual absl::Status Scan(const v1::ScanRequest& request, v1::ScanReply& reply, Deadline deadline) = 0;
  virtual absl::Status Follow(const v1::FollowRequest& request, v1::FollowReply& reply, Deadline deadline) = 0;
  virtual absl::Status Checkpoint(const v1::CheckpointRequest& request, v1::CheckpointReply& reply,
                                  Deadline deadline) = 0;

  // For writes and jobs. FAILED_PRECONDITION if this server is read-only.
  virtual absl::StatusOr<std::shared_ptr<Node::State>> UseForTraining() = 0;

  // Whether it has failed in a way that only a restart mends.
  virtual bool NeedsRestart() { return false; }

  // Writes everything back. No call may be running, and none may follow.
  virtual absl::Status Close() = 0;
};

}  // namespace emberps
