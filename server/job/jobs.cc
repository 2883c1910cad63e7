#include "server/job/jobs.h"

#include <algorithm>

#include "common/limits.h"
#include "common/service_limits.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "config/communicator_settings.h"
#include "emberps_v1/status.pb.h"
#include "server/job/barrier.h"
#include "server/job/membership.h"
#include "server/job/sync_steps.h"
#include "server/table/row_edit.h"

namespace emberps {
namespace {

static_assert(kMaxWorkers <= kMaxConnections);

absl::Status Validate(const v1::JoinRequest& request) {
  if (!request.member().job().empty()) EMBER_RETURN_IF_ERROR(ValidateName("job", request.member().job()));
  EMBER_RETURN_IF_ERROR(CheckSetting("mode", request.mode()));
  EMBER_RETURN_IF_ERROR(CheckSetting("worker_lease", int64_t{request.lease_ms()}));
  if (request.member().client() == 0) return absl::InvalidArgumentError("a worker needs a client id");
  if (request.world_size() <= kMaxWorkers && request.member().rank() < request.world_size()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("rank ", request.member().rank(), " of ", request.world_size(),
                                                 " is out of range; a job has at most ", kMaxWorkers, " workers"));
}

absl::Status CheckBlocks(const Database& database, v1::ShareRequest& request) {
  // Lends the blocks to a push, which has the same rules.
  v1::RowChange change;
  for (v1::ShareRequest::Block& block : *request.mutable_blocks()) change.add_blocks()->Swap(block.mutable_rows());
  EMBER_ASSIGN_OR_RETURN(const RowEdit edit, RowEdit::Check(database.ledger(), database.shard(), change));
  for (int i = 0; i < change.blocks_size(); ++i) {
    // The sizes were checked against this very table, so no other of its name may take them.
    change.mutable_blocks(i)->mutable_table()->set_id(edit.table(i).id);
    request.mutable_blocks(i)->mutable_rows()->Swap(change.mutable_blocks(i));
  }
  return absl::OkStatus();
}

// Calls `attempt` whenever the job changes, until it names no missing rank or the deadline passes.
template <class Attempt>
absl::StatusOr<std::vector<uint32_t>> AwaitOthers(JobState& job, const v1::MemberRef& caller,
                                                  std::unique_lock<std::mutex>& lock, Deadline deadline,
                                                  Attempt attempt) {
  // A lease lapses without waking anybody. The caller's next call notices.
  const Deadline until = std::min(deadline, Clock::now() + job.three_heartbeats() / 2);
  while (true) {
    EMBER_RETURN_IF_ERROR(job.CheckMember(caller));
    EMBER_ASSIGN_OR_RETURN(std::vector<uint32_t> missing, attempt());
    if (missing.empty() || job.changed.wait_until(lock, until) == std::cv_status::timeout) return missing;
  }
}

}  // namespace

struct Jobs::Job {
  Job(Database& database, Leases& leases, v1::StoredJob stored) : state(database, leases, std::move(stored)) {}

  JobState state;
  Membership membership{state};
  SyncSteps steps{state};
};

Jobs::Jobs(Database& database) : database_(database) {
  for (const v1::StoredJob& stored : database.ledger().jobs()) {
    jobs_[stored.name()] = std::make_shared<Job>(database_, leases_, stored);
  }
}

Jobs::~Jobs() = default;

absl::StatusOr<std::shared_ptr<Jobs::Job>> Jobs::Find(const std::string& name, bool keep, Deadline deadline) {
  const std::lock_guard lock(mutex_);
  if (const auto found = jobs_.find(name); found != jobs_.end()) return found->second;
  if (keep && jobs_.size() >= kMaxJobs) EMBER_RETURN_IF_ERROR(ForgetAnIdleJob(deadline));
  v1::StoredJob empty;
  empty.set_name(name);
  auto job = std::make_shared<Job>(database_, leases_, empty);
  if (keep) jobs_[name] = job;
  return job;
}

absl::Status Jobs::ForgetAnIdleJob(Deadline deadline) {
  // Jobs that have ended go before those that may yet be restarted.
  for (const bool take_unfinished : {false, true}) {
    for (auto entry = jobs_.begin(); entry != jobs_.end(); ++entry) {
      if (entry->second.use_count() > 1) continue;
      const std::shared_ptr<Job> job = entry->second;
      const std::lock_guard lock(job->state.mutex);
      if (job->state.exists() && !(take_unfinished && job->state.LiveRanks().empty())) continue;
      if (job->state.exists()) EMBER_RETURN_IF_ERROR(job->state.End(deadline));
      jobs_.erase(entry);
      return absl::OkStatus();
    }
  }
  return absl::ResourceExhaustedError(absl::StrCat("a server takes at most ", kMaxJobs, " jobs at once"));
}

void Jobs::DropSharesOfDeadJobs() {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, job] : jobs_) {
    // One that is locked is in use.
    const std::unique_lock job_lock(job->state.mutex, std::try_to_lock);
    if (job_lock && job->steps.has_shares() && job->state.LiveRanks().empty()) job->steps.DiscardAll();
  }
}

