#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/shard.h"
#include "emberps_v1/cluster.pb.h"
#include "rpc/link.h"
#include "rpc/retry.h"

// Finds out whether a list of addresses is a fixed list of shards, or a way into a cluster under etcd.
//
// Every address is asked at once, and the first answer decides. A server without a cluster, one of an older release and
// a final error such as a wrong token all mean a fixed list, whose calls then report what is wrong.
namespace emberps {

// What an RpcClient is made from.
struct Directory {
  Connector connector;
  // As the user gave them.
  std::vector<std::string> listed;
  // Nothing for a fixed list.
  std::optional<v1::LocateReply> map;
  // In a cluster, the client has a link to this shard alone. `map` has a member for each shard that gets a link.
  std::optional<Shard> only;
  // The connections that are open already, by address.
  std::map<std::string, std::shared_ptr<Link::Replica>> connections;
};

struct DiscoveryOptions {
  // Its deadline also bounds the wait for shards that have no member yet.
  RetryPolicy policy;
  // Of a cluster, only this shard is wanted. A cluster with another number of shards is FAILED_PRECONDITION.
  std::optional<Shard> only = std::nullopt;
  // Runs every 100 ms of a wait. An error ends it.
  std::function<absl::Status()> check = nullptr;
  // Runs, again and again, during a long wait for something such as "server a:1" or "shard 0/2".
  std::function<void(const std::string& awaited, absl::string_view cause)> on_long_wait = nullptr;
};

// `listed` is as ResolveServers gives it. DEADLINE_EXCEEDED if no server answers, or if a shard gets no member.
absl::StatusOr<Directory> Discover(const std::vector<std::string>& listed, const Connector& connector,
                                   const DiscoveryOptions& options);

}  // namespace emberps
