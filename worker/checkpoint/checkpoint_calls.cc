#include "worker/checkpoint/checkpoint_calls.h"

#include <set>

#include "common/ended_jobs.h"
#include "common/limits.h"
#include "common/text.h"
#include "rpc/calls.h"
#include "worker/checkpoint/checkpoint_operation.h"
#include "worker/notice.h"
#include "worker/tables/spec_conversion.h"

namespace emberps {
namespace {

using Request = v1::CheckpointRequest;
using Reply = v1::CheckpointReply;

absl::StatusOr<Reply> WithSummary(absl::StatusOr<Reply> reply) {
  if (!reply.ok() || reply->checkpoints_size() == 1) return reply;
  return absl::InternalError("the server's answer describes no checkpoint");
}

absl::StatusOr<Reply> Describe(Cluster& cluster, const RetryPolicy& policy, const std::string& name) {
  EMBER_ASSIGN_OR_RETURN(Request request, NewCheckpointRequest(name));
  request.mutable_describe();
  return WithSummary(
      cluster.Run(policy, [&](ServerSet& set) { return CallOne(set, 0, kCheckpoint, request, policy); }));
}

void PassOnWarnings(const Reply& reply) {
  for (const std::string& warning : reply.warnings()) Notice("warning: ", warning);
}

absl::StatusOr<v1::Manifest> SaveShards(CheckpointOperation& operation, const SaveOptions& options) {
  Request request = operation.request();
  request.mutable_hold()->set_overwrite(options.overwrite);
  EMBER_ASSIGN_OR_RETURN(const std::vector<Reply> holds, operation.CallAll(request));
  Request::Save& save = *request.mutable_save();
  save.set_incremental(options.incremental);
  save.set_read_back(options.keep > 0 || options.overwrite);
  if (options.serving_copy) save.set_serving_type(ToProto(*options.serving_copy));
  for (const Reply& hold : holds) {
    for (const auto& [job, step] : hold.steps())
      (*save.mutable_steps())[job] = std::max((*save.mutable_steps())[job], step);
  }
  EMBER_ASSIGN_OR_RETURN(const std::vector<Reply> saves, operation.CallAll(request));
  v1::Manifest manifest;
  *manifest.mutable_tables() = saves.front().saved().tables();
  for (const Reply& reply : saves) {
    if (reply.origin() != saves.front().origin())
      return absl::FailedPreconditionError("the servers have restored different things");
    manifest.mutable_shards()->MergeFrom(reply.saved().shards());
    PassOnWarnings(reply);
  }
  manifest.set_extra(options.extra);
  if (options.serving_copy) manifest.set_serving_type(ToProto(*options.serving_copy));
  return manifest;
}

// Shard 0 knows every job, unless it has lost its data. Then the other servers still know the sync jobs.
absl::Status WarnOfEndedJobs(ServerSet& set, const RetryPolicy& policy, const Request& request) {
  EMBER_ASSIGN_OR_RETURN(const auto statuses, CallEach(set, set.Servers(), kStatus, {}, policy));
  std::set<std::string> named;
  for (const v1::ServerStatus& status : statuses) {
    for (const v1::JobStatus& job : status.jobs()) {
      if (EndsJob(request.restore(), job) && named.insert(job.name()).second)
        Notice("warning: ", EndedJobLine(request.name(), job));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::CheckpointSummary> SaveCheckpoint(Cluster& cluster, const RetryPolicy& policy,
                                                     const std::string& name, const SaveOptions& options,
                                                     const OnProgress& on_progress) {
  if (options.extra.size() > kMaxExtraBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("extra may take at most ", kMaxExtraBytes, " bytes, but takes ", options.extra.size()));
  }
  if (options.serving_copy && options.incremental)
    return absl::InvalidArgumentError("a serving copy cannot be incremental");
  if (options.keep < 0) return absl::InvalidArgumentError("keep must not be negative");
  // The attempt that a rescale cut short while shard 0 was publishing it.
  uint64_t maybe_published = 0;
  return CheckpointOperation::Run(
      cluster, policy, name, on_progress, [&](CheckpointOperation& operation) -> CheckpointOperation::Result {
        if (maybe_published != 0) {
          const absl::StatusOr<Reply> found = Describe(cluster, policy, name);
          if (found.ok() && found->checkpoints(0).save_id() == maybe_published) return found->checkpoints(0);
        }
        operation.set_discard(true);
        Request request = operation.request();
        EMBER_ASSIGN_OR_RETURN(*request.mutable_publish()->mutable_manifest(), SaveShards(operation, options));
        request.mutable_publish()->set_overwrite(options.overwrite);
        request.mutable_publish()->set_keep(options.keep);
        const absl::StatusOr<Reply> published = WithSummary(operation.CallShardZero(request));
        // Without an answer the checkpoint may yet appear, and then it needs its parts. These codes all mean that the
        // server did not publish it, whatever the reason was.
        const absl::Status& status = published.status();
        if (IsRescaled(status)) maybe_published = request.operation();
        operation.set_discard((absl::IsFailedPrecondition(status) && !IsRescaled(status)) ||
                              absl::IsAlreadyExists(status) || absl::IsResourceExhausted(status) ||
                              absl::IsAborted(status));
        EMBER_RETURN_IF_ERROR(status);
        PassOnWarnings(*published);
        return published->checkpoints(0);
      });
}

absl::StatusOr<v1::CheckpointSummary> RestoreCheckpoint(Cluster& cluster, const RetryPolicy& policy,
                                                        const std::string& name, const Request::Restore& restore,
                                                        const OnProgress& on_progress) {
  return CheckpointOperation::Run(cluster, policy, name, on_progress,
                                  [&](CheckpointOperation& operation) -> CheckpointOperation::Result {
                                    EMBER_ASSIGN_OR_RETURN(const Reply described, Describe(cluster, policy, name));
                                    Request request = operation.request();
                                    *request.mutable_restore() = restore;
                                    request.mutable_restore()->set_save_id(described.checkpoints(0).save_id());
                                    EMBER_ASSIGN_OR_RETURN(const std::vector<Reply> ready, operation.CallAll(request));
                                    EMBER_RETURN_IF_ERROR(WarnOfEndedJobs(operation.servers(), policy, request));
                                    request.mutable_restore()->set_commit(true);
                                    *request.mutable_restore()->mutable_clients() = ready.front().clients();
                                    EMBER_RETURN_IF_ERROR(operation.CallAll(request).status());
                                    return described.checkpoints(0);
                                  });
}

absl::StatusOr<v1::CheckpointSummary> ServeCheckpoint(Cluster& cluster, const std::string& name,
                                                      const OnProgress& on_progress) {
  const RetryPolicy& policy = cluster.retry_policy();
  EMBER_ASSIGN_OR_RETURN(const Reply described, Describe(cluster, policy, name));
  EMBER_ASSIGN_OR_RETURN(Request request, NewCheckpointRequest(name));
  request.mutable_serve()->set_save_id(described.checkpoints(0).save_id());
  const auto poll = [&](ServerSet& set) { return PollUntilDone(set, policy, set.Servers(), request, on_progress); };
  EMBER_RETURN_IF_ERROR(cluster.Run(poll).status());
  request.mutable_serve()->set_commit(true);
  EMBER_RETURN_IF_ERROR(cluster.Run(poll).status());
  return described.checkpoints(0);
}

absl::StatusOr<v1::CheckpointSummary> VerifyCheckpoint(Cluster& cluster, const RetryPolicy& policy,
                                                       const std::string& name, const OnProgress& on_progress) {
  return CheckpointOperation::Run(cluster, policy, name, on_progress,
                                  [&](CheckpointOperation& operation) -> CheckpointOperation::Result {
                                    EMBER_ASSIGN_OR_RETURN(const Reply described, Describe(cluster, policy, name));
                                    Request request = operation.request();
                                    request.mutable_verify();
                                    EMBER_RETURN_IF_ERROR(operation.CallAll(request).status());
                                    return described.checkpoints(0);
                                  });
}

absl::StatusOr<std::vector<v1::CheckpointSummary>> ListCheckpoints(Cluster& cluster) {
  Request request;
  request.mutable_list();
  EMBER_ASSIGN_OR_RETURN(const Reply reply, cluster.CallShardZero(kCheckpoint, request));
  return std::vector<v1::CheckpointSummary>(reply.checkpoints().begin(), reply.checkpoints().end());
}

absl::StatusOr<std::string> ReadExtra(Cluster& cluster, const std::optional<std::string>& name) {
  v1::ServerStatus status;
  if (!name) {
    EMBER_ASSIGN_OR_RETURN(status, cluster.CallShardZero(kStatus, BriefStatusRequest()));
    if (!status.has_serving()) return absl::FailedPreconditionError("the servers were not started with --serve");
  }
  const std::string wanted = name.value_or(status.serving().checkpoint());
  EMBER_ASSIGN_OR_RETURN(const Reply reply, Describe(cluster, cluster.retry_policy(), wanted));
  // If shard 0 has switched, the reader follows it, and its model_version tells so.
  if (!name && status.origin() != cluster.origin()) EMBER_RETURN_IF_ERROR(cluster.Reach());
  if (name || reply.checkpoints(0).save_id() == status.origin()) return reply.extra();
  return absl::NotFoundError(absl::StrCat("checkpoint ", Quoted(wanted), " has been replaced since it was loaded"));
}

std::string ProgressLine(absl::string_view verb, const std::string& name, uint64_t done, uint64_t total) {
  if (total == 0) return absl::StrCat(verb, " ", Quoted(name), ": starting");
  return absl::StrCat(verb, " ", Quoted(name), ": ", std::min<uint64_t>(99, done * 100 / total), "% of ", total,
                      " rows");
}

}  // namespace emberps
