#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "common/shard.h"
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
  // A checkpoint to fill an empty data directory from, or empty.
  std::string restore;
  // A checkpoint to serve, or the HOST:PORT of a server to follow. At most one of these three is set.
  std::string serve;
  std::string follow;
  std::vector<v1::TableSpec> tables;
};

}  // namespace emberps
