#pragma once

#include <functional>
#include <memory>

#include "server/checkpoint/restore.h"
#include "server/database/replica.h"

namespace emberps::server {

// Answers the requests of proto/emberps_v1/checkpoint.proto. Any role may list and describe, and the rest is for a
// primary. One long operation runs at a time. Thread-safe.
class CheckpointHandler {
 public:
  explicit CheckpointHandler(Replica& replica) : replica_(replica) {}

  // Waits for a long operation until the deadline, and then says how far it is.
  absl::Status Handle(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline);

 private:
  struct Operation {
    uint64_t id;
    // The work fills these in. They may be read once it has finished.
    v1::CheckpointReply result;
    std::optional<RestoredState> restored;
    std::optional<LongOperation> work;
  };
  using Work = std::function<absl::Status(Operation&, Progress&)>;

  absl::Status Hold(const CheckpointFolder& folder, const v1::CheckpointRequest& request, v1::CheckpointReply& reply);
  absl::Status Publish(const CheckpointFolder& folder, const v1::CheckpointRequest& request,
                       v1::CheckpointReply& reply);
  absl::Status Restore(const CheckpointFolder& folder, const v1::CheckpointRequest& request, v1::CheckpointReply& reply,
                       Deadline deadline);
  absl::Status End(const CheckpointFolder& folder, const v1::CheckpointRequest& request, Deadline deadline);

  // Starts `work` unless that operation is the current one, and reports on it.
  absl::Status StartOrPoll(uint64_t id, Work work, v1::CheckpointReply& reply, Deadline deadline);
  // Fails if another operation is in the way. One that nobody asks about any more is ended.
  absl::Status MakeWayFor(uint64_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The current operation has finished.
  void Forget() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Replica& replica_;
  Mutex mutex_;
  std::shared_ptr<Operation> current_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point last_polled_ ABSL_GUARDED_BY(mutex_);
  // The last restore that was committed, which a late repeat must not begin again.
  uint64_t committed_ ABSL_GUARDED_BY(mutex_) = 0;
  // Held while a manifest is published and old checkpoints are removed.
  Mutex publish_mutex_;
};

}  // namespace emberps::server
