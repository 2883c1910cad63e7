#include "config/addresses.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/limits.h"
#include "common/status.h"
#include "common/text.h"

namespace emberps {
namespace {

bool IsHost(absl::string_view host) {
  const bool bracketed = absl::ConsumePrefix(&host, "[");
  if (bracketed && !absl::ConsumeSuffix(&host, "]")) return false;
  return !host.empty() && std::ranges::all_of(host, [&](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(bracketed ? ":.%" : "._-", c);
  });
}

absl::StatusOr<std::vector<std::string>> ParseServerList(const std::string& list) {
  std::vector<std::string> servers;
  for (const absl::string_view entry : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    const std::vector<std::string> replicas = ReplicasOf(std::string(entry));
    for (const std::string& server : replicas) EMBER_RETURN_IF_ERROR(ParseDestination(server).status());
    servers.push_back(absl::StrJoin(replicas, "|"));
  }
  if (servers.empty() || servers.size() > kMaxServers) {
    return absl::InvalidArgumentError(absl::StrCat("there must be 1 to ", kMaxServers, ", not ", servers.size()));
  }
  return servers;
}

}  // namespace

absl::StatusOr<Address> ParseAddress(const std::string& text) {
  const size_t colon = text.rfind(':');
  Address address{.host = text.substr(0, colon)};
  if (colon != std::string::npos && IsHost(address.host) && absl::SimpleAtoi(text.substr(colon + 1), &address.port) &&
      address.port >= 0 && address.port <= UINT16_MAX) {
    return address;
  }
  return absl::InvalidArgumentError(Quoted(text) + " is not HOST:PORT");
}

absl::StatusOr<Address> ParseDestination(const std::string& text) {
  absl::StatusOr<Address> address = ParseAddress(text);
  if (!address.ok() || address->port != 0) return address;
  return absl::InvalidArgumentError(Quoted(text) + " has port 0, where no server listens");
}

std::vector<std::string> ReplicasOf(const std::string& shard) {
  std::vector<std::string> replicas = absl::StrSplit(shard, '|');
  for (std::string& replica : replicas) absl::StripAsciiWhitespace(&replica);
  return replicas;
}

std::vector<std::string> EveryReplica(const std::vector<std::string>& shards) {
  std::vector<std::string> all;
  for (const std::string& shard : shards) std::ranges::move(ReplicasOf(shard), std::back_inserter(all));
  return all;
}

std::optional<std::string> ServerListVariable(const Environment& environment) {
  for (const char* name : {"EMBERPS_SERVERS", "PADDLE_PSERVERS_IP_PORT_LIST"}) {
    if (environment.Get(name)) return name;
  }
  return std::nullopt;
}

absl::StatusOr<std::vector<std::string>> ResolveServers(const std::vector<std::string>& given,
                                                        const Environment& environment) {
  const std::optional<std::string> variable = given.empty() ? ServerListVariable(environment) : std::nullopt;
  if (given.empty() && !variable) {
    return absl::FailedPreconditionError(
        "no servers are given: set EMBERPS_SERVERS to HOST:PORT,... or start the job with ps_ctl launch");
  }
  auto servers = ParseServerList(variable ? environment.Get(*variable).value_or("") : absl::StrJoin(given, ","));
  EMBER_RETURN_IF_ERROR(WithContext(servers.status(), variable.value_or("servers")));
  return servers;
}

std::optional<std::string> OwnAddress(const Environment& environment) {
  const std::optional<std::string> host = environment.Get("POD_IP");
  const std::optional<std::string> port = environment.Get("PADDLE_PORT");
  if (!host || !port) return std::nullopt;
  const bool bare_ipv6 = absl::StrContains(*host, ':') && !absl::StartsWith(*host, "[");
  return absl::StrCat(bare_ipv6 ? "[" : "", *host, bare_ipv6 ? "]:" : ":", *port);
}

absl::StatusOr<Shard> OwnShard(const Environment& environment) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<std::string> servers, ResolveServers({}, environment));
  const std::string own = OwnAddress(environment).value_or("");
  if (std::ranges::count(servers, own) != 1) {
    return absl::InvalidArgumentError(absl::StrCat("POD_IP:PADDLE_PORT is ", Quoted(own), ", which must stand once in ",
                                                   ServerListVariable(environment).value_or(""), ": ",
                                                   Quoted(absl::StrJoin(servers, ","))));
  }
  return Shard{static_cast<uint32_t>(std::ranges::find(servers, own) - servers.begin()),
               static_cast<uint32_t>(servers.size())};
}

}  // namespace emberps
