#include "common/background_task.h"

#include <utility>

namespace emberps {

BackgroundTask::BackgroundTask(Pause first_pause, std::function<Pause()> run)
    : run_(std::move(run)), thread_(&BackgroundTask::Loop, this, first_pause) {}

void BackgroundTask::Request() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(requested_, true)) wake_.notify_one();
}

void BackgroundTask::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void BackgroundTask::Loop(Pause pause) {
  const auto woken = [this] { return requested_ || stopping_; };
  while (true) {
    {
      std::unique_lock lock(mutex_);
      if (pause) {
        wake_.wait_for(lock, *pause, woken);
      } else {
        wake_.wait(lock, woken);
      }
      if (stopping_) return;
      requested_ = false;
    }
    pause = run_();
  }
}

}  // namespace emberps
