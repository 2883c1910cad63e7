#include "server/checkpoint/checkpoint_handler.h"

#include <glog/logging.h>

#include "absl/cleanup/cleanup.h"
#include "common/ended_jobs.h"
#include "common/status.h"
#include "common/text.h"
#include "server/checkpoint/save.h"

namespace emberps::server {
namespace {

constexpr std::chrono::seconds kTick(1);
// After this many ticks without a call from its client, an operation makes way for another that waits.
constexpr int kYieldAfter = 5;
// After this many it ends in any case. A client of release 0.1.0 is silent while it waits for another server.
constexpr int kLease = 10;
constexpr int kLeaseWithoutRenewals = 600;

// A job that restores for itself keeps its place, its request numbers and its positions. Everyone else must notice.
v1::RecoveryPoint CarriedOver(const v1::RecoveryPoint& old, const v1::CheckpointRequest::Restore& request) {
  v1::RecoveryPoint carried;
  carried.set_sequence(old.sequence());
  // The roster stays behind, since a restore is how a stranger becomes a member.
  carried.set_identity(old.identity());
  carried.set_rewinds(old.rewinds());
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

absl::Status List(const std::filesystem::path& root, v1::CheckpointReply& reply) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointSummary> summaries, CheckpointFolder::List(root));
  reply.mutable_checkpoints()->Add(summaries.begin(), summaries.end());
  return absl::OkStatus();
}

absl::Status Describe(const std::filesystem::path& root, const std::string& name, v1::CheckpointReply& reply) {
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
  if (request.has_renew()) {
    Renew(request.operation());
    return absl::OkStatus();
  }
  if (absl::Status role = replica_.UseAsPrimary().status(); absl::IsFailedPrecondition(role)) return role;
  if (request.has_serve()) return absl::FailedPreconditionError("it was not started with --serve");
  EMBER_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::In(root, request.name()));
  if (request.operation() == 0) return absl::InvalidArgumentError("an operation needs an id");
  if (request.has_hold() || request.has_save() || request.has_publish() || request.has_restore()) {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.UseAsPrimary());
    EMBER_RETURN_IF_ERROR(database->ledger().CheckNotFenced(request.client()));
    if (request.has_hold() || request.has_save())
      EMBER_RETURN_IF_ERROR(database->ledger().CheckPosition(request.seen()));
  }
  if (request.has_begin()) return Begin(folder, request, reply, deadline);
  if (request.has_hold()) return Hold(folder, request, reply);
  if (request.has_publish()) return Publish(folder, request, reply);
  if (request.has_restore()) return Restore(folder, request, reply, deadline);
  if (request.has_end()) return End(folder, request, deadline);
  if (request.has_save()) {
    const auto save = [this, request, root](Task& task, Progress& progress) -> absl::Status {
      EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.UseAsPrimary());
      task.result.set_origin(database->ledger().origin());
      return SaveShard(*database, root, request, progress, task.result);
    };
    return StartOrPoll(folder, request, save, reply, deadline);
  }
  if (!request.has_verify()) return absl::InvalidArgumentError("the request holds no action that this server knows");
  const auto verify = [this, folder](Task&, Progress& progress) -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifest());
    return VerifyCheckpoint(folder, manifest, replica_.options().shard, progress);
  };
  return StartOrPoll(folder, request, verify, reply, deadline);
}

absl::Status CheckpointHandler::Begin(const CheckpointFolder& folder, const Request& request, Reply& reply,
                                      Deadline deadline) {
  const MutexLock lock(mutex_);
  while (!MakeWayFor(request.operation())) {
    if (turn_may_be_free_.WaitUntil(mutex_, deadline)) continue;
    reply.set_done(false);
    return absl::OkStatus();
  }
  return TakeTurn(folder, request, reply).status();
}

