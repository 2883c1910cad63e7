#include "config/cluster_flags.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/line_reader.h"
#include "common/status.h"
#include "common/text.h"
#include "config/addresses.h"

ABSL_FLAG(std::vector<std::string>, etcd, {},
          "HOST:PORT,... of etcd. Servers with the same --cluster and --shard then stand in for each other.");
ABSL_FLAG(std::string, cluster, "", "The cluster's name in etcd. Required with --etcd.");
ABSL_FLAG(std::string, advertise, "",
          "HOST:PORT at which workers and other servers reach this one, with --etcd. By default where it listens.");
ABSL_FLAG(int64_t, min_copies, 1, "Changes wait while fewer of the shard's servers are in sync, counting the primary.");
ABSL_FLAG(std::string, etcd_ca, "", "The authorities that vouch for etcd, as PEM. It turns TLS to etcd on.");
ABSL_FLAG(std::string, etcd_cert, "", "A client certificate for etcd, as PEM.");
ABSL_FLAG(std::string, etcd_key, "", "The private key of --etcd_cert.");
ABSL_FLAG(std::string, etcd_user, "", "The user to log in to etcd as.");
ABSL_FLAG(std::string, etcd_password_file, "", "A file with the password of --etcd_user.");

namespace emberps {
namespace {

constexpr size_t kMaxClusterNameBytes = 63;
constexpr int64_t kMaxMinCopies = 8;

enum class HostScope { kWildcard, kLoopback, kOther };

// Judges by the text alone, since a name may not be in DNS yet.
HostScope ScopeOf(absl::string_view host) {
  const std::string text = absl::AsciiStrToLower(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  const absl::string_view name = absl::StripSuffix(text, ".");
  if (name == "localhost" || absl::EndsWith(name, ".localhost")) return HostScope::kLoopback;
  in_addr v4{};
  if (in6_addr v6{}; inet_pton(AF_INET6, text.substr(0, text.find('%')).c_str(), &v6) == 1) {
    if (IN6_IS_ADDR_UNSPECIFIED(&v6)) return HostScope::kWildcard;
    if (IN6_IS_ADDR_LOOPBACK(&v6)) return HostScope::kLoopback;
    if (!IN6_IS_ADDR_V4MAPPED(&v6)) return HostScope::kOther;
    std::memcpy(&v4, &v6.s6_addr[sizeof v6 - sizeof v4], sizeof v4);
  } else if (inet_aton(text.c_str(), &v4) == 0) {
    return HostScope::kOther;
  }
  if (v4.s_addr == htonl(INADDR_ANY)) return HostScope::kWildcard;
  return ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET ? HostScope::kLoopback : HostScope::kOther;
}

absl::StatusOr<Address> ParseAddressFlag(absl::string_view flag, const std::string& text) {
  absl::StatusOr<Address> address = ParseDestination(text);
  EMBER_RETURN_IF_ERROR(WithContext(address.status(), flag));
  return address;
}

absl::StatusOr<std::vector<Address>> ReadEtcdEndpoints(bool tls) {
  const std::string list = absl::StrJoin(absl::GetFlag(FLAGS_etcd), ",");
  std::vector<Address> endpoints;
  for (absl::string_view entry : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    entry = absl::StripAsciiWhitespace(entry);
    if (absl::StartsWith(entry, tls ? "http://" : "https://")) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--etcd: ", Quoted(entry), tls ? " has no TLS, but --etcd_ca is given" : " needs --etcd_ca to vouch for it"));
    }
    if (absl::ConsumePrefix(&entry, tls ? "https://" : "http://")) absl::ConsumeSuffix(&entry, "/");
    EMBER_ASSIGN_OR_RETURN(endpoints.emplace_back(), ParseAddressFlag("--etcd", std::string(entry)));
  }
  if (endpoints.empty()) return absl::InvalidArgumentError("--etcd must be HOST:PORT,..., but is " + Quoted(list));
  return endpoints;
}

// Spaces are part of a password.
absl::StatusOr<std::string> ReadPassword(const std::string& path) {
  EMBER_ASSIGN_OR_RETURN(LineReader reader, LineReader::Open(path));
  std::string password;
  for (absl::string_view line;;) {
    EMBER_ASSIGN_OR_RETURN(const bool more, reader.Next(line));
    if (!more) break;
    if (line.empty()) continue;
    if (!password.empty()) return absl::InvalidArgumentError(Quoted(path) + " has more than one line");
    password = std::string(line);
  }
  if (password.empty()) return absl::InvalidArgumentError(Quoted(path) + " holds no password");
  return password;
}

absl::StatusOr<EtcdOptions> ReadEtcdCredentials() {
  EtcdOptions etcd{.user = absl::GetFlag(FLAGS_etcd_user)};
  EMBER_ASSIGN_OR_RETURN(etcd.tls, ReadTlsFiles({"--etcd_ca", absl::GetFlag(FLAGS_etcd_ca)},
                                                {"--etcd_cert", absl::GetFlag(FLAGS_etcd_cert)},
                                                {"--etcd_key", absl::GetFlag(FLAGS_etcd_key)}));
  if (etcd.tls.ca.empty() && !etcd.tls.cert.empty()) {
    return absl::InvalidArgumentError("--etcd_cert needs --etcd_ca, to check etcd with");
  }
  const std::string password_file = absl::GetFlag(FLAGS_etcd_password_file);
  if (etcd.user.empty() != password_file.empty()) {
    return absl::InvalidArgumentError("--etcd_user and --etcd_password_file must be given together");
  }
  if (password_file.empty()) return etcd;
  const absl::StatusOr<std::string> password = ReadPassword(password_file);
  EMBER_RETURN_IF_ERROR(WithContext(password.status(), "--etcd_password_file"));
  etcd.password = *password;
  return etcd;
}

absl::StatusOr<std::string> ReadClusterName() {
  std::string name = absl::GetFlag(FLAGS_cluster);
  if (name.empty()) return absl::InvalidArgumentError("--etcd needs --cluster, the cluster's name");
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-", c); };
  if (name.size() <= kMaxClusterNameBytes && std::ranges::all_of(name, allowed)) return name;
  return absl::InvalidArgumentError(absl::StrCat("--cluster must be 1 to ", kMaxClusterNameBytes,
                                                 " letters, digits, '.', '_' or '-', but is ", Quoted(name)));
}

// Checks that those who reach etcd can reach the address that the server will register there.
absl::StatusOr<std::string> ReadAdvertise(const ServerOptions& server, const std::vector<Address>& etcd) {
  const bool given = !absl::GetFlag(FLAGS_advertise).empty();
  Address own{server.host, server.port};
  if (given) {
    EMBER_ASSIGN_OR_RETURN(own, ParseAddressFlag("--advertise", absl::GetFlag(FLAGS_advertise)));
  }
  const std::string address = absl::StrCat(own.host, ":", own.port);
  const std::string subject = absl::StrCat(given ? "--advertise " : "--listen ", Quoted(address));
  const HostScope scope = ScopeOf(own.host);
  if (scope == HostScope::kWildcard) {
    return absl::InvalidArgumentError(
        subject + " is a wildcard, which others cannot connect to: give --advertise this machine's name or address");
  }
  const auto remote = std::ranges::find(etcd, HostScope::kOther, [](const Address& at) { return ScopeOf(at.host); });
  if (scope == HostScope::kLoopback && remote != etcd.end()) {
    return absl::InvalidArgumentError(absl::StrCat(subject, " is a loopback address, which other machines cannot ",
                                                   "reach, but etcd is at ", Quoted(remote->host),
                                                   ": give this machine's name or address"));
  }
  return given ? address : "";
}

absl::Status CheckNoClusterFlags() {
  for (const char* name :
       {"cluster", "advertise", "min_copies", "etcd_ca", "etcd_cert", "etcd_key", "etcd_user", "etcd_password_file"}) {
    const absl::CommandLineFlag& flag = *absl::FindCommandLineFlag(name);
    if (flag.CurrentValue() != flag.DefaultValue()) {
      return absl::InvalidArgumentError(absl::StrCat("--", name, " needs --etcd"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<ClusterOptions>> ReadClusterFlags(const ServerOptions& server) {
  if (absl::GetFlag(FLAGS_etcd).empty()) {
    EMBER_RETURN_IF_ERROR(CheckNoClusterFlags());
    return std::nullopt;
  }
  if (server.durability == Durability::kPeriodic) {
    return absl::InvalidArgumentError("with --etcd standbys are sent the journal, so --durability cannot be periodic");
  }
  if (!server.serve.empty() || !server.follow.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("--etcd is for training servers, and cannot go with ",
                                                   server.serve.empty() ? "--follow" : "--serve"));
  }
  ClusterOptions cluster;
  EMBER_ASSIGN_OR_RETURN(cluster.name, ReadClusterName());
  const int64_t min_copies = absl::GetFlag(FLAGS_min_copies);
  if (min_copies < 1 || min_copies > kMaxMinCopies) {
    return absl::InvalidArgumentError(
        absl::StrCat("--min_copies must be from 1 to ", kMaxMinCopies, ", but is ", min_copies));
  }
  cluster.min_copies = static_cast<uint32_t>(min_copies);
  EMBER_ASSIGN_OR_RETURN(cluster.etcd, ReadEtcdCredentials());
  EMBER_ASSIGN_OR_RETURN(const std::vector<Address> endpoints, ReadEtcdEndpoints(!cluster.etcd.tls.ca.empty()));
  for (const auto& [host, port] : endpoints) cluster.etcd.endpoints.push_back(absl::StrCat(host, ":", port));
  EMBER_ASSIGN_OR_RETURN(cluster.advertise, ReadAdvertise(server, endpoints));
  return cluster;
}

}  // namespace emberps
