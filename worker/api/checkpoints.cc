// The calls of Worker that save, restore, serve and list checkpoints.
#include "common/table_spec.h"
#include "config/addresses.h"
#include "emberps/worker.h"
#include "worker/checkpoint/checkpoint_calls.h"
#include "worker/checkpoint/collective.h"
#include "worker/job/enrolment.h"
#include "worker/notice.h"
#include "worker/tables/catalog_calls.h"
#include "worker/tables/spec_conversion.h"

namespace emberps {
namespace {

// Points the handles at what the servers hold now, and fetches the dense copies again.
absl::Status Reattach(Session& session) {
  EMBER_RETURN_IF_ERROR(Enrol(session.cluster(), session.cluster().retry_policy()));
  session.cluster().servers()->AdoptOrigins();
  for (const std::shared_ptr<RemoteTable>& table : session.tables()) {
    EMBER_ASSIGN_OR_RETURN(const std::optional<v1::TableInfo> info,
                           FindTableIfExists(session.cluster(), table->name()));
    if (!info || !CheckSameDefinition(info->spec(), table->spec).ok()) {
      session.Unregister(table->name());
      continue;
    }
    table->id = info->id();
    table->lr = info->lr();
    if (!table->dense()) continue;
    EMBER_RETURN_IF_ERROR(session.communicator().Track(table));
    table->copied = true;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Worker::Save(const std::string& name, const SaveOptions& options) {
  return RunOnRankZero(*session_, "saving", name, [&](const OnProgress& on_progress) {
    EMBER_RETURN_IF_ERROR(session_->CheckServers());
    return SaveCheckpoint(session_->cluster(), session_->cluster().retry_policy(), name, options, on_progress).status();
  });
}

absl::StatusOr<std::string> Worker::Restore(const std::string& name) {
  EMBER_RETURN_IF_ERROR(session_->Drain());
  // Nothing in the background may ask for a table while it is replaced.
  for (const std::shared_ptr<RemoteTable>& table : session_->tables()) {
    table->copied = false;
    session_->communicator().Forget(*table);
  }
  const absl::Status restored = RunOnRankZero(*session_, "restoring", name, [&](const OnProgress& on_progress) {
    v1::CheckpointRequest::Restore restore;
    restore.set_job(session_->placement().job);
    restore.set_owner(session_->job().owner());
    return RestoreCheckpoint(session_->cluster(), session_->cluster().retry_policy(), name, restore, on_progress)
        .status();
  });
  const absl::Status reattached = session_->cluster().health().Update(Reattach(*session_));
  EMBER_RETURN_IF_ERROR(restored);
  EMBER_RETURN_IF_ERROR(reattached);
  EMBER_ASSIGN_OR_RETURN(std::string extra, ReadExtra(name));
  // The barrier keeps any worker from training, or overwriting the checkpoint, before all have read it.
  EMBER_RETURN_IF_ERROR(Barrier());
  return extra;
}

absl::StatusOr<std::string> Worker::ReadExtra(const std::optional<std::string>& name) {
  EMBER_RETURN_IF_ERROR(session_->CheckUsable());
  return emberps::ReadExtra(session_->cluster(), name);
}

absl::Status Worker::Serve(const std::string& name) {
  EMBER_RETURN_IF_ERROR(session_->CheckUsable());
  Cluster& cluster = session_->cluster();
  // Of a cluster under etcd, only the primaries take calls.
  std::optional<Cluster> replicas;
  if (const std::shared_ptr<ServerSet> set = cluster.servers(); !set->routed()) {
    const Directory every_replica{set->connector(), EveryReplica(set->listed()), {}, {}, {}};
    replicas.emplace(every_replica, session_->settings(), cluster.health());
  }
  EMBER_RETURN_IF_ERROR(ServeCheckpoint(replicas ? *replicas : cluster, name, [&](uint64_t done, uint64_t total) {
                          Notice(ProgressLine("loading", name, done, total));
                          return absl::OkStatus();
                        }).status());
  return cluster.Reach();
}

absl::StatusOr<std::vector<Checkpoint>> Worker::Checkpoints() {
  EMBER_RETURN_IF_ERROR(session_->CheckUsable());
  EMBER_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointSummary> summaries, ListCheckpoints(session_->cluster()));
  std::vector<Checkpoint> checkpoints;
  for (const v1::CheckpointSummary& summary : summaries) {
    checkpoints.push_back({.name = summary.name(),
                           .time = std::chrono::system_clock::time_point(std::chrono::microseconds(summary.time())),
                           .incremental = summary.incremental(),
                           .rows = summary.rows(),
                           .bytes = summary.bytes()});
    if (summary.has_serving_type()) checkpoints.back().serving_copy = FromProto(summary.serving_type());
  }
  return checkpoints;
}

absl::StatusOr<std::optional<std::string>> Worker::LatestCheckpoint() {
  EMBER_ASSIGN_OR_RETURN(const std::vector<Checkpoint> checkpoints, Checkpoints());
  const auto latest = std::find_if(checkpoints.rbegin(), checkpoints.rend(),
                                   [](const Checkpoint& checkpoint) { return !checkpoint.serving_copy; });
  return latest == checkpoints.rend() ? std::nullopt : std::optional(latest->name);
}

}  // namespace emberps