void CheckpointHandler::Renew(uint64_t operation) {
  // No tick passes while the lock is held, and renewals must not pile up behind a restore's commit.
  if (!mutex_.TryLock()) return;
  const MutexLock lock(mutex_, std::adopt_lock);
  if (turn_ && turn_->operation == operation && turn_->begun) turn_->silence = 0;
}

absl::Status CheckpointHandler::Hold(const CheckpointFolder& folder, const Request& request, Reply& reply) {
  if (!request.hold().overwrite()) EMBER_RETURN_IF_ERROR(folder.CheckFree());
  const MutexLock lock(mutex_);
  // Clients that have not begun hold all servers at once, so taking the turn here would split the servers among them.
  if (request.begun() || !MakeWayFor(request.operation())) {
    EMBER_ASSIGN_OR_RETURN(const bool has_turn, TakeTurn(folder, request, reply));
    if (!has_turn) return absl::OkStatus();
  }
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.UseAsPrimary());
  const JobSteps steps = database->jobs().HoldSteps();
  reply.mutable_steps()->insert(steps.begin(), steps.end());
  return absl::OkStatus();
}

absl::Status CheckpointHandler::Publish(const CheckpointFolder& folder, const Request& request, Reply& reply) {
  const MutexLock one_at_a_time(publish_mutex_);
  const absl::StatusOr<v1::Manifest> published = folder.ReadManifest(request.operation());
  {
    const MutexLock lock(mutex_);
    if (!published.ok()) {
      EMBER_ASSIGN_OR_RETURN(const bool has_turn, TakeTurn(folder, request, reply));
      if (!has_turn) return absl::OkStatus();
    } else if (!MakeWayFor(request.operation())) {
      // This repeat must remove nothing beside the next operation. A later save does that.
      *reply.add_checkpoints() = folder.Summarize(*published);
      return absl::OkStatus();
    }
    EMBER_RETURN_IF_ERROR(replica_.UseAsPrimary().status());
    if (!turn_) turn_ = {.operation = request.operation(), .folder = folder, .lease = kLease};
    turn_->publishing = true;
  }
  const absl::Cleanup done = [this] {
    const MutexLock lock(mutex_);
    turn_->publishing = false;
  };
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.UseAsPrimary());
  absl::Status lease;
  const absl::Status outcome = PublishSave(*database, folder, request, [&] { return lease = CheckLease(); }, reply);
  return lease.ok() ? AsFinal(outcome) : lease;
}

absl::Status CheckpointHandler::Restore(const CheckpointFolder& folder, const Request& request, Reply& reply,
                                        Deadline deadline) {
  v1::RecoveryPoint present;
  v1::ServerStatus living;
  v1::Ancestry ancestry;
  {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.UseAsPrimary());
    present = database->ledger().Save();
    ancestry = ReadAncestry(database->store());
    database->jobs().Describe(living);
  }
  if (present.origin() == request.operation()) return absl::OkStatus();
  const auto get_ready = [this, folder, request, ancestry](Task& task, Progress& progress) -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, folder.ReadManifest(request.restore().save_id()));
    EMBER_ASSIGN_OR_RETURN(task.restored, RestoredState::Build(folder, manifest, ancestry, replica_.options().shard,
                                                               replica_.data_dir().incoming(), progress));
    return absl::OkStatus();
  };
  EMBER_RETURN_IF_ERROR(StartOrPoll(folder, request, get_ready, reply, deadline));
  for (const v1::StoredJob& job : present.jobs()) {
    if (!request.restore().has_job() || job.name() != request.restore().job()) continue;
    for (const auto& [rank, member] : job.members()) reply.add_clients(member.client());
  }
  if (!reply.done() || !request.restore().commit()) return absl::OkStatus();

  const MutexLock lock(mutex_);
  const std::shared_ptr<Task> task = turn_ && turn_->operation == request.operation() ? turn_->task : nullptr;
  if (!task || !task->work->FinishedBy(Clock::now()) || !task->restored) {
    // A repeat of this request has just committed, or failed to. Asking again tells which.
    reply.set_done(false);
    return absl::OkStatus();
  }
  bool tried = false;
  absl::Status paused;
  const auto replace = [&] {
    tried = true;
    return replica_.Replace([&](const Ledger& old) {
      // A rescale that has paused the shard may be switching to what it held.
      EMBER_RETURN_IF_ERROR(paused = old.CheckOpen());
      v1::RecoveryPoint carried = CarriedOver(old.Save(), request.restore());
      carried.set_origin(request.operation());
      return task->restored->Seal(carried, request.restore().owner());
    });
  };
  absl::Status replaced = leadership_ != nullptr ? leadership_->Restore(replace) : replace();
  if (!tried || !paused.ok()) return replaced;
  if (replaced.ok()) committed_ = request.operation();
  LOG_IF(INFO, replaced.ok()) << "restored " << Quoted(request.name());
  for (const v1::JobStatus& job : living.jobs()) {
    LOG_IF(WARNING, replaced.ok() && EndsJob(request.restore(), job)) << EndedJobLine(request.name(), job);
  }
  task->restored.reset();
  // Nothing else may begin before the other servers have committed too. A client that has begun says when that is.
  if (!replaced.ok() || !turn_->begun) EndTurn(Clock::now());
  return AsFinal(replaced);
}

