#include "server/node/training_role.h"

#include "common/status.h"
#include "emberps_v1/status.pb.h"

namespace emberps {

absl::Status TrainingRole::Describe(bool brief, v1::ServerStatus& status) {
  EMBER_ASSIGN_OR_RETURN(const auto state, node_->Use());
  state->database->Describe(status);
  if (brief) return absl::OkStatus();
  for (const auto& table : state->database->ledger().tables()) *status.add_tables() = table->Describe();
  state->jobs.Describe(status);
  return absl::OkStatus();
}

absl::Status TrainingRole::FindTable(const v1::FindTableRequest& request, v1::TableInfo& reply, Deadline deadline) {
  EMBER_ASSIGN_OR_RETURN(const auto state, node_->Use());
  const Ledger& ledger = state->database->ledger();
  EMBER_RETURN_IF_ERROR(ledger.CheckPosition(request.seen()));
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, ledger.FindTable(request.table()));
  if (request.await_filled()) ledger.AwaitFilled(*table, deadline);
  reply = table->Describe();
  return absl::OkStatus();
}

absl::Status TrainingRole::Read(const v1::ReadRequest& request, v1::ReadReply& reply) {
  EMBER_ASSIGN_OR_RETURN(const auto state, node_->Use());
  return state->database->Read(request, reply);
}

absl::Status TrainingRole::Scan(const v1::ScanRequest& request, v1::ScanReply& reply, Deadline deadline) {
  EMBER_ASSIGN_OR_RETURN(const auto state, node_->Use());
  return state->database->Scan(request, reply, deadline);
}

absl::Status TrainingRole::Follow(const v1::FollowRequest& request, v1::FollowReply& reply, Deadline deadline) {
  EMBER_ASSIGN_OR_RETURN(const auto state, node_->Use());
  return state->database->Lead(request, reply, deadline);
}

absl::Status TrainingRole::Checkpoint(const v1::CheckpointRequest& request, v1::CheckpointReply& reply,
                                      Deadline deadline) {
  return checkpoints_->Handle(request, reply, deadline);
}

absl::Status TrainingRole::Close() {
  checkpoints_.reset();
  return node_->Close();
}

}  // namespace emberps
