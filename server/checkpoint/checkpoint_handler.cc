#include "server/checkpoint/checkpoint_handler.h"

#include <glog/logging.h>

#include "common/status.h"
#include "common/text.h"
#include "server/checkpoint/save.h"

namespace emberps::server {
namespace {

using Request = v1::CheckpointRequest;
using Reply = v1::CheckpointReply;

// After this long without a poll of an operation, its client counts as dead.
constexpr std::chrono::seconds kAbandonedAfter(5);

// A job that restores for itself keeps its place, its request numbers and its positions. Everyone else must notice.
v1::RecoveryPoint CarriedOver(const v1::RecoveryPoint& old, const v1::CheckpointRequest::Restore& request) {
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

absl::Status List(const std::filesystem::path& root, Reply& reply) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointSummary> summaries, CheckpointFolder::List(root));
  reply.mutable_checkpoints()->Add(summaries.begin(), summaries.end());
  return absl::OkStatus();
}

absl::Status Describe(const std::filesystem::path& root, const std::string& name, Reply& reply) {
  EMBER_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::In(root, name));
  EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifest());
  *reply.add_checkpoints() = folder.Summarize(manifest);
  reply.set_extra(manifest.extra());
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckpointHandler::Handle(const Request& request, Reply& reply, Deadline deadline) {
  const std::filesystem::path& root = replica_.options().checkpoint_dir;
  reply.set_done(true);
  if (request.has_list()) return AsFinal(List(root, reply));
  if (request.has_describe()) return AsFinal(Describe(root, request.name(), reply));
  if (absl::Status role = replica_.UseAsPrimary().status(); absl::IsFailedPrecondition(role)) return role;
  if (request.has_serve()) return absl::FailedPreconditionError("it was not started with --serve");
  EMBER_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::In(root, request.name()));
  if (request.operation() == 0) return absl::InvalidArgumentError("an operation needs an id");
  if (request.has_hold() || request.has_save()) {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.UseAsPrimary());
    EMBER_RETURN_IF_ERROR(database->ledger().CheckPosition(request.seen()));
  }
  if (request.has_hold()) return Hold(folder, request, reply);
  if (request.has_publish()) return AsFinal(Publish(folder, request, reply));
  if (request.has_restore()) return Restore(folder, request, reply, deadline);
  if (request.has_end()) return End(folder, request, deadline);
  if (request.has_save()) {
    const auto save = [this, request, root](Operation& operation, Progress& progress) -> absl::Status {
      EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.UseAsPrimary());
      operation.result.set_origin(database->ledger().origin());
      EMBER_ASSIGN_OR_RETURN(*operation.result.mutable_saved(), SaveShard(*database, root, request, progress));
      return absl::OkStatus();
    };
    return StartOrPoll(request.operation(), save, reply, deadline);
  }
  if (!request.has_verify()) return absl::InvalidArgumentError("the request holds no action that this server knows");
  const auto verify = [this, folder](Operation&, Progress& progress) -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifest());
    return VerifyCheckpoint(folder, manifest, replica_.options().shard, progress);
  };
  return StartOrPoll(request.operation(), verify, reply, deadline);
}

absl::Status CheckpointHandler::Hold(const CheckpointFolder& folder, const Request& request, Reply& reply) {
  if (!request.hold().overwrite()) EMBER_RETURN_IF_ERROR(folder.CheckFree());
  const MutexLock lock(mutex_);
  EMBER_RETURN_IF_ERROR(MakeWayFor(request.operation()));
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.UseAsPrimary());
  const JobSteps steps = database->jobs().HoldSteps();
  reply.mutable_steps()->insert(steps.begin(), steps.end());
  return absl::OkStatus();
}

absl::Status CheckpointHandler::Publish(const CheckpointFolder& folder, const Request& request, Reply& reply) {
  const MutexLock lock(publish_mutex_);
  if (!folder.ReadManifest(request.operation()).ok()) {
    if (!request.publish().overwrite()) EMBER_RETURN_IF_ERROR(folder.CheckFree());
    v1::Manifest manifest = request.publish().manifest();
    manifest.set_save_id(request.operation());
    EMBER_RETURN_IF_ERROR(folder.Publish(std::move(manifest)));
  }
  // The checkpoint is complete, whatever becomes of the old ones.
  const absl::Status pruned =
      CheckpointFolder::Prune(replica_.options().checkpoint_dir, request.name(), request.publish().keep());
  LOG_IF(WARNING, !pruned.ok()) << "cannot remove old checkpoints: " << pruned.message();
  EMBER_ASSIGN_OR_RETURN(const v1::Manifest published, folder.ReadManifest());
  *reply.add_checkpoints() = folder.Summarize(published);
  return absl::OkStatus();
}