absl::Status CheckpointHandler::End(const CheckpointFolder& folder, const Request& request, Deadline deadline) {
  const MutexLock lock(mutex_);
  AdoptLastSave();
  if (turn_ && turn_->operation != request.operation()) return absl::OkStatus();
  if (replica_.role() != Role::kPrimary && leadership_ != nullptr) return absl::OkStatus();
  if (!turn_) turn_ = {.operation = request.operation(), .folder = folder};
  if (request.end().discard()) {
    turn_->saves = true;
    turn_->delivered = false;
  }
  // If the work takes longer to stop, a tick or the next operation finishes this.
  turn_->silence = kLeaseWithoutRenewals;
  return EndTurn(deadline) ? absl::OkStatus() : absl::UnavailableError("the operation is being cancelled");
}

absl::Status CheckpointHandler::StartOrPoll(const CheckpointFolder& folder, const Request& request, Work work,
                                            Reply& reply, Deadline deadline) {
  MutexLock lock(mutex_);
  if (request.operation() == committed_) {
    reply.set_done(false);
    return absl::OkStatus();
  }
  EMBER_ASSIGN_OR_RETURN(const bool has_turn, TakeTurn(folder, request, reply));
  if (!has_turn) return absl::OkStatus();
  if (!turn_->task) {
    turn_->task = std::make_shared<Task>();
    turn_->task->work.emplace(std::bind_front(std::move(work), std::ref(*turn_->task)));
  }
  const std::shared_ptr<const Task> task = turn_->task;
  lock.Unlock();

  absl::Status outcome = task->work->Poll(reply, deadline);
  if (!reply.done()) return outcome;
  lock.Lock();
  if (!turn_ || turn_->task != task || task->work->cancelled()) {
    // It has been ended meanwhile, so its result is void. Asking again tells how to go on.
    reply.set_done(false);
    return absl::OkStatus();
  }
  EMBER_RETURN_IF_ERROR(outcome);
  turn_->delivered = true;
  reply.MergeFrom(task->result);
  return absl::OkStatus();
}

