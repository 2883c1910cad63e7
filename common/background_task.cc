#include "common/background_task.h"

#include <utility>

namespace emberps {

BackgroundTask::BackgroundTask(Pause first_pause, std::function<Pause()> run)
    : run_(std::move(run)), thread_(&BackgroundTask::Loop, this, first_pause) {}

void BackgroundTask::Request() {
  const MutexLock lock(mutex_);
  if (!std::exchange(requested_, true)) wake_.NotifyOne();
}

void BackgroundTask::Stop() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  wake_.NotifyOne();
  if (thread_.joinable()) thread_.join();
}

void BackgroundTask::Loop(Pause pause) {
  while (true) {
    {
      const MutexLock lock(mutex_);
      const Deadline due = Clock::now() + pause.value_or(Milliseconds(0));
      while (!requested_ && !stopping_) {
        if (!pause) {
          wake_.Wait(mutex_);
        } else if (!wake_.WaitUntil(mutex_, due)) {
          break;
        }
      }
      if (stopping_) return;
      requested_ = false;
    }
    pause = run_();
  }
}

}  // namespace emberps
