#pragma once

#include <functional>
#include <memory>

#include "common/background_task.h"
#include "server/checkpoint/restore.h"
#include "server/database/leadership.h"
#include "server/database/replica.h"

namespace emberps::server {

// Answers the requests of proto/emberps_v1/checkpoint.proto. Any role may list and describe, and the rest is for a
// primary. One operation has the turn at a time. It keeps it until its client ends it or falls silent, and then leaves
// no files. Thread-safe.
class CheckpointHandler {
 public:
  // `leadership` is null for a lone server.
  CheckpointHandler(Replica& replica, Leadership* leadership) : replica_(replica), leadership_(leadership) {}

  // Waits for the turn or for a long operation until the deadline, and then says how far it is.
  absl::Status Handle(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline);

  // For a replica that is resigning: ends the operation. The next primary decides what becomes of a save's files.
  void Interrupt();

 private:
  using Request = v1::CheckpointRequest;
  using Reply = v1::CheckpointReply;

  // The work of an operation, and what it fills in. That may be read once the work has finished.
  struct Task {
    Reply result;
    std::optional<RestoredState> restored;
    std::optional<LongOperation> work;
  };
  using Work = std::function<absl::Status(Task&, Progress&)>;

  struct Turn {
    uint64_t operation;
    CheckpointFolder folder;
    // Its client renews it.
    bool begun = false;
    // Ticks since its client's last call, and how many end it. Ticks stand still while the server is frozen.
    int silence = 0;
    int lease = 0;
    bool saves = false;
    // The client has had this server's part, so shard 0 may publish it at any moment.
    bool delivered = false;
    bool publishing = false;
    std::shared_ptr<Task> task = nullptr;
  };

  absl::Status Begin(const CheckpointFolder& folder, const Request& request, Reply& reply, Deadline deadline);
  void Renew(uint64_t operation);
  absl::Status Hold(const CheckpointFolder& folder, const Request& request, Reply& reply);
  absl::Status Publish(const CheckpointFolder& folder, const Request& request, Reply& reply);
  absl::Status Restore(const CheckpointFolder& folder, const Request& request, Reply& reply, Deadline deadline);
  absl::Status End(const CheckpointFolder& folder, const Request& request, Deadline deadline);
  // Starts `work` unless the operation has done so, and reports on it.
  absl::Status StartOrPoll(const CheckpointFolder& folder, const Request& request, Work work, Reply& reply,
                           Deadline deadline);

  // Whether the request's operation has the turn, or gets it now. If not, its client must start over, and `reply` says
  // so. A client that has not begun cannot, and gets UNAVAILABLE.
  absl::StatusOr<bool> TakeTurn(const CheckpointFolder& folder, const Request& request, Reply& reply)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Whether no other operation has the turn. One whose client has fallen silent is ended.
  bool MakeWayFor(uint64_t operation) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Cancels the work. If that has stopped by the deadline, it removes the operation's files and frees the turn.
  bool EndTurn(Deadline deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Once after a start, gives the turn to the save that a crash may have cut short, so that it ends like any other.
  void AdoptLastSave() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Discard(const CheckpointFolder& folder, uint64_t save_id);
  // A deposed primary may not know it yet, and must leave the shared files alone.
  absl::Status CheckLease() { return leadership_ != nullptr ? leadership_->CheckLease() : absl::OkStatus(); }
  BackgroundTask::Pause Tick();

  Replica& replica_;
  Leadership* const leadership_;
  // Held while a manifest is published and old checkpoints are removed.
  Mutex publish_mutex_;
  Mutex mutex_ ABSL_ACQUIRED_AFTER(publish_mutex_);
  std::optional<Turn> turn_ ABSL_GUARDED_BY(mutex_);
  CondVar turn_may_be_free_;
  bool adopted_ ABSL_GUARDED_BY(mutex_) = false;
  // The last restore that was committed, which a late repeat must not begin again.
  uint64_t committed_ ABSL_GUARDED_BY(mutex_) = 0;
  BackgroundTask ticker_{Milliseconds(0), [this] { return Tick(); }};
};

}  // namespace emberps::server
