#include "tools/ps_ctl/local_job.h"

#include <memory>
#include <optional>
#include <set>

#include "absl/time/clock.h"
#include "common/status.h"
#include "common/text.h"
#include "config/command_line.h"
#include "tools/ps_ctl/descendants.h"
#include "tools/ps_ctl/job_environment.h"
#include "tools/ps_ctl/log_relay.h"
#include "tools/support/child_process.h"
#include "tools/support/server_process.h"

namespace emberps {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);
constexpr absl::Duration kWorkerGrace = absl::Seconds(5);
// How long a server may take to start or to stop, either of which may move a large table.
constexpr absl::Duration kServerTimeout = absl::Hours(1);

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
  LocalJob(const JobPlan& plan, Supervisor& supervisor) : plan_(plan), supervisor_(supervisor) {}

  absl::Status Run() {
    EMBER_RETURN_IF_ERROR(StartServers());
    EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> addresses, AwaitServers());
    EMBER_RETURN_IF_ERROR(StartWorkers(addresses));
    return AwaitWorkers();
  }

  // Workers go first, so that they can still flush what they hold.
  absl::Status Stop() {
    EndDescendants(supervisor_.orphaned() ? absl::ZeroDuration() : kWorkerGrace, RunningServers());
    workers_.clear();
    if (!served_) return absl::OkStatus();
    absl::Status status;
    // Servers with nothing to write back are killed with this object.
    for (size_t i = 0; plan_.keep_data && i < servers_.size(); ++i) {
      const absl::Status stopped = servers_[i]->Stop(kServerTimeout);
      if (i != dead_server_) status.Update(OfServer(i, stopped));
    }
    for (LogRelay& log : logs_) log.Relay();
    return status;
  }

  int failure_code() const { return failure_code_; }

 private:
  static absl::Status OfServer(size_t i, const absl::Status& status) {
    return WithContext(status, absl::StrCat("server ", i));
  }

  absl::Status StartServers() {
    for (int i = 0; i < plan_.num_servers; ++i) {
      const std::string data_dir = plan_.folder / absl::StrCat("server-", i);
      ServerProcess::Options options{.flags = {"--data_dir=" + data_dir, "--listen=127.0.0.1:0",
                                               "--checkpoint_dir=" + (plan_.folder / "checkpoints").string(),
                                               absl::StrCat("--shard=", i, "/", plan_.num_servers)},
                                     .environment = WithoutOtherLaunchers(),
                                     .log_file = data_dir + ".log"};
      options.flags.insert(options.flags.end(), plan_.server_flags.begin(), plan_.server_flags.end());
      logs_.emplace_back(options.log_file, absl::StrCat("server ", i));
      EMBER_ASSIGN_OR_RETURN(auto server, ServerProcess::StartWithoutWaiting(options));
      servers_.push_back(std::move(server));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> AwaitServers() {
    const absl::Time deadline = absl::Now() + kServerTimeout;
    std::vector<std::string> addresses;
    while (addresses.size() < servers_.size()) {
      const size_t i = addresses.size();
      const absl::Status status = servers_[i]->WaitUntilListening(kTick);
      if (status.ok()) {
        addresses.push_back(servers_[i]->address());
      } else if (!absl::IsDeadlineExceeded(status)) {
        return OfServer(i, status);
      } else if (absl::Now() >= deadline) {
        return OfServer(i, absl::DeadlineExceededError("not listening after " + absl::FormatDuration(kServerTimeout)));
      }
      EMBER_RETURN_IF_ERROR(supervisor_.Wait(absl::ZeroDuration()));
    }
    served_ = true;
    return addresses;
  }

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
      for (LogRelay& log : logs_) log.Relay();
      // Servers come first: a dead one is the likely cause of a worker's failure.
      EMBER_RETURN_IF_ERROR(CheckServers());
      EMBER_ASSIGN_OR_RETURN(std::set<pid_t> running, RunningWorkers());
      if (running.empty()) return absl::OkStatus();
      for (const auto& server : servers_) running.insert(server->pid());
      ReapOrphans(running);
    }
  }

  absl::Status CheckServers() {
    for (size_t i = 0; i < servers_.size(); ++i) {
      if (const absl::Status status = servers_[i]->CheckRunning(); !status.ok()) {
        dead_server_ = i;
        return OfServer(i, status);
      }
    }
    return absl::OkStatus();
  }

  std::set<pid_t> RunningServers() {
    std::set<pid_t> running;
    for (const auto& server : servers_) {
      if (server->CheckRunning().ok()) running.insert(server->pid());
    }
    return running;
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
  std::vector<std::unique_ptr<ServerProcess>> servers_;
  std::vector<LogRelay> logs_;
  std::vector<std::unique_ptr<ChildProcess>> workers_;
  bool served_ = false;
  std::optional<size_t> dead_server_;  // Already reported.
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
