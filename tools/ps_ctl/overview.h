#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/deadline.h"
#include "common/shard.h"
#include "emberps_v1/status.pb.h"
#include "rpc/client.h"
#include "tools/ps_ctl/cluster_poller.h"

namespace emberps {

// What the servers say of themselves at one moment.
struct Overview {
  struct Server {
    std::string address;
    // The shard that the list of servers, or the cluster's map, says it is.
    Shard listed;
    absl::StatusOr<v1::ServerStatus> status = absl::UnknownError("not asked yet");
    // Why it does not belong with the others, if it does not.
    std::string stranger;
  };

  Clock::time_point time;
  std::vector<Server> servers;
  // Only under etcd. Then `servers` are its members, in the same order.
  std::optional<ClusterView> cluster;
  // A table's rows are summed over the primaries, or else over the first replica that answered of each shard.
  std::map<std::string, v1::TableInfo> tables;
  // A job lists the ranks that any server waits for.
  std::map<std::string, v1::JobStatus> jobs;
  // The first thing that is wrong with the servers or their list.
  absl::Status problem;
};

// Asks every server and every replica once, and keeps each one's own failure, where a worker would retry or give up.
class StatusPoller {
 public:
  // `shards` is as ResolveServers gives it.
  StatusPoller(const std::vector<std::string>& shards, const Connector& connector);

  // The members of a cluster get ClusterPoller::kAnswerWait at most.
  Overview Poll(Milliseconds timeout);

 private:
  // Gives the servers and their statuses, and the cluster if there is one.
  Overview Ask(Milliseconds timeout);
  std::optional<Overview> AskCluster(Milliseconds timeout);

  // Every replica is a server of its own here.
  RpcClient client_;
  std::vector<Overview::Server> servers_;
  ClusterPoller cluster_;
  // The servers last answered as a fixed list.
  bool fixed_ = false;
};

}  // namespace emberps