absl::Status CheckpointHandler::Restore(const CheckpointFolder& folder, const Request& request, Reply& reply,
                                        Deadline deadline) {
  v1::RecoveryPoint present;
  {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.UseAsPrimary());
    present = database->ledger().Save();
  }
  if (present.origin() == request.operation()) return absl::OkStatus();
  const auto get_ready = [this, folder, request](Operation& operation, Progress& progress) -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifest(request.restore().save_id()));
    EMBER_ASSIGN_OR_RETURN(operation.restored, RestoredState::Build(folder, manifest, replica_.options().shard,
                                                                    replica_.data_dir().incoming(), progress));
    return absl::OkStatus();
  };
  EMBER_RETURN_IF_ERROR(StartOrPoll(request.operation(), get_ready, reply, deadline));
  for (const v1::StoredJob& job : present.jobs()) {
    if (!request.restore().has_job() || job.name() != request.restore().job()) continue;
    for (const auto& [rank, member] : job.members()) reply.add_clients(member.client());
  }
  if (!reply.done() || !request.restore().commit()) return absl::OkStatus();

  const MutexLock lock(mutex_);
  if (!current_ || current_->id != request.operation() || !current_->work->FinishedBy(Clock::now()) ||
      !current_->restored) {
    // A repeat of this request has just committed, or failed to. Asking again tells which.
    reply.set_done(false);
    return absl::OkStatus();
  }
  const absl::Status replaced = replica_.Replace([&](const Ledger& old) {
    v1::RecoveryPoint carried = CarriedOver(old.Save(), request.restore());
    carried.set_origin(request.operation());
    mutex_.AssumeHeld();
    return current_->restored->Seal(carried, request.restore().owner());
  });
  if (replaced.ok()) committed_ = request.operation();
  LOG_IF(INFO, replaced.ok()) << "restored " << Quoted(request.name());
  Forget();
  return AsFinal(replaced);
}

absl::Status CheckpointHandler::End(const CheckpointFolder& folder, const Request& request, Deadline deadline) {
  const uint64_t id = request.operation();
  const MutexLock lock(mutex_);
  if (current_ && current_->id != id) return absl::OkStatus();
  if (const auto database = replica_.UseAsPrimary(); database.ok()) (*database)->jobs().ReleaseSteps();
  if (current_) {
    current_->work->Cancel();
    if (!current_->work->FinishedBy(deadline)) return absl::UnavailableError("the operation is being cancelled");
    Forget();
  }
  return request.end().discard() ? AsFinal(folder.Discard(id, replica_.options().shard.index)) : absl::OkStatus();
}

absl::Status CheckpointHandler::MakeWayFor(uint64_t id) {
  if (!current_ || current_->id == id) return absl::OkStatus();
  // Even a finished one stays, for its client may still be waiting for other servers.
  if (Clock::now() - last_polled_ > kAbandonedAfter) current_->work->Cancel();
  if (!current_->work->FinishedBy(Clock::now()) || !current_->work->cancelled()) {
    return absl::UnavailableError("another save, restore or verification is running");
  }
  Forget();
  return absl::OkStatus();
}

void CheckpointHandler::Forget() {
  current_->restored.reset();
  current_.reset();
  const absl::Status removed = RemoveAll(replica_.data_dir().incoming());
  LOG_IF(WARNING, !removed.ok()) << removed.message();
}

absl::Status CheckpointHandler::StartOrPoll(uint64_t id, Work work, Reply& reply, Deadline deadline) {
  MutexLock lock(mutex_);
  if (id == committed_) {
    reply.set_done(false);
    return absl::OkStatus();
  }
  EMBER_RETURN_IF_ERROR(MakeWayFor(id));
  if (!current_) {
    current_ = std::make_shared<Operation>();
    current_->id = id;
    current_->work.emplace(std::bind_front(std::move(work), std::ref(*current_)));
  }
  last_polled_ = Clock::now();
  const std::shared_ptr<const Operation> operation = current_;
  lock.Unlock();

  EMBER_RETURN_IF_ERROR(operation->work->Poll(reply, deadline));
  if (reply.done()) reply.MergeFrom(operation->result);
  return absl::OkStatus();
}

}  // namespace emberps::server
