#include "server/service/dispatcher.h"

#include <glog/logging.h>

#include <algorithm>
#include <system_error>
#include <thread>

namespace emberps::server {

Dispatcher::Dispatcher(size_t max_threads, Poll poll)
    : max_threads_(max_threads),
      max_polling_(std::max(std::thread::hardware_concurrency() / 2, 1U)),
      poll_(std::move(poll)) {
  const MutexLock lock(mutex_);
  CHECK(WakeThread()) << "cannot start a thread";
}

Dispatcher::~Dispatcher() {
  const MutexLock lock(mutex_);
  while (threads_ > 0) ended_.Wait(mutex_);
}

bool Dispatcher::HandOver() {
  const MutexLock lock(mutex_);
  return polled() || WakeThread();
}

void Dispatcher::Work() {
  MutexLock lock(mutex_);
  AwaitWake();
  while (Task* task = NextTask(lock)) {
    ++running_;
    started_ = true;
    if (!std::exchange(patrolling_, true)) patrol_.Request();
    const bool alone = !polled() && ready_.empty();
    lock.Unlock();
    if (Task* second = alone ? poll_(/*wait=*/false) : nullptr) {
      lock.Lock();
      ready_.push_back(second);
      // Without a further thread, the first that is free takes it.
      WakeThread();
      lock.Unlock();
    }
    task->Run();
    lock.Lock();
    --running_;
  }
  if (--threads_ == 0) ended_.NotifyAll();
}

Dispatcher::Task* Dispatcher::NextTask(MutexLock& lock) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  while (ready_.empty()) {
    if (exhausted_) return nullptr;
    // Polling includes reading and decrypting, so a busy server has several threads at it.
    if (polling_ < std::clamp<size_t>(running_, 1, max_polling_)) {
      ++polling_;
      lock.Unlock();
      Task* task = poll_(/*wait=*/true);
      lock.Lock();
      --polling_;
      if (task != nullptr) return task;
      exhausted_ = true;
      wake_.NotifyAll();
    } else if (idle_ < kMaxIdleThreads) {
      ++idle_;
      AwaitWake();
    } else {
      return nullptr;
    }
  }
  Task* task = ready_.front();
  ready_.pop_front();
  return task;
}

void Dispatcher::AwaitWake() {
  while (woken_ == 0 && !exhausted_) wake_.Wait(mutex_);
  if (woken_ > 0) --woken_;
  --idle_;
}

bool Dispatcher::WakeThread() {
  if (exhausted_) return false;
  if (idle_ == woken_) {
    if (threads_ == max_threads_) return false;
    try {
      std::thread([this] { Work(); }).detach();
    } catch (const std::system_error& error) {
      LOG_EVERY_N(WARNING, 1000) << "cannot start a thread: " << error.what();
      return false;
    }
    ++threads_;
    ++idle_;
  }
  ++woken_;
  // Otherwise the thread would wake only to wait for the lock.
  mutex_.Unlock();
  wake_.NotifyOne();
  mutex_.Lock();
  return true;
}

BackgroundTask::Pause Dispatcher::Patrol() {
  const MutexLock lock(mutex_);
  const bool stuck = !started_ && !polled() && !WakeThread() && !exhausted_;
  // A server that has no requests has no timer running either.
  patrolling_ = std::exchange(started_, false) || stuck;
  return patrolling_ ? BackgroundTask::Pause(kPatrolPeriod) : std::nullopt;
}

}  // namespace emberps::server
