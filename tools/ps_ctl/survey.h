#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/deadline.h"
#include "common/shard.h"
#include "config/connector.h"
#include "emberps_v1/status.pb.h"

namespace emberps {

// What the servers say of themselves at one moment.
struct Overview {
  struct Server {
    std::string address;
    // Its place in the list, which its replicas share.
    Shard listed;
    absl::StatusOr<v1::ServerStatus> status = absl::UnknownError("not asked yet");
  };

  Clock::time_point time;
  std::vector<Server> servers;
  // With the rows of the first replica that answered, of each shard.
  std::map<std::string, v1::TableInfo> tables;
  // With the ranks that any server waits for.
  std::map<std::string, v1::JobStatus> jobs;
  // The first thing that is wrong with the servers or their list.
  absl::Status problem;
};

// Asks every server and every replica once, and keeps each one's own failure, where a worker would retry or give up.
class Survey {
 public:
  // `shards` is as ResolveServers gives it.
  Survey(const std::vector<std::string>& shards, Connector connector);

  Overview Take(Milliseconds deadline) const;

 private:
  Connector connector_;
  std::vector<Overview::Server> servers_;
  std::vector<std::shared_ptr<grpc::Channel>> channels_;
};

}  // namespace emberps
