#pragma once

#include <memory>
#include <optional>

#include "server/node/checkpoint_calls.h"
#include "server/node/role.h"

namespace emberps {

// Answers every call from a Node.
class TrainingRole : public Role {
 public:
  explicit TrainingRole(std::unique_ptr<Node> node) : node_(std::move(node)), checkpoints_(std::in_place, *node_) {}

  absl::Status Describe(bool brief, v1::ServerStatus& status) override;
  absl::Status FindTable(const v1::FindTableRequest& request, v1::TableInfo& reply, Deadline deadline) override;
  absl::Status Read(const v1::ReadRequest& request, v1::ReadReply& reply) override;
  absl::Status Scan(const v1::ScanRequest& request, v1::ScanReply& reply, Deadline deadline) override;
  absl::Status Follow(const v1::FollowRequest& request, v1::FollowReply& reply, Deadline deadline) override;
  absl::Status Checkpoint(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline) override;
  absl::StatusOr<std::shared_ptr<Node::State>> UseForTraining() override { return node_->Use(); }
  bool NeedsRestart() override { return node_->NeedsRestart(); }
  absl::Status Close() override;

 protected:
  Node& node() { return *node_; }

 private:
  const std::unique_ptr<Node> node_;
  std::optional<CheckpointCalls> checkpoints_;
};

}  // namespace emberps
