#pragma once

#include <deque>
#include <functional>

#include "common/background_task.h"
#include "common/mutex.h"

namespace emberps::server {

// The threads that serve requests, as leader and followers. Thread-safe.
//
// Waking a thread costs more than a small request does. So the thread that polled a task runs it, and no other polls
// meanwhile, unless a second task is waiting, the task calls HandOver, or it runs for a whole kPatrolPeriod.
class Dispatcher {
 public:
  class Task {
   public:
    // It may block.
    virtual void Run() = 0;

   protected:
    ~Task() = default;
  };
  // Returns the next task. With `wait`, null means that there will be no more. Several threads may call it at once.
  using Poll = std::function<Task*(bool wait)>;

  static constexpr Milliseconds kPatrolPeriod{2};
  // Threads that find nothing to do end, beyond this many.
  static constexpr size_t kMaxIdleThreads = 64;

  Dispatcher(size_t max_threads, Poll poll);
  // Waits until `poll` has no more tasks, and all have run.
  ~Dispatcher();

  // For a task that will take long: has another thread poll meanwhile. False if there can be no further thread.
  [[nodiscard]] bool HandOver();

 private:
  void Work();
  // Returns null when the thread is to end.
  Task* NextTask(MutexLock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AwaitWake() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Releases the lock for a moment.
  bool WakeThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Whether a thread polls, or is on its way to.
  bool polled() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return polling_ > 0 || woken_ > ready_.size(); }
  BackgroundTask::Pause Patrol();

  const size_t max_threads_;
  const size_t max_polling_;
  const Poll poll_;

  Mutex mutex_;
  CondVar wake_;
  CondVar ended_;
  // Tasks that one thread has polled for another. Each thread that runs a task adds at most one.
  std::deque<Task*> ready_ ABSL_GUARDED_BY(mutex_);
  size_t threads_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t polling_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t running_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t idle_ ABSL_GUARDED_BY(mutex_) = 0;
  // The idle threads that have been told to wake.
  size_t woken_ ABSL_GUARDED_BY(mutex_) = 0;
  bool exhausted_ ABSL_GUARDED_BY(mutex_) = false;
  // Whether a task has started since the last patrol, and whether another patrol is due.
  bool started_ ABSL_GUARDED_BY(mutex_) = false;
  bool patrolling_ ABSL_GUARDED_BY(mutex_) = false;
  BackgroundTask patrol_{std::nullopt, [this] { return Patrol(); }};
};

}  // namespace emberps::server
