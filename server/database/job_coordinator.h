#pragma once

#include <array>
#include <atomic>

#include "common/background_task.h"
#include "common/limits.h"
#include "server/log/applier.h"

namespace emberps::server {

// Drives the JobMachine on a primary: it brings it the time and the workers' calls, commits what it decides, and waits
// where it says so, no longer than until the call's deadline. Thread-safe.
class JobCoordinator {
 public:
  JobCoordinator(Shard shard, Ledger& ledger, CommitLog& log, Applier& applier)
      : shard_(shard), ledger_(ledger), machine_(ledger.jobs()), log_(log), applier_(applier) {}

  // The calls of proto/emberps_v1/job.proto. Share takes the request's blocks.
  absl::Status Join(const v1::JoinRequest& request, v1::JoinReply& reply, Deadline deadline);
  void Heartbeat(uint64_t client);
  absl::Status Share(v1::ShareRequest& request, v1::ShareReply& reply, Deadline deadline);
  absl::Status Gather(const v1::GatherRequest& request, v1::GatherReply& reply, Deadline deadline);
  absl::Status Leave(const v1::LeaveRequest& request, Deadline deadline);
  void Describe(v1::ServerStatus& status) const { machine_.Describe(status); }

  // Keeps the running sync jobs from beginning another step for a few seconds, and returns the step of each.
  JobSteps HoldSteps();
  // Holds these jobs at these steps for a cut, and waits until each has reached its own.
  absl::Status AwaitSteps(const JobSteps& steps);
  void ReleaseSteps() { SetHolds({}, {}); }

  // Ends the calls that wait, and all later ones, with UNAVAILABLE.
  void Interrupt();

 private:
  // A job's decisions are made and committed one at a time, under the lock that its name hashes to.
  struct JobLock {
    Mutex mutex;
    CondVar changed;
    // A durable position that holds every change to these jobs. It is unknown at first, and after a failed commit.
    std::optional<v1::Position> position ABSL_GUARDED_BY(mutex);
    // How many records have been committed for these jobs.
    std::atomic<uint64_t> commits = 0;
  };
  JobLock& LockOf(const std::string& job) { return locks_[HashBytes(job) % locks_.size()]; }

  // Carries out decisions until one is Done, and then returns true, or until a Wait runs out.
  absl::StatusOr<bool> Drive(const std::string& job, Deadline deadline,
                             absl::FunctionRef<absl::StatusOr<Decision>()> decide, v1::Position* position = nullptr);
  absl::StatusOr<v1::Position> Commit(const std::string& job, const Decision& decision, Deadline deadline);
  void SetHolds(const JobSteps& steps, Clock::duration duration);

  const Shard shard_;
  const Ledger& ledger_;
  JobMachine& machine_;
  CommitLog& log_;
  Applier& applier_;
  std::array<JobLock, kMaxJobs> locks_;
  std::atomic<bool> interrupted_ = false;
  BackgroundTask ticker_{Milliseconds(0), [this] {
                           machine_.Tick(Clock::now());
                           return Leases::kTickPeriod;
                         }};
};

}  // namespace emberps::server