absl::Status Jobs::Join(const v1::JoinRequest& request, v1::JoinReply& reply, Deadline deadline) {
  EMBER_RETURN_IF_ERROR(Validate(request));
  DropSharesOfDeadJobs();
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Job> job, Find(request.member().job(), /*keep=*/true, deadline));
  std::unique_lock lock(job->state.mutex);
  EMBER_ASSIGN_OR_RETURN(const bool is_new, job->membership.Join(request, lock, deadline));
  if (is_new) job->steps.Discard(request.member().rank());
  const v1::StoredJob& stored = job->state.stored();
  *reply.mutable_position() = job->state.position();
  reply.set_run(stored.definition().run());
  reply.set_owner(stored.definition().owner());
  reply.set_lease_ms(stored.definition().lease_ms());
  reply.set_restarted(job->state.member(request.member().rank())->restarted() || reply.owner() != reply.run());
  reply.set_step(stored.progress().step());
  reply.set_round(stored.barrier().round());
  reply.set_counted(std::ranges::binary_search(stored.progress().counted_ranks(), request.member().rank()));
  return absl::OkStatus();
}

absl::Status Jobs::Share(v1::ShareRequest& request, v1::ShareReply& reply, Deadline deadline) {
  // Only as it arrives: a call goes on waiting here after its worker has died.
  leases_.Renew(request.member().client());
  EMBER_RETURN_IF_ERROR(database_.ledger().CheckPosition(request.seen()));
  EMBER_RETURN_IF_ERROR(CheckBlocks(database_, request));
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Job> job, Find(request.member().job(), /*keep=*/false, deadline));
  JobState& state = job->state;
  std::unique_lock lock(state.mutex);
  EMBER_RETURN_IF_ERROR(state.CheckMember(request.member()));
  if (!state.is_sync()) return absl::FailedPreconditionError("only a sync job takes shares");
  EMBER_RETURN_IF_ERROR(job->steps.Receive(request));
  if (request.step() > state.stored().progress().step() &&
      !job->steps.HasWholeShare(request.member().rank(), request.step())) {
    reply.set_state(v1::ShareReply::INCOMPLETE);
    return absl::OkStatus();
  }
  const auto attempt = [&] { return job->steps.TryComplete(request.step(), deadline); };
  const absl::StatusOr<std::vector<uint32_t>> missing = AwaitOthers(state, request.member(), lock, deadline, attempt);
  if (missing.ok()) {
    reply.set_state(missing->empty() ? v1::ShareReply::APPLIED : v1::ShareReply::WAITING);
    reply.mutable_waiting_for()->Add(missing->begin(), missing->end());
  } else if (absl::IsUnavailable(missing.status()) && database_.HoldsStep(request.member().job(), request.step())) {
    // A save may have to wait for a long round of write-back, which must not use up the workers' rpc_deadline.
    reply.set_state(v1::ShareReply::WAITING);
  } else {
    return missing.status();
  }
  *reply.mutable_position() = state.position();
  return absl::OkStatus();
}

absl::Status Jobs::Gather(const v1::GatherRequest& request, v1::GatherReply& reply, Deadline deadline) {
  leases_.Renew(request.member().client());
  EMBER_RETURN_IF_ERROR(database_.ledger().CheckPosition(request.seen()));
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Job> job, Find(request.member().job(), /*keep=*/false, deadline));
  JobState& state = job->state;
  std::unique_lock lock(state.mutex);
  EMBER_RETURN_IF_ERROR(state.CheckMember(request.member()));
  EMBER_RETURN_IF_ERROR(ArriveAtBarrier(state, request, deadline));
  const auto attempt = [&] { return TryCompleteBarrier(state, request.round(), deadline); };
  EMBER_ASSIGN_OR_RETURN(const std::vector<uint32_t> missing,
                         AwaitOthers(state, request.member(), lock, deadline, attempt));
  *reply.mutable_position() = state.position();
  reply.mutable_waiting_for()->Add(missing.begin(), missing.end());
  if (!missing.empty()) return absl::OkStatus();

  const v1::BarrierResult& result = state.stored().barrier();
  if (result.round() != request.round()) {
    return absl::AbortedError("the other workers have gone on past this barrier while this one was silent");
  }
  *reply.mutable_result() = result;
  reply.set_step(state.stored().progress().step());
  return absl::OkStatus();
}

absl::Status Jobs::Leave(const v1::LeaveRequest& request, Deadline deadline) {
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Job> job, Find(request.member().job(), /*keep=*/false, deadline));
  const std::lock_guard lock(job->state.mutex);
  return job->membership.Leave(request.member(), deadline);
}

void Jobs::Describe(v1::ServerStatus& status) {
  std::unique_lock lock(mutex_);
  const std::map<std::string, std::shared_ptr<Job>> jobs = jobs_;
  lock.unlock();
  for (const auto& [name, job] : jobs) {
    const std::lock_guard job_lock(job->state.mutex);
    const std::vector<uint32_t> live = job->state.LiveRanks();
    if (live.empty()) continue;
    v1::JobStatus& described = *status.add_jobs();
    described.set_name(name);
    described.set_mode(job->state.stored().definition().mode());
    described.set_world_size(job->state.world_size());
    described.set_step(job->state.stored().progress().step());
    described.mutable_live_ranks()->Add(live.begin(), live.end());
    for (const uint32_t rank : job->steps.AwaitedRanks()) described.add_waiting_for(rank);
  }
}

}  // namespace emberps
