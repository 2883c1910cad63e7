#include "config/server_flags.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <fstream>
#include <sstream>

#include "absl/container/flat_hash_set.h"
#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/limits.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "common/text.h"
#include "common/text_proto.h"
#include "config/addresses.h"
#include "config/cluster_flags.h"
#include "config/command_line.h"
#include "config/environment.h"
#include "emberps_v1/config.pb.h"

ABSL_FLAG(std::string, data_dir, "", "Where this server keeps its rows and journal. Required.");
ABSL_FLAG(std::string, listen, "127.0.0.1:7164", "HOST:PORT to serve on. Port 0 picks a free one.");
ABSL_FLAG(std::string, shard, "0/1", "I/N: this is server I of N, counted from 0. It is fixed for a data directory.");
ABSL_FLAG(int64_t, cache_mb, emberps::kDefaultCacheMb, "Memory for hot rows and their index.");
ABSL_FLAG(std::string, durability, "journal",
          "What an acknowledged push survives. fsync: power loss. journal: a killed process. periodic: nothing, until "
          "the next write-back, which comes every 10 seconds.");
ABSL_FLAG(int64_t, journal_mb, 8192,
          "Most disk space for the journal. More means rarer write-back and longer recovery.");
ABSL_FLAG(std::string, checkpoint_dir, "",
          "Where checkpoints live: one folder that all the servers share. By default DATA_DIR/checkpoints, which "
          "serves a lone server.");
ABSL_FLAG(std::string, restore, "", "Fill an empty data directory from this checkpoint. A used one is left alone.");
ABSL_FLAG(std::string, serve, "", "Serve this checkpoint, read-only. ps_ctl serve switches to another.");
ABSL_FLAG(std::vector<std::string>, follow, {},
          "HOST:PORT of a training server of the same shard to keep a read-only copy of. For a cluster under etcd, "
          "any of its servers, with commas between them.");
ABSL_FLAG(std::string, http, "", "HOST:PORT for /metrics, /ready and /live, which need no credentials.");
ABSL_FLAG(std::string, tls_cert, "", "This server's certificate chain, as PEM. It turns TLS on.");
ABSL_FLAG(std::string, tls_key, "", "The private key of --tls_cert.");
ABSL_FLAG(std::string, tls_ca, "", "Admit only clients with a certificate from one of these authorities.");
ABSL_FLAG(std::string, token_file, "", "A file with the token for full access.");
ABSL_FLAG(std::string, read_token_file, "", "A file with the token for reading and following.");
ABSL_FLAG(bool, insecure, false, "Listen beyond loopback without TLS and credentials. Also EMBERPS_INSECURE=1.");
ABSL_FLAG(std::string, config, "", "A file in protobuf text format with these settings, and tables to create.");

