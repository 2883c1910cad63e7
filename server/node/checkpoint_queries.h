#pragma once

#include <filesystem>
#include <functional>

#include "absl/status/status.h"
#include "emberps_v1/checkpoint.pb.h"
#include "server/table/checkpoint/progress.h"

// What every role does with checkpoints.
namespace emberps {

// The requests that only look at the folder of checkpoints.
inline bool IsCheckpointQuery(const v1::CheckpointRequest& request) {
  return request.has_list() || request.has_describe();
}
absl::Status AnswerCheckpointQuery(const std::filesystem::path& root, const v1::CheckpointRequest& request,
                                   v1::CheckpointReply& reply);

// The trouble of a checkpoint's files is final. To a client, UNAVAILABLE would mean to wait, and DATA_LOSS that this
// server has lost its own data.
absl::Status AsFinal(const absl::Status& status);

// Runs `load`, and logs every few seconds how far it is with checkpoint `name`.
absl::Status LoadAndLog(const std::string& name, const std::function<absl::Status(Progress&)>& load);

}  // namespace emberps
