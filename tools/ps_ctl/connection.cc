#include "tools/ps_ctl/connection.h"

#include "absl/flags/flag.h"
#include "absl/strings/str_join.h"
#include "common/random_id.h"
#include "config/addresses.h"

ABSL_FLAG(std::vector<std::string>, servers, {},
          "HOST:PORT of every server, in shard order, or of any servers of a cluster under etcd. By default "
          "EMBERPS_SERVERS.");
ABSL_FLAG(bool, json, false, "Print one JSON object.");

namespace emberps {
namespace {

std::vector<std::string> GivenServers() {
  const std::string servers = absl::StrJoin(absl::GetFlag(FLAGS_servers), ",");
  return servers.empty() ? std::vector<std::string>() : std::vector{servers};
}

}  // namespace

absl::StatusOr<ServerList> ServerList::Resolve() {
  const Environment environment = Environment::OfProcess();
  EMBER_ASSIGN_OR_RETURN(std::vector<std::string> listed, ResolveServers(GivenServers(), environment));
  EMBER_ASSIGN_OR_RETURN(Connector connector, Connector::From(environment));
  return ServerList{std::move(listed), std::move(connector)};
}

absl::Status NeedsEtcd(absl::string_view what) {
  return absl::FailedPreconditionError(
      absl::StrCat(what, " needs a cluster under etcd, but these servers were started without --etcd"));
}

absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(ServerSet::Origins origins) {
  EMBER_ASSIGN_OR_RETURN(const ServerList servers, ServerList::Resolve());
  EMBER_ASSIGN_OR_RETURN(const CommunicatorSettings settings,
                         ResolveSettings({}, Environment::OfProcess(), /*read_only=*/true));
  EMBER_ASSIGN_OR_RETURN(const Directory directory,
                         DiscoverServers(servers.listed, servers.connector, settings, Health()));
  std::unique_ptr<Connection> connection(new Connection(directory, settings));
  EMBER_RETURN_IF_ERROR(connection->cluster().Reach(origins));
  return connection;
}

absl::StatusOr<Worker> ConnectReader() { return Worker::Connect({.servers = GivenServers(), .read_only = true}); }

absl::StatusOr<Worker> ConnectWriter() {
  // A reader soon gives up on a wrong address. The writer has the long deadlines that its work needs.
  EMBER_RETURN_IF_ERROR(ConnectReader().status());
  return Worker::Connect({.servers = GivenServers(),
                          .rank = 0,
                          .world_size = 1,
                          .job_id = absl::StrCat("ps_ctl-", absl::Hex(RandomId())),
                          .strategy = Strategy::Async()});
}

absl::Status CheckWords(const std::vector<std::string>& words, size_t least, size_t most, absl::string_view syntax) {
  if (words.size() >= least && words.size() <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("usage: ps_ctl ", syntax));
}

}  // namespace emberps
