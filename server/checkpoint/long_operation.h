#pragma once

#include <atomic>
#include <functional>
#include <future>

#include "absl/status/status.h"
#include "common/deadline.h"
#include "emberps_v1/checkpoint.pb.h"

namespace emberps::server {

// Between a long operation and whoever watches it. Thread-safe.
struct Progress {
  // The operation calls this now and then, and stops on an error.
  absl::Status Reached(uint64_t rows) {
    done = rows;
    return cancelled ? absl::AbortedError("the operation was cancelled") : absl::OkStatus();
  }

  // In rows. The total may be an estimate.
  std::atomic<uint64_t> done = 0;
  std::atomic<uint64_t> total = 0;
  std::atomic<bool> cancelled = false;
};

// Work on a cut or a checkpoint that outlasts any deadline. It runs on a thread of its own, and is polled. Thread-safe.
class LongOperation {
 public:
  using Work = std::function<absl::Status(Progress&)>;

  explicit LongOperation(Work work) : outcome_(std::async(std::launch::async, std::move(work), std::ref(progress_))) {}
  // Cancels the work, and waits for it to stop.
  ~LongOperation() { Cancel(); }

  // Waits for the work until the deadline, and says in `reply` whether it is done and how far it is. Returns its error.
  absl::Status Poll(v1::CheckpointReply& reply, Deadline deadline) const;
  bool FinishedBy(Deadline deadline) const { return outcome_.wait_until(deadline) == std::future_status::ready; }
  // It waits for the work.
  absl::Status outcome() const { return outcome_.get(); }
  void Cancel() { progress_.cancelled = true; }
  bool cancelled() const { return progress_.cancelled; }

  // Runs `work` to its end, and logs every few seconds how far it is with loading checkpoint `name`.
  static absl::Status LoadNow(const std::string& name, Work work);

 private:
  Progress progress_;
  const std::shared_future<absl::Status> outcome_;
};

// Turns an error of a checkpoint's files into FAILED_PRECONDITION, which no client retries. To a client, UNAVAILABLE
// would mean to wait, and to a client of release 0.1.0, DATA_LOSS that this server has lost its own data.
absl::Status AsFinal(const absl::Status& status);

}  // namespace emberps::server
