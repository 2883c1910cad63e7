#include "worker/communicator/lockstep.h"

#include "worker/long_wait.h"

namespace emberps {

void LockstepCommunicator::AddTrainer(uint64_t number) {
  const std::lock_guard lock(mutex_);
  trainers_[number];
}

void LockstepCommunicator::RemoveTrainer(uint64_t number) {
  const std::lock_guard lock(mutex_);
  trainers_.erase(number);
  changed_.notify_all();
}

absl::Status LockstepCommunicator::Step(uint64_t trainer, Batch batch) {
  Health& health = cluster_.health();
  std::unique_lock lock(mutex_);
  trainers_[trainer] = std::move(batch);
  ++arrived_;
  const uint64_t step = steps_begun_ + 1;
  const auto can_lead = [&] {
    return steps_begun_ < step && steps_done_ == steps_begun_ && arrived_ == trainers_.size();
  };
  LongWait wait("a step", Milliseconds(settings_.straggler_timeout));
  while (steps_done_ < step) {
    absl::Status status = health.Await(
        lock, changed_, [&] { return steps_done_ >= step || can_lead(); }, Clock::now() + Health::kCheckPeriod);
    if (status.ok() && can_lead()) status = Lead(lock);
    if (absl::IsDeadlineExceeded(status) && health.status().ok()) {
      // Once the step has begun, its leader's own deadlines hold.
      status = steps_begun_ >= step
                   ? absl::OkStatus()
                   : wait.StillWaitingFor("handles of this process that have neither stepped nor left");
    }
    if (!status.ok()) return health.Note(status);
  }
  return absl::OkStatus();
}

absl::Status LockstepCommunicator::Lead(std::unique_lock<std::mutex>& lock) {
  std::vector<Batch> batches;
  for (auto& [number, batch] : trainers_) batches.push_back(std::exchange(batch, {}));
  arrived_ = 0;
  ++steps_begun_;
  ++sends_;
  lock.unlock();

  Batch mean;
  for (Batch& batch : batches) mean.Merge(std::move(batch));
  mean.Divide(batches.size());
  absl::Status status = Send(mean);
  if (status.ok()) status = Refresh();
  status = cluster_.health().Note(status);

  lock.lock();
  if (status.ok()) ++steps_done_;
  changed_.notify_all();
  return status;
}

}  // namespace emberps
