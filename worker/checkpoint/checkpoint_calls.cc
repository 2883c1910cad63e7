#include "worker/checkpoint/checkpoint_calls.h"

#include "common/limits.h"
#include "common/random_id.h"
#include "common/table_spec.h"
#include "common/text.h"
#include "rpc/calls.h"
#include "worker/tables/spec_conversion.h"

namespace emberps {
namespace {

using Request = v1::CheckpointRequest;
using Reply = v1::CheckpointReply;

absl::StatusOr<Request> NewOperation(const std::string& name) {
  // The servers have stricter rules. This check only makes sure that the name can be sent.
  EMBER_RETURN_IF_ERROR(ValidateName("checkpoint", name));
  Request request;
  request.set_operation(RandomId());
  request.set_name(name);
  return request;
}

// Polls a long operation until every server says that it is done, and returns those last replies.
absl::StatusOr<std::vector<Reply>> PollUntilDone(Cluster& cluster, const Request& request,
                                                 const OnProgress& on_progress) {
  while (true) {
    // Servers that are done are polled too, or they would take this client for dead.
    EMBER_ASSIGN_OR_RETURN(auto replies,
                           CallEach(cluster, cluster.Servers(), kCheckpoint, request, cluster.retry_policy()));
    if (std::ranges::all_of(replies, &Reply::done)) return replies;
    uint64_t done = 0;
    uint64_t total = 0;
    for (const Reply& reply : replies) {
      done += reply.work_done();
      total += reply.work_total();
    }
    EMBER_RETURN_IF_ERROR(on_progress(done, total));
  }
}

// A server that misses this call ends the operation a few seconds later, when the next operation comes.
void EndOperation(Cluster& cluster, Request request, bool discard = false) {
  request.mutable_end()->set_discard(discard);
  TryEach(cluster, cluster.Servers(), kCheckpoint, request, Milliseconds(4000));
}

absl::StatusOr<Reply> CallForSummary(Cluster& cluster, const Request& request) {
  EMBER_ASSIGN_OR_RETURN(Reply reply, CallOne(cluster, 0, kCheckpoint, request, cluster.retry_policy()));
  if (reply.checkpoints_size() != 1) return absl::InternalError("the server's answer describes no checkpoint");
  return reply;
}

absl::StatusOr<v1::Manifest> SaveShards(Cluster& cluster, Request request, const SaveOptions& options,
                                        const OnProgress& on_progress) {
  request.mutable_hold()->set_overwrite(options.overwrite);
  EMBER_ASSIGN_OR_RETURN(const auto holds,
                         CallEach(cluster, cluster.Servers(), kCheckpoint, request, cluster.retry_policy()));
  Request::Save& save = *request.mutable_save();
  save.set_incremental(options.incremental);
  if (options.serving_copy) save.set_serving_type(ToProto(*options.serving_copy));
  for (const Reply& hold : holds) {
    for (const auto& [job, step] : hold.steps())
      (*save.mutable_steps())[job] = std::max((*save.mutable_steps())[job], step);
  }
  EMBER_ASSIGN_OR_RETURN(const std::vector<Reply> saves, PollUntilDone(cluster, request, on_progress));
  v1::Manifest manifest;
  *manifest.mutable_tables() = saves.front().saved().tables();
  for (const Reply& reply : saves) {
    if (reply.origin() != saves.front().origin())
      return absl::FailedPreconditionError("the servers have restored different things");
    manifest.mutable_shards()->MergeFrom(reply.saved().shards());
  }
  manifest.set_extra(options.extra);
  if (options.serving_copy) manifest.set_serving_type(ToProto(*options.serving_copy));
  return manifest;
}

}  // namespace

absl::StatusOr<v1::CheckpointSummary> SaveCheckpoint(Cluster& cluster, const std::string& name,
                                                     const SaveOptions& options, const OnProgress& on_progress) {
  if (options.extra.size() > kMaxExtraBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("extra may take at most ", kMaxExtraBytes, " bytes, but takes ", options.extra.size()));
  }
  if (options.serving_copy && options.incremental)
    return absl::InvalidArgumentError("a serving copy cannot be incremental");
  if (options.keep < 0) return absl::InvalidArgumentError("keep must not be negative");
  EMBER_ASSIGN_OR_RETURN(Request request, NewOperation(name));
  absl::StatusOr<v1::Manifest> manifest = SaveShards(cluster, request, options, on_progress);
  if (!manifest.ok()) {
    EndOperation(cluster, request, /*discard=*/true);
    return manifest.status();
  }

