#include "rpc/link.h"

#include <utility>

#include "common/limits.h"

namespace emberps {

Link::Link(std::vector<std::shared_ptr<Replica>> replicas, uint64_t client)
    : client_(client), replicas_(std::move(replicas)) {}

Link::Link(Shard shard, std::shared_ptr<Replica> member, uint64_t client)
    : client_(client), routed_shard_(shard), member_(std::move(member)) {}

Link::Target Link::target() const {
  if (routed_shard_) {
    const MutexLock lock(mutex_);
    return {0, member_};
  }
  const size_t index = replica_;
  // A fixed link keeps its replicas, so this pointer owns nothing, and threads share no count of references.
  return {index, {std::shared_ptr<void>(), replicas_[index].get()}};
}

void Link::PointAt(const std::string& address, Clock::time_point asked_at, const Connector& connector) {
  // The old channel is closed after the lock is released.
  std::shared_ptr<Replica> old;
  const MutexLock lock(mutex_);
  if (member_->address != address) {
    old = std::exchange(member_, std::make_shared<Replica>(address, connector));
    old->replaced = true;
  }
  member_->confirmed_at = asked_at;
}

void Link::FailOver(size_t failed) { replica_.compare_exchange_strong(failed, (failed + 1) % num_replicas()); }

uint64_t Link::OpenNumber() {
  const MutexLock lock(mutex_);
  open_numbers_.insert(next_number_);
  return next_number_++;
}

void Link::CloseNumber(uint64_t number) {
  const MutexLock lock(mutex_);
  open_numbers_.erase(number);
}

std::optional<v1::RequestId> Link::IdOf(uint64_t number) const {
  const MutexLock lock(mutex_);
  if (number - *open_numbers_.begin() >= kMaxRequestWindow) return std::nullopt;
  v1::RequestId id;
  id.set_client(client_);
  id.set_number(number);
  id.set_lowest_open(*open_numbers_.begin());
  return id;
}

Link::View Link::view() const {
  const MutexLock lock(mutex_);
  return view_;
}

void Link::Acknowledged(const View& sent_under, const v1::Position& position) {
  const MutexLock lock(mutex_);
  if (sent_under.losses_accepted != view_.losses_accepted) return;
  v1::Position& latest = repaired_ ? *repaired_ : view_.seen;
  if (position.sequence() > latest.sequence()) latest = position;
}

absl::Status Link::AcceptLoss(const View& sent_under, const std::function<absl::Status()>& repair) {
  const MutexLock repair_lock(repair_mutex_);
  MutexLock lock(mutex_);
  if (sent_under.losses_accepted != view_.losses_accepted) return absl::OkStatus();
  repaired_.emplace();
  lock.Unlock();
  absl::Status status = repair();
  lock.Lock();
  if (status.ok()) view_ = {*repaired_, view_.losses_accepted + 1};
  repaired_.reset();
  return status;
}

}  // namespace emberps
