#include "server/node/role.h"

#include <glog/logging.h>

#include "common/status.h"
#include "server/node/checkpoint_queries.h"
#include "server/node/follower_role.h"
#include "server/node/serving_role.h"
#include "server/node/training_role.h"

namespace emberps {
namespace {

absl::Status RestoreAtStart(const ServerOptions& options, const DataDir& data_dir) {
  if (data_dir.used()) {
    LOG(INFO) << "--restore is passed over, since the data directory has been used";
    return absl::OkStatus();
  }
  EMBER_ASSIGN_OR_RETURN(const CheckpointFolder checkpoint,
                         CheckpointFolder::In(options.checkpoint_dir, options.restore));
  EMBER_ASSIGN_OR_RETURN(const v1::Manifest manifest, checkpoint.ReadManifest());
  return LoadAndLog(options.restore, [&](Progress& progress) -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<RestoredState> restored,
                           RestoredState::Build(checkpoint, manifest, options.shard, data_dir.incoming(), progress));
    v1::RecoveryPoint point;
    // Every server arrives at this origin on its own.
    point.set_origin(manifest.save_id());
    EMBER_RETURN_IF_ERROR(restored->Seal(point, /*owner=*/0));
    return data_dir.CommitIncoming();
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Role>> Role::Open(const ServerOptions& options) {
  EMBER_ASSIGN_OR_RETURN(DataDir data_dir, DataDir::Open(options.data_dir, options.shard));
  if (!options.serve.empty()) return OpenServingRole(options, std::move(data_dir));
  if (Exists(data_dir.served())) {
    return absl::FailedPreconditionError(
        "the data directory has been used with --serve; to train, give an empty one and --restore");
  }
  if (!options.follow.empty()) return OpenFollowerRole(options, std::move(data_dir));
  if (!options.restore.empty()) EMBER_RETURN_IF_ERROR(WithContext(RestoreAtStart(options, data_dir), "--restore"));
  EMBER_ASSIGN_OR_RETURN(std::unique_ptr<Node> node, Node::Open(options, std::move(data_dir)));
  return std::make_unique<TrainingRole>(std::move(node));
}

}  // namespace emberps
