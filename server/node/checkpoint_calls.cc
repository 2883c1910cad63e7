#include "server/node/checkpoint_calls.h"

#include <glog/logging.h>

#include "common/status.h"
#include "common/text.h"
#include "emberps_v1/status.pb.h"
#include "server/node/checkpoint_queries.h"
#include "server/table/checkpoint/save.h"

namespace emberps {
namespace {

using Request = v1::CheckpointRequest;
using Reply = v1::CheckpointReply;

// After this long without a question about an operation, its client counts as dead.
constexpr std::chrono::seconds kAbandonedAfter(5);

// A job that restores for itself keeps its place, its request numbers and its positions. Everyone else must notice.
v1::RecoveryPoint Carried(const v1::RecoveryPoint& old, const v1::CheckpointRequest::Restore& request) {
  v1::RecoveryPoint carried;
  carried.set_sequence(old.sequence());
  *carried.mutable_epochs() = old.epochs();
  if (!request.has_job()) {
    for (v1::StoredEpoch& epoch : *carried.mutable_epochs()) epoch.clear_first_sequence();
    return carried;
  }
  for (const v1::StoredJob& job : old.jobs()) {
    if (job.name() == request.job()) *carried.add_jobs() = job;
  }
  const absl::flat_hash_set<uint64_t> clients(request.clients().begin(), request.clients().end());
  for (const v1::StoredClient& client : old.clients()) {
    if (clients.contains(client.id())) *carried.add_clients() = client;
  }
  return carried;
}

}  // namespace

CheckpointCalls::~CheckpointCalls() {
  if (!current_) return;
  current_->progress.cancelled = true;
  current_->result.wait();
}

absl::Status CheckpointCalls::Handle(const Request& request, Reply& reply, Deadline deadline) {
  const std::filesystem::path& root = node_.options().checkpoint_dir;
  reply.set_done(true);
  if (IsCheckpointQuery(request)) return AnswerCheckpointQuery(root, request, reply);
  if (request.has_serve()) return absl::FailedPreconditionError("it was not started with --serve");
  EMBER_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::In(root, request.name()));
  if (request.operation() == 0) return absl::InvalidArgumentError("an operation needs an id");
  if (request.has_hold() || request.has_save()) EMBER_RETURN_IF_ERROR(CheckNothingLost(request.seen()));
  if (request.has_hold()) return Hold(folder, request, reply);
  if (request.has_publish()) return AsFinal(Publish(folder, request, reply));
  if (request.has_restore()) return Restore(folder, request, reply, deadline);
  if (request.has_end()) return End(folder, request, deadline);
  if (request.has_save()) {
    const auto save = [this, request, root](Operation& operation) -> absl::StatusOr<Reply> {
      EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Node::State> state, node_.Use());
      Reply result;
      result.set_origin(state->database->ledger().origin());
      EMBER_ASSIGN_OR_RETURN(*result.mutable_saved(), SaveShard(*state->database, root, request, operation.progress));
      return result;
    };
    return Follow(request.operation(), save, reply, deadline);
  }
  if (!request.has_verify()) return absl::InvalidArgumentError("the request holds no action that this server knows");
  const auto verify = [this, folder](Operation& operation) -> absl::StatusOr<Reply> {
    EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifest());
    EMBER_RETURN_IF_ERROR(VerifyCheckpoint(folder, manifest, node_.options().shard, operation.progress));
    return Reply();
  };
  return Follow(request.operation(), verify, reply, deadline);
}

absl::Status CheckpointCalls::CheckNothingLost(const v1::Position& seen) {
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Node::State> state, node_.Use());
  return state->database->ledger().CheckPosition(seen);
}

absl::Status CheckpointCalls::Hold(const CheckpointFolder& folder, const Request& request, Reply& reply) {
  if (!request.hold().overwrite()) EMBER_RETURN_IF_ERROR(folder.CheckFree());
  const std::lock_guard lock(mutex_);
  EMBER_RETURN_IF_ERROR(MakeWayFor(request.operation()));
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Node::State> state, node_.Use());
  v1::ServerStatus status;
  state->jobs.Describe(status);
  std::vector<std::string> stepping;
  for (const v1::JobStatus& job : status.jobs()) {
    if (job.mode() == "sync") stepping.push_back(job.name());
  }
  const Database::JobSteps steps = state->database->HoldSteps(stepping);
  reply.mutable_steps()->insert(steps.begin(), steps.end());
  return absl::OkStatus();
}

absl::Status CheckpointCalls::Publish(const CheckpointFolder& folder, const Request& request, Reply& reply) {
  const std::lock_guard lock(publish_mutex_);
  const absl::StatusOr<v1::Manifest> present = folder.ReadManifest();
  if (!present.ok() || present->save_id() != request.operation()) {
    if (!request.publish().overwrite()) EMBER_RETURN_IF_ERROR(folder.CheckFree());
    v1::Manifest manifest = request.publish().manifest();
    manifest.set_save_id(request.operation());
    EMBER_RETURN_IF_ERROR(folder.Publish(std::move(manifest)));
  }
  // The checkpoint is complete, whatever becomes of the old ones.
  const absl::Status pruned =
      CheckpointFolder::Prune(node_.options().checkpoint_dir, request.name(), request.publish().keep());
  LOG_IF(WARNING, !pruned.ok()) << "cannot remove old checkpoints: " << pruned.message();
  EMBER_ASSIGN_OR_RETURN(const v1::Manifest published, folder.ReadManifest());
  *reply.add_checkpoints() = folder.Summarize(published);
  return absl::OkStatus();
}

