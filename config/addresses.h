#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/shard.h"
#include "config/environment.h"

// Where the servers are.
namespace emberps {

struct Address {
  std::string host;  // An IPv6 address keeps its brackets.
  int port;
};

absl::StatusOr<Address> ParseAddress(const std::string& text);
// The same for an address to connect to, whose port cannot be 0.
absl::StatusOr<Address> ParseDestination(const std::string& text);

// The servers in shard order: those `given`, each of which may be a list with commas, or else the environment's.
absl::StatusOr<std::vector<std::string>> ResolveServers(const std::vector<std::string>& given,
                                                        const Environment& environment);

// Splits an element of that list, which is one server, or a shard's replicas separated by `|`.
std::vector<std::string> ReplicasOf(const std::string& shard);
// Every replica of every shard.
std::vector<std::string> EveryReplica(const std::vector<std::string>& shards);

// The name of the variable that lists the servers, if one is set.
std::optional<std::string> ServerListVariable(const Environment& environment);

// A server's own address as Paddle's launcher gives it, and that address's shard among the servers.
std::optional<std::string> OwnAddress(const Environment& environment);
absl::StatusOr<Shard> OwnShard(const Environment& environment);

}  // namespace emberps
