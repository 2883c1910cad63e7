#pragma once

#include <deque>
#include <optional>
#include <set>

#include "absl/functional/function_ref.h"
#include "common/mutex.h"
#include "worker/communicator/batch.h"
#include "worker/health.h"
#include "worker/tables/row_writer.h"

namespace emberps {

// The bounded queue between trainers and senders. A sender takes several batches at once, merged. Thread-safe.
class MergeQueue {
 public:
  struct Options {
    size_t capacity;
    size_t max_merged;
    // The most merges that may be on their way at once.
    size_t senders;
    // A partial merge goes out after this long without a new batch.
    Milliseconds idle_time;
  };
  struct Merged {
    Batch sum;
    size_t count = 0;
    // The number of its first batch. The others follow on.
    uint64_t first = 0;
    // Null until its pushes have been started.
    std::unique_ptr<RowWriter> writer;
  };

  MergeQueue(const Options& options, Health& health) : options_(options), health_(health) {}

  // Blocks while the queue is full.
  // After CANCELLED the batch is queued all the same, or else the worker has ended.
  absl::Status Put(Batch batch);

  // Blocks until there is a merge to send. Returns nothing once the queue is closed.
  std::optional<Merged> Take();
  // For a thread that is about to drain, and so spares a sender the work: returns the only unfinished batch, if no
  // sender has taken it and `accept` agrees.
  std::optional<Merged> TakeOnly(absl::FunctionRef<bool(const Batch&)> accept);
  // Leaves the rest of such a batch's sending to the next Take.
  void GiveBack(Merged merged);
  // Reports that the merge has been applied, or the worker has ended.
  void Done(const Merged& merged);

  // Returns when every batch put so far is done, except perhaps for the last `slack`. A partial merge that holds one of
  // those goes out at once.
  absl::Status Drain(uint64_t slack = 0);

  void Close();

  // The number of batches that no sender has taken yet.
  size_t depth();
  // The number of batches put so far, and how many of the first of them are done.
  uint64_t put();
  uint64_t done();

 private:
  uint64_t DoneLocked() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return unfinished_.empty() ? taken_ : *unfinished_.begin();
  }

  const Options options_;
  Health& health_;

  // Held by the sender that is merging, so that each merge is as full as it can be.
  Mutex merge_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  Mutex mutex_;
  CondVar merger_wake_;
  CondVar room_;
  CondVar done_;
  std::deque<Batch> waiting_ ABSL_GUARDED_BY(mutex_);
  std::optional<Merged> given_back_ ABSL_GUARDED_BY(mutex_);
  // Batches are numbered from 0.
  uint64_t put_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t taken_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t drain_before_ ABSL_GUARDED_BY(mutex_) = 0;
  // The first numbers of the merges being built or sent.
  std::set<uint64_t> unfinished_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace emberps
