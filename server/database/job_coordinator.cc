#include "server/database/job_coordinator.h"

#include <glog/logging.h>

#include "common/status.h"
#include "server/job/step_gradients.h"

namespace emberps::server {
namespace {

// For a saver to come back with the steps to cut after. It may have died.
constexpr std::chrono::seconds kHoldTime(10);
// For a round of write-back to end before the cut.
constexpr std::chrono::minutes kCutTime(10);

absl::Status CheckBlocks(const Catalog& catalog, Shard shard, v1::ShareRequest& request) {
  // Lends the blocks to a push, which has the same rules.
  v1::RowChange change;
  for (v1::ShareRequest::Block& block : *request.mutable_blocks()) change.add_blocks()->Swap(block.mutable_rows());
  EMBER_ASSIGN_OR_RETURN(const RowEdit edit, RowEdit::Check(catalog, shard, change));
  for (int i = 0; i < change.blocks_size(); ++i) {
    // The sizes were checked against this very table, so no other of its name may take them.
    change.mutable_blocks(i)->mutable_table()->set_id(edit.table(i).id);
    request.mutable_blocks(i)->mutable_rows()->Swap(change.mutable_blocks(i));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> JobCoordinator::Drive(const std::string& job, Deadline deadline,
                                           absl::FunctionRef<absl::StatusOr<Decision>()> decide,
                                           v1::Position* position) {
  JobLock& lock = LockOf(job);
  const uint64_t commits_on_arrival = lock.commits;
  const MutexLock held(lock.mutex);
  const Clock::time_point start = Clock::now();
  while (true) {
    if (interrupted_) return absl::UnavailableError("it is no longer the primary");
    machine_.Tick(Clock::now());
    EMBER_ASSIGN_OR_RETURN(const Decision decision, decide());
    const Wait* wait = std::get_if<Wait>(&decision);
    if (wait == nullptr && !std::holds_alternative<Done>(decision)) {
      // Even a commit that fails may have changed the job.
      lock.changed.NotifyAll();
      lock.position.reset();
      const absl::StatusOr<v1::Position> committed = Commit(job, decision, deadline);
      // A step that advances, in this call or in another, is no outage however long it takes.
      const bool advancing = std::holds_alternative<ReadyStep>(decision) && lock.commits != commits_on_arrival;
      if (advancing && absl::IsUnavailable(committed.status())) return false;
      EMBER_ASSIGN_OR_RETURN(lock.position, committed);
    } else if (wait == nullptr || !lock.changed.WaitUntil(lock.mutex, std::min(deadline, start + wait->timeout))) {
      EMBER_ASSIGN_OR_RETURN(lock.position, lock.position ? *lock.position : log_.AwaitCommitted());
      if (position != nullptr) *position = *lock.position;
      return wait == nullptr;
    }
  }
}

absl::StatusOr<v1::Position> JobCoordinator::Commit(const std::string& job, const Decision& decision,
                                                    Deadline deadline) {
  v1::WriteReply reply;
  const auto commit = [&](v1::Record record) -> absl::Status {
    record.mutable_job()->set_name(job);
    EMBER_ASSIGN_OR_RETURN(reply, applier_.Commit(std::move(record), deadline));
    ++LockOf(job).commits;
    return absl::OkStatus();
  };
  v1::Record record;
  if (const ReadyStep* ready = std::get_if<ReadyStep>(&decision)) {
    absl::Status applied = ready->gradients->Emit(ledger_.catalog(), *ready, applier_.max_write_bytes(), commit);
    if (applied.ok()) return reply.position();
    if (absl::IsUnavailable(applied)) return applied;
    record.mutable_job()->set_failure(absl::StrCat("step ", ready->step, " failed: ", applied.message()));
  } else {
    *record.mutable_job() = std::get<v1::StoredJob>(decision);
  }
  EMBER_RETURN_IF_ERROR(commit(record));
  LOG_IF(WARNING, !record.job().failure().empty()) << JobTitle(job) << " has failed: " << record.job().failure();
  return reply.position();
}

absl::Status JobCoordinator::Join(const v1::JoinRequest& request, v1::JoinReply& reply, Deadline deadline) {
  const std::string& job = request.member().job();
  const auto decide = [&]() -> absl::StatusOr<Decision> {
    EMBER_RETURN_IF_ERROR(ledger_.CheckNotFenced(request.member().client()));
    return machine_.Join(request, reply);
  };
  do {
    const auto joined = Drive(job, deadline, decide, reply.mutable_position());
    if (const auto idle = absl::IsResourceExhausted(joined.status()) ? machine_.FindIdleJob() : std::nullopt) {
      EMBER_RETURN_IF_ERROR(Drive(*idle, deadline, [&] { return machine_.EndIfIdle(*idle); }).status());
    } else if (!joined.ok() || *joined) {
      return joined.status();
    }
  } while (Clock::now() < deadline);
  return absl::UnavailableError(absl::StrCat("finding out whether the earlier workers of ", JobTitle(job), " live"));
}

void JobCoordinator::Heartbeat(uint64_t client) {
  // A replaced worker that wakes must not keep its run alive against the next one.
  if (ledger_.CheckNotFenced(client).ok()) machine_.Heartbeat(client, Clock::now());
}

absl::Status JobCoordinator::Share(v1::ShareRequest& request, v1::ShareReply& reply, Deadline deadline) {
  // Only as it arrives: a call goes on waiting here after its worker has died.
  Heartbeat(request.member().client());
  EMBER_RETURN_IF_ERROR(ledger_.CheckPosition(request.seen()));
  EMBER_RETURN_IF_ERROR(ledger_.CheckNotFenced(request.member().client()));
  EMBER_RETURN_IF_ERROR(CheckBlocks(ledger_.catalog(), shard_, request));
  const auto decide = [&] { return machine_.Share(request, reply); };
  return Drive(request.member().job(), deadline, decide, reply.mutable_position()).status();
}

absl::Status JobCoordinator::Gather(const v1::GatherRequest& request, v1::GatherReply& reply, Deadline deadline) {
  Heartbeat(request.member().client());
  EMBER_RETURN_IF_ERROR(ledger_.CheckPosition(request.seen()));
  const auto decide = [&] { return machine_.Gather(request, reply); };
  return Drive(request.member().job(), deadline, decide, reply.mutable_position()).status();
}

absl::Status JobCoordinator::Leave(const v1::LeaveRequest& request, Deadline deadline) {
  return Drive(request.member().job(), deadline, [&] { return machine_.Leave(request.member()); }).status();
}

JobSteps JobCoordinator::HoldSteps() {
  v1::ServerStatus status;
  Describe(status);
  JobSteps steps;
  for (const v1::JobStatus& job : status.jobs()) {
    if (job.mode() != "sync") continue;
    // Under the job's lock, no step is between its decision and its commit.
    const MutexLock lock(LockOf(job.name()).mutex);
    steps[job.name()] = machine_.FurthestStep(job.name());
    machine_.Hold(steps, kHoldTime);
  }
  return steps;
}

absl::Status JobCoordinator::AwaitSteps(const JobSteps& steps) {
  SetHolds(steps, kCutTime);
  for (const auto& held : steps) {
    const Deadline deadline = Clock::now() + 3 * kHoldTime;
    const auto decide = [&] { return machine_.ReachStep(held.first, held.second, Clock::now() >= deadline); };
    for (bool reached = false; !reached;) {
      EMBER_ASSIGN_OR_RETURN(reached, Drive(held.first, deadline, decide));
    }
  }
  return absl::OkStatus();
}

void JobCoordinator::Interrupt() {
  interrupted_ = true;
  for (JobLock& lock : locks_) {
    const MutexLock held(lock.mutex);
    lock.changed.NotifyAll();
  }
}

void JobCoordinator::SetHolds(const JobSteps& steps, Clock::duration duration) {
  // A cut calls this while it keeps write-back out, which the holder of a job's lock may be waiting for. Without the
  // lock a wake-up can be missed, and then the worker asks again at the end of its Wait.
  for (const auto& [job, step] : machine_.Hold(steps, duration)) LockOf(job).changed.NotifyAll();
}

}  // namespace emberps::server