namespace emberps {
namespace {

constexpr absl::string_view kUsage = R"(Usage: ps_server --data_dir DIR [flags]

Holds one shard of the embedding tables, and prints "listening on HOST:PORT" when it is ready.
SIGTERM or SIGINT writes everything back and stops it.

A flag beats the environment, which beats --config. POD_IP and PADDLE_PORT set --listen, and their
place in EMBERPS_SERVERS or PADDLE_PSERVERS_IP_PORT_LIST sets --shard.)";

absl::StatusOr<v1::ServerConfig> ReadConfig(const std::string& path) {
  std::ifstream file(path);
  std::stringstream text;
  if (file.peek() != EOF) text << file.rdbuf();
  if (!file.is_open() || file.bad()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", Quoted(path), ": ", std::generic_category().message(errno)));
  }
  google::protobuf::TextFormat::Parser parser;
  google::protobuf::TextFormat::ParseInfoTree locations;
  parser.WriteLocationsTo(&locations);
  v1::ServerConfig config;
  const absl::Status parsed =
      ParseTextProto(parser, std::string(absl::StripPrefix(text.str(), "\xEF\xBB\xBF")), config);
  if (!parsed.ok()) return absl::InvalidArgumentError(absl::StrCat(path, ":", parsed.message()));
  absl::flat_hash_set<std::string> names;
  for (int i = 0; i < config.tables_size(); ++i) {
    const int line = locations.GetLocation(v1::ServerConfig::descriptor()->FindFieldByName("tables"), i).line;
    absl::Status valid = ValidateSpec(config.tables(i));
    if (!names.insert(config.tables(i).name()).second) {
      valid.Update(absl::InvalidArgumentError("table " + Quoted(config.tables(i).name()) + " is declared twice"));
    }
    EMBER_RETURN_IF_ERROR(WithContext(valid, absl::StrCat(path, ":", line + 1)));
  }
  return config;
}

absl::Status SetFlagsFrom(const v1::ServerConfig& config) {
  const auto* reflection = v1::ServerConfig::GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection->ListFields(config, &fields);
  for (const auto* field : fields) {
    if (field->is_repeated()) continue;
    std::string value;
    if (field->cpp_type() == google::protobuf::FieldDescriptor::CPPTYPE_STRING) {
      value = reflection->GetString(config, field);
    } else {
      google::protobuf::TextFormat::PrintFieldValueToString(config, field, -1, &value);
    }
    std::string error;
    if (!absl::FindCommandLineFlag(field->name())->ParseFrom(value, &error)) return absl::InvalidArgumentError(error);
  }
  return absl::OkStatus();
}

absl::StatusOr<Shard> ParseShard(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, '/');
  Shard shard;
  if (parts.size() == 2 && absl::SimpleAtoi(parts[0], &shard.index) && absl::SimpleAtoi(parts[1], &shard.count) &&
      shard.index < shard.count && shard.count <= kMaxServers) {
    return shard;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("shard must be I/N with 0 <= I < N <= ", kMaxServers, ", but is ", Quoted(text)));
}

absl::StatusOr<Durability> ParseDurability(const std::string& text) {
  for (const Durability durability : {Durability::kFsync, Durability::kJournal, Durability::kPeriodic}) {
    if (text == DurabilityName(durability)) return durability;
  }
  return absl::InvalidArgumentError("durability must be fsync, journal or periodic, but is " + Quoted(text));
}

absl::StatusOr<size_t> Megabytes(const absl::Flag<int64_t>& flag) {
  constexpr int64_t kMost = int64_t{1} << 26;
  const int64_t value = absl::GetFlag(flag);
  if (value >= 1 && value <= kMost) return static_cast<size_t>(value) << 20;
  return absl::InvalidArgumentError(
      absl::StrCat(absl::GetFlagReflectionHandle(flag).Name(), " must be from 1 to ", kMost, ", but is ", value));
}

absl::Status ReadRole(ServerOptions& options) {
  options.restore = absl::GetFlag(FLAGS_restore);
  options.serve = absl::GetFlag(FLAGS_serve);
  options.follow = absl::StrJoin(absl::GetFlag(FLAGS_follow), ",");
  if (int{!options.restore.empty()} + int{!options.serve.empty()} + int{!options.follow.empty()} > 1) {
    return absl::InvalidArgumentError("give at most one of --restore, --serve and --follow");
  }
  if (options.follow.empty()) return absl::OkStatus();
  if (options.durability == Durability::kPeriodic) {
    return absl::InvalidArgumentError("a follower keeps a journal, so its durability cannot be periodic");
  }
  std::vector<std::string> sources = absl::StrSplit(options.follow, ',');
  for (std::string& source : sources) {
    absl::StripAsciiWhitespace(&source);
    EMBER_RETURN_IF_ERROR(WithContext(ParseAddress(source).status(), "follow"));
  }
  options.follow = absl::StrJoin(sources, ",");
  return absl::OkStatus();
}

NamedFile FileOf(const absl::Flag<std::string>& flag) {
  return {absl::StrCat("--", absl::GetFlagReflectionHandle(flag).Name()), absl::GetFlag(flag)};
}

