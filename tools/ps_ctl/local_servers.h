#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/file_descriptor.h"
#include "tools/ps_ctl/cluster_poller.h"
#include "tools/ps_ctl/local_job.h"
#include "tools/ps_ctl/log_relay.h"
#include "tools/support/etcd_process.h"
#include "tools/support/reserved_port.h"
#include "tools/support/server_process.h"

namespace emberps {

// The servers of a launched job, and their etcd if it has standbys. What still runs is killed with this object. Not
// thread-safe.
class LocalServers {
 public:
  // Both must outlive this object.
  LocalServers(const JobPlan& plan, Supervisor& supervisor) : plan_(plan), supervisor_(supervisor) {}

  // Returns when every server listens, and with standbys when all are in sync.
  absl::Status Start();

  // One member of each shard comes first, in shard order. They stay the same across restarts.
  std::vector<std::string> addresses() const;

  // Relays the servers' warnings. With standbys it restarts what has died, and fails only once a shard has no member
  // left. Without them it fails if any server has died.
  absl::Status Supervise();

  // The children of this process that belong to this object.
  std::set<pid_t> RunningPids();

  // Lets the servers write their tables back, if the plan keeps them.
  absl::Status Stop();

 private:
  // When to restart a process that has died, and when to give it up.
  class Restarts {
   public:
    // Says on standard error what will be done about it.
    void OnDeath(absl::string_view cause);
    // True once after each death that is to be followed by a restart.
    bool TakeDue();
    bool pending() const { return due_.has_value(); }

   private:
    int quick_deaths_ = 0;
    absl::Time started_ = absl::Now();
    std::optional<absl::Time> due_;
  };

  struct Server {
    int shard;
    std::string label;
    ServerProcess::Options options;
    LogRelay log;
    // With standbys, so that a restarted server has its old address.
    std::optional<ReservedPort> port;
    // Null from when its death has been reported.
    std::unique_ptr<ServerProcess> process;
    Restarts restarts;
  };

  absl::Status CheckFolder() const;
  absl::Status StartEtcd();
  // Starts this member of each shard.
  absl::Status StartMembers(int member);
  absl::Status AwaitListening();
  absl::Status AwaitInSync();
  absl::Status SuperviseServer(Server& server);
  absl::Status SuperviseEtcd();
  std::set<std::string> Primaries();

  const JobPlan& plan_;
  Supervisor& supervisor_;
  // These four are used only with standbys. etcd is killed after the servers.
  FileDescriptor etcd_lock_;
  std::unique_ptr<EtcdProcess> etcd_;
  Restarts etcd_restarts_;
  std::optional<ClusterPoller> poller_;
  std::vector<Server> servers_;
  bool served_ = false;
};

}  // namespace emberps
