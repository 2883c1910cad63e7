#pragma once

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "emberps_v1/checkpoint.pb.h"
#include "server/checkpoint/checkpoint_folder.h"
#include "server/checkpoint/long_operation.h"
#include "server/database/database.h"

namespace emberps::server {

// Writes this server's part of the checkpoint that `request` names, while training goes on. `reply` gets a manifest of
// the tables and this one shard. The part is an increment only if this server's last completed save is still under
// `root`, and sound. The save makes no file before the ledger has its cut.
absl::Status SaveShard(Database& database, const std::filesystem::path& root, const v1::CheckpointRequest& request,
                       Progress& progress, v1::CheckpointReply& reply);

// For shard 0: makes the checkpoint exist, unless it does, and then removes those that it replaces. Failing to remove
// them is only a warning in `reply`.
// `check_lease` runs before each step that would harm the checkpoints of a later primary.
absl::Status PublishSave(Database& database, const CheckpointFolder& folder, const v1::CheckpointRequest& request,
                         absl::FunctionRef<absl::Status()> check_lease, v1::CheckpointReply& reply);

// Removes the parts and links that a save has put in `folder`, of one shard or of all, unless it has been published.
// Nothing may publish it from now on.
absl::Status DiscardSave(const Database& database, const CheckpointFolder& folder, uint64_t save_id,
                         std::optional<uint32_t> shard);

}  // namespace emberps::server