absl::Status CheckpointCalls::Restore(const CheckpointFolder& folder, const Request& request, Reply& reply,
                                      Deadline deadline) {
  std::vector<v1::StoredJob> jobs;
  {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Node::State> state, node_.Use());
    if (state->database->ledger().origin() == request.operation()) return absl::OkStatus();
    jobs = state->database->ledger().jobs();
  }
  const auto get_ready = [this, folder, request](Operation& operation) -> absl::StatusOr<Reply> {
    EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifest());
    if (manifest.save_id() != request.restore().save_id()) {
      return absl::FailedPreconditionError(absl::StrCat("checkpoint ", Quoted(request.name()),
                                                        " is another one here than on shard 0, or has been replaced"));
    }
    EMBER_ASSIGN_OR_RETURN(operation.restored, RestoredState::Build(folder, manifest, node_.options().shard,
                                                                    node_.data_dir().incoming(), operation.progress));
    return Reply();
  };
  EMBER_RETURN_IF_ERROR(Follow(request.operation(), get_ready, reply, deadline));
  for (const v1::StoredJob& job : jobs) {
    if (!request.restore().has_job() || job.name() != request.restore().job()) continue;
    for (const auto& [rank, member] : job.members()) reply.add_clients(member.client());
  }
  if (!reply.done() || !request.restore().commit()) return absl::OkStatus();

  const std::lock_guard lock(mutex_);
  if (!current_ || current_->id != request.operation() || !current_->finished() || !current_->restored) {
    // A repeat of this request has just committed, or failed to. Asking again tells which.
    reply.set_done(false);
    return absl::OkStatus();
  }
  const absl::Status replaced = node_.Replace([&](const Ledger& old) {
    v1::RecoveryPoint carried = Carried(old.Save(), request.restore());
    carried.set_origin(request.operation());
    return current_->restored->Seal(std::move(carried), request.restore().owner());
  });
  if (replaced.ok()) committed_ = request.operation();
  LOG_IF(INFO, replaced.ok()) << "restored " << Quoted(request.name());
  Forget();
  return AsFinal(replaced);
}

absl::Status CheckpointCalls::End(const CheckpointFolder& folder, const Request& request, Deadline deadline) {
  const uint64_t id = request.operation();
  const std::lock_guard lock(mutex_);
  if (current_ && current_->id != id) return absl::OkStatus();
  if (const auto state = node_.Use(); state.ok()) (*state)->database->ReleaseSteps();
  if (current_) {
    current_->progress.cancelled = true;
    if (current_->result.wait_until(deadline) != std::future_status::ready) {
      return absl::UnavailableError("the operation is being cancelled");
    }
    Forget();
  }
  return request.end().discard() ? AsFinal(folder.Discard(id, node_.options().shard.index)) : absl::OkStatus();
}

absl::Status CheckpointCalls::MakeWayFor(uint64_t id) {
  if (!current_ || current_->id == id) return absl::OkStatus();
  // Even a finished one stays, for its client may still be waiting for other servers.
  if (Clock::now() - current_->last_asked > kAbandonedAfter) current_->progress.cancelled = true;
  if (!current_->finished() || !current_->progress.cancelled) {
    return absl::UnavailableError("another save, restore or verification is running");
  }
  Forget();
  return absl::OkStatus();
}

void CheckpointCalls::Forget() {
  current_->restored.reset();
  current_.reset();
  const absl::Status removed = RemoveAll(node_.data_dir().incoming());
  LOG_IF(WARNING, !removed.ok()) << removed.message();
}

absl::Status CheckpointCalls::Follow(uint64_t id, const Work& work, Reply& reply, Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (id == committed_) {
    reply.set_done(false);
    return absl::OkStatus();
  }
  EMBER_RETURN_IF_ERROR(MakeWayFor(id));
  if (!current_) {
    current_ = std::make_shared<Operation>();
    current_->id = id;
    current_->result = std::async(std::launch::async, work, std::ref(*current_));
  }
  current_->last_asked = Clock::now();
  const std::shared_ptr<Operation> operation = current_;
  const auto result = operation->result;
  lock.unlock();

  const bool done = result.wait_until(deadline) == std::future_status::ready;
  if (done) {
    EMBER_RETURN_IF_ERROR(AsFinal(result.get().status()));
    reply = *result.get();
  }
  reply.set_done(done);
  reply.set_work_done(operation->progress.done);
  reply.set_work_total(operation->progress.total);
  return absl::OkStatus();
}

}  // namespace emberps
