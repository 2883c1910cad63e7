#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "emberps_v1/checkpoint.pb.h"
#include "server/checkpoint/long_operation.h"
#include "server/database/database.h"

namespace emberps::server {

// Writes this server's part of the checkpoint that `request` names, while training goes on. Returns a manifest of the
// tables and this one shard. The part is an increment only if this server's last completed save is still under `root`.
absl::StatusOr<v1::Manifest> SaveShard(Database& database, const std::filesystem::path& root,
                                       const v1::CheckpointRequest& request, Progress& progress);

}  // namespace emberps::server