absl::StatusOr<bool> CheckpointHandler::TakeTurn(const CheckpointFolder& folder, const Request& request, Reply& reply) {
  // Once it has resigned, the folder that a restore builds in belongs to the standby's copy.
  EMBER_RETURN_IF_ERROR(replica_.UseAsPrimary().status());
  const uint64_t operation = request.operation();
  const bool saves = request.has_hold() || request.has_save() || request.has_publish();
  // Work that has been cancelled cannot go on, even if its client has come back.
  const bool cancelled = turn_ && turn_->operation == operation && turn_->task && turn_->task->work->cancelled();
  const bool free = cancelled ? EndTurn(Clock::now()) : MakeWayFor(operation);
  if (!free && !request.begun()) return absl::UnavailableError("another save, restore or verification is running");
  // One server can redo its share of a restore or a verification. The cuts of a save belong together.
  if (!free || (request.begun() && saves && !(turn_ && turn_->begun))) {
    reply.set_done(false);
    reply.set_interrupted(true);
    return false;
  }
  if (!turn_) turn_ = {.operation = operation, .folder = folder};
  turn_->begun = request.begun();
  turn_->silence = 0;
  turn_->lease = request.begun() ? kLease : kLeaseWithoutRenewals;
  turn_->saves |= saves;
  return true;
}

bool CheckpointHandler::MakeWayFor(uint64_t operation) {
  AdoptLastSave();
  // Even one whose work is done keeps its turn, for its client may still be waiting for other servers.
  return !turn_ || turn_->operation == operation || (turn_->silence > kYieldAfter && EndTurn(Clock::now()));
}

bool CheckpointHandler::EndTurn(Deadline deadline) {
  if (turn_->publishing) return false;
  if (const auto database = replica_.UseAsPrimary(); database.ok()) (*database)->jobs().ReleaseSteps();
  if (turn_->task) {
    turn_->task->work->Cancel();
    if (!turn_->task->work->FinishedBy(deadline)) return false;
    turn_->task->restored.reset();
  }
  absl::Status removed = RemoveAll(replica_.data_dir().incoming());
  // Only shard 0 knows that a part that has been delivered will not be published.
  if (turn_->saves && (replica_.options().shard.index == 0 || !turn_->delivered)) {
    removed.Update(Discard(turn_->folder, turn_->operation));
  }
  LOG_IF(WARNING, !removed.ok()) << removed.message();
  turn_.reset();
  turn_may_be_free_.NotifyAll();
  return true;
}

absl::Status CheckpointHandler::Discard(const CheckpointFolder& folder, uint64_t save_id) {
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database, replica_.UseAsPrimary());
  EMBER_RETURN_IF_ERROR(CheckLease());
  const uint32_t shard = replica_.options().shard.index;
  return DiscardSave(*database, folder, save_id, shard == 0 ? std::nullopt : std::optional(shard));
}

void CheckpointHandler::Interrupt() {
  const MutexLock one_at_a_time(publish_mutex_);
  const MutexLock lock(mutex_);
  adopted_ = false;
  committed_ = 0;
  if (!turn_) return;
  turn_->saves = false;
  // Needs no deadline: cancelled work stops within a few thousand rows.
  while (!EndTurn(Clock::now() + kTick)) {
  }
}

void CheckpointHandler::AdoptLastSave() {
  if (adopted_) return;
  const absl::StatusOr<std::shared_ptr<Database>> database = replica_.UseAsPrimary();
  if (!database.ok()) return;
  adopted_ = true;
  const std::vector<v1::StoredCut> cuts = (*database)->ledger().cuts();
  if (cuts.empty() || turn_) return;
  const auto folder = CheckpointFolder::In(replica_.options().checkpoint_dir, cuts.back().name());
  if (!folder.ok()) return;
  // It delays no other operation, but a client of release 0.1.0 has time to go on with it.
  turn_ = {.operation = cuts.back().save_id(),
           .folder = *folder,
           .silence = kYieldAfter + 1,
           .lease = kYieldAfter + kLease,
           .saves = true,
           .delivered = true};
}

BackgroundTask::Pause CheckpointHandler::Tick() {
  const MutexLock lock(mutex_);
  AdoptLastSave();
  if (turn_ && ++turn_->silence > turn_->lease) EndTurn(Clock::now());
  turn_may_be_free_.NotifyAll();
  return kTick;
}

}  // namespace emberps::server
