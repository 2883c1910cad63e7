#include "worker/communicator/merge_queue.h"

#include <algorithm>

namespace emberps {

absl::Status MergeQueue::Put(Batch batch) {
  MutexLock lock(mutex_);
  absl::Status waited = health_.Await(mutex_, room_, [&] {
    mutex_.AssumeHeld();
    return waiting_.size() < options_.capacity;
  });
  // An interrupted step overdraws the queue, within a bound, so that Ctrl-C loses no gradient.
  if (!waited.ok() && (!health_.status().ok() || waiting_.size() >= 2 * options_.capacity))
    return health_.Update(waited);
  waiting_.push_back(std::move(batch));
  ++put_;
  lock.Unlock();
  merger_wake_.NotifyOne();
  return waited;
}

std::optional<MergeQueue::Merged> MergeQueue::Take() {
  const MutexLock merging(merge_mutex_);
  MutexLock lock(mutex_);
  while (!closed_ && !given_back_ && (waiting_.empty() || unfinished_.size() == options_.senders)) {
    merger_wake_.Wait(mutex_);
  }
  if (closed_) return std::nullopt;
  if (given_back_) return std::exchange(given_back_, std::nullopt);
  Merged merged{.first = taken_};
  unfinished_.insert(merged.first);
  while (!waiting_.empty()) {
    Batch batch = std::move(waiting_.front());
    waiting_.pop_front();
    ++taken_;
    lock.Unlock();
    room_.NotifyOne();
    merged.sum.Merge(std::move(batch));
    if (++merged.count == options_.max_merged) return merged;
    lock.Lock();
    const Deadline idle = Clock::now() + options_.idle_time;
    while (!closed_ && waiting_.empty() && merged.first >= drain_before_) {
      if (!merger_wake_.WaitUntil(mutex_, idle)) break;
    }
  }
  return merged;
}

std::optional<MergeQueue::Merged> MergeQueue::TakeOnly(absl::FunctionRef<bool(const Batch&)> accept) {
  const MutexLock lock(mutex_);
  if (waiting_.size() != 1 || !unfinished_.empty() || !accept(waiting_.front())) return std::nullopt;
  Merged merged{.sum = std::move(waiting_.front()), .count = 1, .first = taken_++};
  waiting_.pop_front();
  unfinished_.insert(merged.first);
  room_.NotifyOne();
  return merged;
}

void MergeQueue::GiveBack(Merged merged) {
  const MutexLock lock(mutex_);
  given_back_ = std::move(merged);
  merger_wake_.NotifyOne();
}

void MergeQueue::Done(const Merged& merged) {
  {
    const MutexLock lock(mutex_);
    if (unfinished_.size() == options_.senders && !waiting_.empty()) merger_wake_.NotifyOne();
    unfinished_.erase(merged.first);
  }
  done_.NotifyAll();
}

absl::Status MergeQueue::Drain(uint64_t slack) {
  const MutexLock lock(mutex_);
  const uint64_t end = put_ - std::min(slack, put_);
  drain_before_ = std::max(drain_before_, end);
  // A partial merge may be waiting for more.
  if (!unfinished_.empty() && DoneLocked() < end) merger_wake_.NotifyOne();
  return health_.Await(mutex_, done_, [&] {
    mutex_.AssumeHeld();
    return DoneLocked() >= end;
  });
}

uint64_t MergeQueue::put() {
  const MutexLock lock(mutex_);
  return put_;
}

uint64_t MergeQueue::done() {
  const MutexLock lock(mutex_);
  return DoneLocked();
}

size_t MergeQueue::depth() {
  const MutexLock lock(mutex_);
  return waiting_.size();
}

void MergeQueue::Close() {
  const MutexLock lock(mutex_);
  closed_ = true;
  merger_wake_.NotifyAll();
}

}  // namespace emberps
