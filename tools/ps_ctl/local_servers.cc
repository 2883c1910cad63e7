#include "tools/ps_ctl/local_servers.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <iostream>

#include "absl/time/clock.h"
#include "common/status.h"
#include "common/text.h"
#include "config/environment.h"
#include "tools/ps_ctl/job_environment.h"

namespace emberps {
namespace {

constexpr absl::Duration kStartTick = absl::Milliseconds(100);
// How long a server may take to start, to copy or to stop, any of which may move a large table.
constexpr absl::Duration kServerTimeout = absl::Hours(1);
constexpr absl::Duration kNoticePeriod = absl::Seconds(15);

// A standby takes over within this pause.
constexpr absl::Duration kRestartPause = absl::Seconds(1);
// A process is given up when it has died this often, each time within kSoundRun of its start.
constexpr int kMostQuickDeaths = 5;
constexpr absl::Duration kSoundRun = absl::Minutes(1);

// The first member has the name of a lone server, and so goes on with that one's data.
std::string MemberNumber(int shard, int member) {
  return member == 0 ? absl::StrCat(shard) : absl::StrCat(shard, "-", member);
}

void Notify(absl::string_view text) { std::cerr << absl::StrCat("ps_ctl: ", text, "\n"); }

// How the workers reach the servers.
absl::StatusOr<Connector> ConnectorFor(const JobPlan& plan) {
  std::map<std::string, std::string> variables = Environment::OfProcess().variables();
  for (const auto& [name, value] : plan.credentials) variables[name] = value.value_or("");
  return Connector::From(Environment(std::move(variables)));
}

}  // namespace

void LocalServers::Restarts::OnDeath(absl::string_view cause) {
  quick_deaths_ = absl::Now() - started_ < kSoundRun ? quick_deaths_ + 1 : 0;
  if (quick_deaths_ < kMostQuickDeaths) due_ = absl::Now() + kRestartPause;
  Notify(absl::StrCat(cause, pending() ? "; restarting it" : "; it keeps dying, and is not restarted"));
}

bool LocalServers::Restarts::TakeDue() {
  if (!due_ || absl::Now() < *due_) return false;
  due_.reset();
  started_ = absl::Now();
  return true;
}

absl::Status LocalServers::Start() {
  EMBER_RETURN_IF_ERROR(CheckFolder());
  if (plan_.standbys > 0) EMBER_RETURN_IF_ERROR(StartEtcd());
  EMBER_RETURN_IF_ERROR(StartMembers(0));
  // Each shard's first member refuses a folder of another number of shards, before any standby has put that number on
  // disk.
  EMBER_RETURN_IF_ERROR(AwaitListening());
  for (int member = 1; member <= plan_.standbys; ++member) EMBER_RETURN_IF_ERROR(StartMembers(member));
  EMBER_RETURN_IF_ERROR(AwaitListening());
  served_ = true;
  return plan_.standbys > 0 ? AwaitInSync() : absl::OkStatus();
}

absl::Status LocalServers::CheckFolder() const {
  const auto has_member = [&](int member) {
    std::error_code ignored;
    return std::filesystem::exists(plan_.folder / ("server-" + MemberNumber(0, member)) / "MEMBER", ignored);
  };
  int used = 0;
  for (int member = 1; member <= kMaxStandbys; ++member) used = has_member(member) ? member : used;
  if (used <= plan_.standbys) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "--data_dir ", Quoted(plan_.folder.string()), " has been used with --standbys ", used,
      ", and any of those members may hold the latest changes: give at least as many, or restore a checkpoint into "
      "another folder"));
}

