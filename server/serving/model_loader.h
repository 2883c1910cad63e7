#pragma once

#include <optional>

#include "server/serving/served_models.h"

namespace emberps::server {

// Decides what ServedModels holds: the checkpoint that --serve names, and then those that clients ask for. Thread-safe.
class ModelLoader {
 public:
  ModelLoader(const ServerOptions& options, ServedModels& models) : options_(options), models_(models) {}

  // Call it first. If --serve is as it was at the last start, the checkpoint that was last switched to stays.
  absl::Status ServeByFlag();
  // Answers a `serve` request. It waits for a load until the deadline, and then says how far that is.
  absl::Status Serve(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline);

 private:
  LongOperation::Work Loading(const std::string& name, uint64_t save_id);

  const ServerOptions& options_;
  ServedModels& models_;

  // It also keeps a switch from meeting a load.
  Mutex mutex_;
  uint64_t loading_id_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<LongOperation> loading_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace emberps::server
