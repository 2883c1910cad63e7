#include "worker/communicator/merge_queue.h"

namespace emberps {

absl::Status MergeQueue::Put(Batch batch) {
  std::unique_lock lock(mutex_);
  absl::Status waited = health_.Await(lock, room_, [&] { return waiting_.size() < options_.capacity; });
  // An interrupted step overdraws the queue, within a bound, so that Ctrl-C loses no gradient.
  if (!waited.ok() && (!health_.status().ok() || waiting_.size() >= 2 * options_.capacity)) return health_.Note(waited);
  waiting_.push_back(std::move(batch));
  ++put_;
  lock.unlock();
  merger_wake_.notify_one();
  return waited;
}

std::optional<MergeQueue::Merged> MergeQueue::Take() {
  const std::lock_guard merging(merge_mutex_);
  std::unique_lock lock(mutex_);
  merger_wake_.wait(lock, [&] { return closed_ || !waiting_.empty(); });
  if (closed_) return std::nullopt;
  Merged merged{.first = taken_};
  unfinished_.insert(merged.first);
  while (!waiting_.empty()) {
    Batch batch = std::move(waiting_.front());
    waiting_.pop_front();
    ++taken_;
    lock.unlock();
    room_.notify_one();
    merged.sum.Merge(std::move(batch));
    if (++merged.count == options_.most_merged) break;
    lock.lock();
    merger_wake_.wait_for(lock, options_.idle_time,
                          [&] { return closed_ || !waiting_.empty() || merged.first < drain_before_; });
  }
  return merged;
}

void MergeQueue::Done(const Merged& merged) {
  {
    const std::lock_guard lock(mutex_);
    unfinished_.erase(merged.first);
  }
  done_.notify_all();
}

absl::Status MergeQueue::Drain() {
  std::unique_lock lock(mutex_);
  const uint64_t end = drain_before_ = put_;
  merger_wake_.notify_one();
  return health_.Await(lock, done_, [&] { return (unfinished_.empty() ? taken_ : *unfinished_.begin()) >= end; });
}

size_t MergeQueue::depth() {
  const std::lock_guard lock(mutex_);
  return waiting_.size();
}

void MergeQueue::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  merger_wake_.notify_all();
}

}  // namespace emberps
