#include "tools/ps_ctl/local_job.h"

#include <memory>
#include <optional>
#include <set>

#include "common/status.h"
#include "common/text.h"
#include "config/command_line.h"
#include "tools/ps_ctl/descendants.h"
#include "tools/ps_ctl/job_environment.h"
#include "tools/ps_ctl/local_servers.h"
#include "tools/support/child_process.h"

namespace emberps {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);
constexpr absl::Duration kWorkerGrace = absl::Seconds(5);

absl::StatusOr<std::unique_ptr<ChildProcess>> StartFromPathOrBeside(ChildProcess::Options options) {
  absl::StatusOr<std::unique_ptr<ChildProcess>> process = ChildProcess::Start(options);
  std::string& program = options.command.front();
  if (!absl::IsNotFound(process.status()) || program.find('/') != std::string::npos) return process;
  program = ProgramBesideThisOne(program);
  std::error_code ignored;
  return std::filesystem::is_regular_file(program, ignored) ? ChildProcess::Start(options) : std::move(process);
}

class LocalJob {
 public:
  LocalJob(const JobPlan& plan, Supervisor& supervisor)
      : plan_(plan), supervisor_(supervisor), servers_(plan, supervisor) {}

  absl::Status Run() {
    EMBER_RETURN_IF_ERROR(servers_.Start());
    EMBER_RETURN_IF_ERROR(StartWorkers(servers_.addresses()));
    return AwaitWorkers();
  }

  // Workers go first, so that they can still flush what they hold.
  absl::Status Stop() {
    EndDescendants(supervisor_.orphaned() ? absl::ZeroDuration() : kWorkerGrace, servers_.RunningPids());
    workers_.clear();
    return servers_.Stop();
  }

  int failure_code() const { return failure_code_; }

 private:
  absl::Status StartWorkers(const std::vector<std::string>& addresses) {
    EMBER_ASSIGN_OR_RETURN(const auto environments, WorkerEnvironments(addresses, plan_.num_workers));
    for (EnvironmentChanges environment : environments) {
      environment.insert(plan_.credentials.begin(), plan_.credentials.end());
      EMBER_ASSIGN_OR_RETURN(auto worker, StartFromPathOrBeside({.command = plan_.command,
                                                                 .environment = environment,
                                                                 .process_group = supervisor_.user_group()}));
      workers_.push_back(std::move(worker));
    }
    return absl::OkStatus();
  }

  absl::Status AwaitWorkers() {
    while (true) {
      EMBER_RETURN_IF_ERROR(supervisor_.Wait(kTick));
      // Servers come first: a dead one is the likely cause of a worker's failure.
      EMBER_RETURN_IF_ERROR(servers_.Supervise());
      EMBER_ASSIGN_OR_RETURN(std::set<pid_t> running, RunningWorkers());
      if (running.empty()) return absl::OkStatus();
      running.merge(servers_.RunningPids());
      ReapOrphans(running);
    }
  }

  // Fails if a worker has failed.
  absl::StatusOr<std::set<pid_t>> RunningWorkers() {
    std::set<pid_t> running;
    for (size_t rank = 0; rank < workers_.size(); ++rank) {
      const std::optional<ProcessEnd> end = workers_[rank]->Poll();
      if (!end.has_value()) {
        running.insert(workers_[rank]->pid());
      } else if (!end->ok()) {
        // Ctrl-C reaches the workers a moment before it reaches the supervisor.
        if (end->signal != 0) EMBER_RETURN_IF_ERROR(supervisor_.Wait(kTick));
        failure_code_ = end->exit_code;
        return absl::AbortedError(absl::StrCat("worker ", rank, " (", Quoted(plan_.command[0]), ") ", end->ToString()));
      }
    }
    return running;
  }

  const JobPlan& plan_;
  Supervisor& supervisor_;
  LocalServers servers_;
  std::vector<std::unique_ptr<ChildProcess>> workers_;
  int failure_code_ = 1;
};

}  // namespace

int RunLocalJob(const JobPlan& plan, Supervisor& supervisor) {
  LocalJob job(plan, supervisor);
  // The cause is printed at once, as stopping may take a while.
  const bool run_failed = ExitCode("ps_ctl", job.Run()) != 0;
  const bool stop_failed = ExitCode("ps_ctl", job.Stop()) != 0;
  return run_failed || stop_failed ? job.failure_code() : 0;
}

}  // namespace emberps