absl::Status LocalServers::StartEtcd() {
  // A second etcd on the same data would wait for the first in silence.
  etcd_lock_ = FileDescriptor(open((plan_.folder / "etcd.lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!etcd_lock_.valid() || flock(etcd_lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    const int error = errno;
    const std::string folder = "--data_dir " + Quoted(plan_.folder.string());
    return error == EWOULDBLOCK ? absl::FailedPreconditionError(folder + " is in use by another launch")
                                : absl::ErrnoToStatus(error, "cannot lock " + folder);
  }
  absl::StatusOr<std::unique_ptr<EtcdProcess>> etcd = EtcdProcess::Start({.folder = plan_.folder});
  EMBER_RETURN_IF_ERROR(WithContext(etcd.status(), "--standbys"));
  etcd_ = *std::move(etcd);
  return absl::OkStatus();
}

absl::Status LocalServers::StartMembers(int member) {
  for (int shard = 0; shard < plan_.num_servers; ++shard) {
    const std::string number = MemberNumber(shard, member);
    const std::string data_dir = plan_.folder / ("server-" + number);
    std::optional<ReservedPort> port;
    if (etcd_) {
      EMBER_ASSIGN_OR_RETURN(port, ReservedPort::Take());
    }
    ServerProcess::Options options{
        .flags = {"--data_dir=" + data_dir, "--listen=" + (port ? port->address() : "127.0.0.1:0"),
                  "--checkpoint_dir=" + (plan_.folder / "checkpoints").string(),
                  absl::StrCat("--shard=", shard, "/", plan_.num_servers)},
        .environment = WithoutOtherLaunchers(),
        .log_file = data_dir + ".log"};
    if (etcd_) {
      options.flags.insert(options.flags.end(), {"--etcd=" + etcd_->endpoints(), "--cluster=launch"});
      // Members call each other as the workers call them, whatever the user's own variables say.
      options.environment.insert(plan_.credentials.begin(), plan_.credentials.end());
    }
    options.flags.insert(options.flags.end(), plan_.server_flags.begin(), plan_.server_flags.end());
    const std::string label = "server " + number;
    LogRelay log(options.log_file, label);
    EMBER_ASSIGN_OR_RETURN(auto process, ServerProcess::StartWithoutWaiting(options));
    servers_.push_back({shard, label, std::move(options), std::move(log), std::move(port), std::move(process), {}});
  }
  return absl::OkStatus();
}

absl::Status LocalServers::AwaitListening() {
  const absl::Time deadline = absl::Now() + kServerTimeout;
  for (const Server& server : servers_) {
    while (server.process->address().empty()) {
      const absl::Status status = server.process->WaitUntilListening(kStartTick);
      if (!absl::IsDeadlineExceeded(status)) EMBER_RETURN_IF_ERROR(WithContext(status, server.label));
      if (!status.ok() && absl::Now() >= deadline) {
        return absl::DeadlineExceededError(
            absl::StrCat(server.label, ": not listening after ", absl::FormatDuration(kServerTimeout)));
      }
      if (etcd_) EMBER_RETURN_IF_ERROR(etcd_->CheckRunning(0));
      EMBER_RETURN_IF_ERROR(supervisor_.Wait(absl::ZeroDuration()));
    }
  }
  return absl::OkStatus();
}

absl::Status LocalServers::AwaitInSync() {
  EMBER_ASSIGN_OR_RETURN(Connector connector, ConnectorFor(plan_));
  poller_.emplace(addresses(), std::move(connector));
  const auto is_ready = [&](const ClusterView& view) { return view.CheckEveryShard(plan_.standbys + 1); };
  const absl::Time deadline = absl::Now() + kServerTimeout;
  for (absl::Time next_notice = absl::Now() + kNoticePeriod;;) {
    absl::Status status = poller_->Await(is_ready, Clock::now()).status();
    for (Server& server : servers_) {
      if (const absl::Status running = server.process->CheckRunning(); !running.ok()) {
        server.process = nullptr;
        return WithContext(running, server.label);
      }
    }
    EMBER_RETURN_IF_ERROR(etcd_->CheckRunning(0));
    if (!absl::IsUnavailable(status) || absl::Now() >= deadline) return status;
    if (absl::Now() >= next_notice) {
      Notify(absl::StrCat("still waiting: ", status.message()));
      next_notice = absl::Now() + kNoticePeriod;
    }
    EMBER_RETURN_IF_ERROR(supervisor_.Wait(kStartTick / 2));
  }
}

std::vector<std::string> LocalServers::addresses() const {
  std::vector<std::string> all;
  all.reserve(servers_.size());
  for (const Server& server : servers_) all.push_back(server.port ? server.port->address() : server.process->address());
  return all;
}

absl::Status LocalServers::Supervise() {
  for (Server& server : servers_) server.log.Relay();
  for (Server& server : servers_) EMBER_RETURN_IF_ERROR(SuperviseServer(server));
  return etcd_ ? SuperviseEtcd() : absl::OkStatus();
}

absl::Status LocalServers::SuperviseServer(Server& server) {
  if (server.process == nullptr) {
    if (!server.restarts.TakeDue()) return absl::OkStatus();
    EMBER_ASSIGN_OR_RETURN(server.process, ServerProcess::StartWithoutWaiting(server.options));
  }
  absl::Status running = WithContext(server.process->CheckRunning(), server.label);
  if (running.ok()) return running;
  server.process = nullptr;
  if (!etcd_) return running;
  server.restarts.OnDeath(running.message());
  const auto is_left = [&](const Server& other) {
    return other.shard == server.shard && (other.process != nullptr || other.restarts.pending());
  };
  if (std::ranges::any_of(servers_, is_left)) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("shard ", server.shard, " has no member left"));
}

// Healthy shards go on without etcd, so its loss does not end the job.
absl::Status LocalServers::SuperviseEtcd() {
  if (etcd_restarts_.TakeDue()) return etcd_->Restart(0);
  if (!etcd_->pid(0)) return absl::OkStatus();
  if (const absl::Status running = etcd_->CheckRunning(0); !running.ok()) {
    etcd_->Kill(0);
    etcd_restarts_.OnDeath(running.message());
  }
  return absl::OkStatus();
}

std::set<pid_t> LocalServers::RunningPids() {
  std::set<pid_t> running;
  for (const Server& server : servers_) {
    if (server.process != nullptr && server.process->CheckRunning().ok()) running.insert(server.process->pid());
  }
  if (const auto pid = etcd_ ? etcd_->pid(0) : std::nullopt; pid && etcd_->CheckRunning(0).ok()) running.insert(*pid);
  return running;
}

std::set<std::string> LocalServers::Primaries() {
  std::set<std::string> primaries;
  // Without an answer, Stop may stop a primary before its standbys. That costs a handover, and loses nothing.
  const std::optional<ClusterView> view = poller_ ? poller_->Poll().value_or(std::nullopt) : std::nullopt;
  for (const ClusterView::Member& member : view.value_or(ClusterView()).members) {
    if (member.primary) primaries.insert(member.address);
  }
  return primaries;
}

absl::Status LocalServers::Stop() {
  if (!served_) return absl::OkStatus();
  absl::Status status;
  // Servers with nothing to write back are killed with this object.
  if (plan_.keep_data) {
    // A primary that stopped before its standbys would hand over to them.
    const std::set<std::string> primaries = Primaries();
    for (const bool primary : {false, true}) {
      for (Server& server : servers_) {
        if (server.process == nullptr || primary != (server.port && primaries.contains(server.port->address())))
          continue;
        // A member that is dead or is restarting has all that it acknowledged in its journal.
        if (etcd_ && !(server.process->CheckRunning().ok() && server.process->WaitUntilListening(kStartTick).ok())) {
          server.process = nullptr;
          continue;
        }
        status.Update(WithContext(server.process->Stop(kServerTimeout), server.label));
      }
    }
  }
  for (Server& server : servers_) server.log.Relay();
  return status;
}

}  // namespace emberps