absl::StatusOr<AccessOptions> ReadAccess() {
  AccessOptions access{.insecure = absl::GetFlag(FLAGS_insecure)};
  EMBER_ASSIGN_OR_RETURN(access.tls, ReadTlsFiles(FileOf(FLAGS_tls_ca), FileOf(FLAGS_tls_cert), FileOf(FLAGS_tls_key)));
  if (!access.tls.ca.empty() && access.tls.cert.empty()) {
    return absl::InvalidArgumentError("--tls_ca needs --tls_cert and --tls_key");
  }
  EMBER_ASSIGN_OR_RETURN(access.token, ReadToken(FileOf(FLAGS_token_file)));
  EMBER_ASSIGN_OR_RETURN(access.read_token, ReadToken(FileOf(FLAGS_read_token_file)));
  if (!access.token.empty() && access.token == access.read_token) {
    return absl::InvalidArgumentError("--token_file and --read_token_file hold the same token");
  }
  if (const std::string http = absl::GetFlag(FLAGS_http); !http.empty()) {
    const absl::StatusOr<Address> address = ParseAddress(http);
    EMBER_RETURN_IF_ERROR(WithContext(address.status(), "http"));
    access.http = *address;
  }
  return access;
}

}  // namespace

absl::StatusOr<ServerFlags> LoadServerFlags(int argc, char** argv) {
  if (const std::vector<std::string> rest = ParseCommandLine(argc, argv, kUsage); !rest.empty()) {
    return absl::InvalidArgumentError("unexpected argument " + Quoted(rest.front()));
  }
  v1::ServerConfig config;
  if (const std::string path = absl::GetFlag(FLAGS_config); !path.empty()) {
    EMBER_ASSIGN_OR_RETURN(config, ReadConfig(path));
    EMBER_RETURN_IF_ERROR(SetFlagsFrom(config));
  }
  const Environment environment = Environment::OfProcess();
  if (const std::optional<std::string> address = OwnAddress(environment)) {
    absl::SetFlag(&FLAGS_listen, *address);
    // Empty stands for the place in the list, which is looked up only if no flag gives the shard.
    if (ServerListVariable(environment)) absl::SetFlag(&FLAGS_shard, "");
  }
  if (const std::optional<std::string> text = environment.Get("EMBERPS_INSECURE")) {
    bool insecure = false;
    if (!absl::SimpleAtob(*text, &insecure)) {
      return absl::InvalidArgumentError("EMBERPS_INSECURE must be 1 or 0, but is " + Quoted(*text));
    }
    absl::SetFlag(&FLAGS_insecure, insecure);
  }
  // Again, so that the flags win.
  ParseCommandLine(argc, argv, kUsage);

  ServerOptions options{.data_dir = absl::GetFlag(FLAGS_data_dir),
                        .tables = {config.tables().begin(), config.tables().end()}};
  if (options.data_dir.empty()) return absl::InvalidArgumentError("--data_dir is required");
  options.checkpoint_dir = absl::GetFlag(FLAGS_checkpoint_dir);
  if (options.checkpoint_dir.empty()) options.checkpoint_dir = options.data_dir / "checkpoints";
  const absl::StatusOr<Address> address = ParseAddress(absl::GetFlag(FLAGS_listen));
  EMBER_RETURN_IF_ERROR(WithContext(address.status(), "listen"));
  options.host = address->host;
  options.port = address->port;
  const std::string shard = absl::GetFlag(FLAGS_shard);
  EMBER_ASSIGN_OR_RETURN(options.shard,
                         shard.empty() && OwnAddress(environment) ? OwnShard(environment) : ParseShard(shard));
  EMBER_ASSIGN_OR_RETURN(options.cache_bytes, Megabytes(FLAGS_cache_mb));
  EMBER_ASSIGN_OR_RETURN(options.durability, ParseDurability(absl::GetFlag(FLAGS_durability)));
  EMBER_ASSIGN_OR_RETURN(options.journal_bytes, Megabytes(FLAGS_journal_mb));
  EMBER_RETURN_IF_ERROR(ReadRole(options));
  EMBER_ASSIGN_OR_RETURN(options.cluster, ReadClusterFlags(options));
  EMBER_ASSIGN_OR_RETURN(AccessOptions access, ReadAccess());
  return ServerFlags{std::move(options), std::move(access)};
}

}  // namespace emberps
