#include "server/node/checkpoint_queries.h"

#include <glog/logging.h>

#include <future>

#include "common/status.h"
#include "common/text.h"
#include "server/storage/checkpoint/checkpoint_folder.h"

namespace emberps {

absl::Status AnswerCheckpointQuery(const std::filesystem::path& root, const v1::CheckpointRequest& request,
                                   v1::CheckpointReply& reply) {
  reply.set_done(true);
  if (request.has_list()) {
    const absl::StatusOr<std::vector<v1::CheckpointSummary>> summaries = CheckpointFolder::List(root);
    if (summaries.ok()) reply.mutable_checkpoints()->Add(summaries->begin(), summaries->end());
    return AsFinal(summaries.status());
  }
  EMBER_ASSIGN_OR_RETURN(const CheckpointFolder folder, CheckpointFolder::In(root, request.name()));
  const absl::StatusOr<v1::Manifest> manifest = folder.ReadManifest();
  EMBER_RETURN_IF_ERROR(AsFinal(manifest.status()));
  *reply.add_checkpoints() = folder.Summarize(*manifest);
  reply.set_extra(manifest->extra());
  return absl::OkStatus();
}

absl::Status AsFinal(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDataLoss(status) || absl::IsInternal(status)
             ? absl::FailedPreconditionError(status.message())
             : status;
}

absl::Status LoadAndLog(const std::string& name, const std::function<absl::Status(Progress&)>& load) {
  Progress progress;
  auto loading = std::async(std::launch::async, load, std::ref(progress));
  while (loading.wait_for(std::chrono::seconds(2)) == std::future_status::timeout) {
    LOG(INFO) << "loading " << Quoted(name) << ": " << progress.done << " of about " << progress.total << " rows";
  }
  EMBER_RETURN_IF_ERROR(loading.get());
  LOG(INFO) << "loaded " << progress.done << " rows of " << Quoted(name);
  return absl::OkStatus();
}

}  // namespace emberps
