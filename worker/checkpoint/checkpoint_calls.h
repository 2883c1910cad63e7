#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "emberps/checkpoint.h"
#include "emberps/table.h"
#include "emberps_v1/checkpoint.pb.h"
#include "worker/cluster.h"

// Checkpoints across all the servers. Each request has its policy's deadline, but the operation as a whole has none,
// and it rides out a server's restart. A save, a restore or a verification first waits for those that are under way.
namespace emberps {

absl::StatusOr<v1::CheckpointSummary> SaveCheckpoint(Cluster& cluster, const RetryPolicy& policy,
                                                     const std::string& name, const SaveOptions& options,
                                                     const OnProgress& on_progress);

// No server gives up what it holds until all are ready. `restore` may name a job that goes on afterwards. The
// other living jobs end, and a notice names each.
absl::StatusOr<v1::CheckpointSummary> RestoreCheckpoint(Cluster& cluster, const RetryPolicy& policy,
                                                        const std::string& name,
                                                        const v1::CheckpointRequest::Restore& restore,
                                                        const OnProgress& on_progress);

// No server switches until all have loaded it. `cluster` has every replica as a server of its own: see EveryReplica.
absl::StatusOr<v1::CheckpointSummary> ServeCheckpoint(Cluster& cluster, const std::string& name,
                                                      const OnProgress& on_progress);

absl::StatusOr<v1::CheckpointSummary> VerifyCheckpoint(Cluster& cluster, const RetryPolicy& policy,
                                                       const std::string& name, const OnProgress& on_progress);

// Lists the oldest checkpoint first.
absl::StatusOr<std::vector<v1::CheckpointSummary>> ListCheckpoints(Cluster& cluster);
// Returns a checkpoint's extra bytes. Without a name, it reads the checkpoint that shard 0 serves.
absl::StatusOr<std::string> ReadExtra(Cluster& cluster, const std::optional<std::string>& name);

// For example, "saving "name": 40% of 1000 rows".
std::string ProgressLine(absl::string_view verb, const std::string& name, uint64_t done, uint64_t total);

}  // namespace emberps
