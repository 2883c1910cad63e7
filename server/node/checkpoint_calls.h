#pragma once

#include <functional>
#include <future>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "emberps_v1/checkpoint.pb.h"
#include "server/node/node.h"
#include "server/table/checkpoint/restore.h"

namespace emberps {

// Answers the requests of proto/emberps_v1/checkpoint.proto. One long operation runs at a time, on a thread of its own.
// Thread-safe.
class CheckpointCalls {
 public:
  explicit CheckpointCalls(Node& node) : node_(node) {}
  // Cancels the running operation.
  ~CheckpointCalls();

  // Waits for a long operation until the deadline, and then says how far it is.
  absl::Status Handle(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline);

 private:
  struct Operation {
    uint64_t id;
    Progress progress;
    Clock::time_point last_asked;
    // Of a restore, between getting ready and committing.
    std::unique_ptr<RestoredState> restored;
    std::shared_future<absl::StatusOr<v1::CheckpointReply>> result;

    bool finished() const { return result.wait_for(Milliseconds(0)) == std::future_status::ready; }
  };
  using Work = std::function<absl::StatusOr<v1::CheckpointReply>(Operation&)>;

  absl::Status Hold(const CheckpointFolder& folder, const v1::CheckpointRequest& request, v1::CheckpointReply& reply);
  absl::Status Publish(const CheckpointFolder& folder, const v1::CheckpointRequest& request,
                       v1::CheckpointReply& reply);
  absl::Status Restore(const CheckpointFolder& folder, const v1::CheckpointRequest& request, v1::CheckpointReply& reply,
                       Deadline deadline);
  absl::Status End(const CheckpointFolder& folder, const v1::CheckpointRequest& request, Deadline deadline);
  absl::Status CheckNothingLost(const v1::Position& seen);

  // Starts `work` unless that operation is the current one, and reports on it.
  absl::Status Follow(uint64_t id, const Work& work, v1::CheckpointReply& reply, Deadline deadline);
  // With `mutex_` held: whether no other operation is in the way. One that nobody asks about any more is ended.
  absl::Status MakeWayFor(uint64_t id);
  // With `mutex_` held and the operation finished.
  void Forget();

  Node& node_;
  std::mutex mutex_;
  std::shared_ptr<Operation> current_;
  // The last restore that was committed, which a late repeat must not begin again.
  uint64_t committed_ = 0;
  std::mutex publish_mutex_;
};

}  // namespace emberps