  *request.mutable_publish()->mutable_manifest() = *std::move(manifest);
  request.mutable_publish()->set_overwrite(options.overwrite);
  request.mutable_publish()->set_keep(options.keep);
  const absl::StatusOr<Reply> published = CallForSummary(cluster, request);
  // Without an answer the checkpoint may yet appear, and then it needs its parts. These codes all mean that the server
  // did not publish it, whatever the reason was.
  const bool refused = absl::IsFailedPrecondition(published.status()) || absl::IsAlreadyExists(published.status()) ||
                       absl::IsResourceExhausted(published.status());
  EndOperation(cluster, request, /*discard=*/refused);
  EMBER_RETURN_IF_ERROR(published.status());
  return published->checkpoints(0);
}

absl::StatusOr<v1::CheckpointSummary> RestoreCheckpoint(Cluster& cluster, const std::string& name,
                                                        const Request::Restore& restore,
                                                        const OnProgress& on_progress) {
  EMBER_ASSIGN_OR_RETURN(Request request, NewOperation(name));
  request.mutable_describe();
  EMBER_ASSIGN_OR_RETURN(const Reply described, CallForSummary(cluster, request));
  *request.mutable_restore() = restore;
  request.mutable_restore()->set_save_id(described.checkpoints(0).save_id());
  const absl::StatusOr<std::vector<Reply>> ready = PollUntilDone(cluster, request, on_progress);
  if (!ready.ok()) {
    EndOperation(cluster, request);
    return ready.status();
  }

  request.mutable_restore()->set_commit(true);
  *request.mutable_restore()->mutable_clients() = ready->front().clients();
  EMBER_RETURN_IF_ERROR(PollUntilDone(cluster, request, on_progress).status());
  return described.checkpoints(0);
}

absl::StatusOr<v1::CheckpointSummary> ServeCheckpoint(Cluster& cluster, const std::string& name,
                                                      const OnProgress& on_progress) {
  EMBER_ASSIGN_OR_RETURN(Request request, NewOperation(name));
  request.mutable_describe();
  EMBER_ASSIGN_OR_RETURN(const Reply described, CallForSummary(cluster, request));
  request.mutable_serve()->set_save_id(described.checkpoints(0).save_id());
  EMBER_RETURN_IF_ERROR(PollUntilDone(cluster, request, on_progress).status());
  request.mutable_serve()->set_commit(true);
  EMBER_RETURN_IF_ERROR(PollUntilDone(cluster, request, on_progress).status());
  return described.checkpoints(0);
}

absl::StatusOr<v1::CheckpointSummary> VerifyCheckpoint(Cluster& cluster, const std::string& name,
                                                       const OnProgress& on_progress) {
  EMBER_ASSIGN_OR_RETURN(Request request, NewOperation(name));
  request.mutable_describe();
  EMBER_ASSIGN_OR_RETURN(const Reply described, CallForSummary(cluster, request));
  request.mutable_verify();
  const absl::Status verified = PollUntilDone(cluster, request, on_progress).status();
  EndOperation(cluster, request);
  EMBER_RETURN_IF_ERROR(verified);
  return described.checkpoints(0);
}

absl::StatusOr<std::vector<v1::CheckpointSummary>> ListCheckpoints(Cluster& cluster) {
  Request request;
  request.mutable_list();
  EMBER_ASSIGN_OR_RETURN(const Reply reply, CallOne(cluster, 0, kCheckpoint, request, cluster.retry_policy()));
  return std::vector<v1::CheckpointSummary>(reply.checkpoints().begin(), reply.checkpoints().end());
}

absl::StatusOr<std::string> ReadExtra(Cluster& cluster, const std::optional<std::string>& name) {
  v1::ServerStatus status;
  if (!name) {
    v1::StatusRequest brief;
    brief.set_brief(true);
    EMBER_ASSIGN_OR_RETURN(status, CallOne(cluster, 0, kStatus, brief, cluster.retry_policy()));
    if (!status.has_serving()) return absl::FailedPreconditionError("the servers were not started with --serve");
  }
  EMBER_ASSIGN_OR_RETURN(Request request, NewOperation(name.value_or(status.serving().checkpoint())));
  request.mutable_describe();
  EMBER_ASSIGN_OR_RETURN(const Reply reply, CallForSummary(cluster, request));
  // If shard 0 has switched, the reader follows it, and its model_version tells so.
  if (!name && status.origin() != cluster.origin()) EMBER_RETURN_IF_ERROR(cluster.Reach());
  if (name || reply.checkpoints(0).save_id() == status.origin()) return reply.extra();
  return absl::NotFoundError(
      absl::StrCat("checkpoint ", Quoted(request.name()), " has been replaced since it was loaded"));
}

std::string ProgressLine(absl::string_view verb, const std::string& name, uint64_t done, uint64_t total) {
  if (total == 0) return absl::StrCat(verb, " ", Quoted(name), ": starting");
  return absl::StrCat(verb, " ", Quoted(name), ": ", std::min<uint64_t>(99, done * 100 / total), "% of ", total,
                      " rows");
}

}  // namespace emberps
