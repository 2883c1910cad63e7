#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "common/shard.h"
#include "config/credentials.h"
#include "emberps_v1/table.pb.h"

namespace emberps {

// What an acknowledged change survives.
enum class Durability {
  kFsync,     // Power loss.
  kJournal,   // The process being killed.
  kPeriodic,  // Nothing, until the next timed write-back.
};

constexpr absl::string_view DurabilityName(Durability durability) {
  return durability == Durability::kFsync ? "fsync" : durability == Durability::kJournal ? "journal" : "periodic";
}

// How to reach etcd.
struct EtcdOptions {
  // Each is HOST:PORT.
  std::vector<std::string> endpoints;
  // Without a CA there is no TLS.
  TlsFiles tls;
  // Both are empty, or neither.
  std::string user;
  std::string password;
};

// A server's place in a cluster under etcd.
struct ClusterOptions {
  EtcdOptions etcd;
  std::string name;
  // The HOST:PORT at which others reach this server. If it is empty, that is where the server listens.
  std::string advertise;
  // With fewer members in sync, the primary included, changes wait.
  uint32_t min_copies = 1;
};

// Validated. The defaults are those of the flags, in server_flags.cc.
struct ServerOptions {
  std::filesystem::path data_dir;
  std::string host;
  int port;
  Shard shard;
  size_t cache_bytes;
  Durability durability;
  size_t journal_bytes;
  std::filesystem::path checkpoint_dir;
  // Whether that is the default one, which no other server shares.
  bool has_own_checkpoint_dir() const { return checkpoint_dir == data_dir / "checkpoints"; }
  // A checkpoint to fill an empty data directory from, or empty.
  std::string restore;
  // A checkpoint to serve, or the HOST:PORT,... of the servers to follow. At most one of `restore`, `serve` and
  // `follow` is set.
  std::string serve;
  std::string follow;
  std::vector<v1::TableSpec> tables;
  // Only under --etcd.
  std::optional<ClusterOptions> cluster;
};

}  // namespace emberps
