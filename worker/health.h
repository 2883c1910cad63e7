#pragma once

#include <atomic>
#include <functional>

#include "common/deadline.h"
#include "common/mutex.h"
#include "common/status.h"
#include "worker/clamped_values.h"

namespace emberps {

// Whether a worker can go on: it keeps the first error that ends it, and ends every wait. Thread-safe.
class Health {
 public:
  // How often a wait calls Check.
  static constexpr Milliseconds kCheckPeriod{100};

  explicit Health(std::function<bool()> interrupted = nullptr) : interrupted_(std::move(interrupted)) {}

  absl::Status status() const {
    if (!failed_) return absl::OkStatus();
    const MutexLock lock(mutex_);
    return error_;
  }

  // Ends the worker, unless `outcome` is OK. Returns status().
  absl::Status Update(const absl::Status& outcome) {
    if (!outcome.ok()) {
      const MutexLock lock(mutex_);
      error_.Update(outcome);
      failed_ = true;
    }
    return status();
  }

  // Returns status(), or CANCELLED if the user wants this thread's wait to end. Hold no lock that a user's call could
  // want.
  absl::Status Check() const {
    return status().ok() && interrupted_ && interrupted_() ? absl::CancelledError("interrupted") : status();
  }

  // Waits until `done`, which runs under `mutex`, is true or the worker ends. DEADLINE_EXCEEDED needs a better message
  // from the caller. Without a deadline, what is awaited must have one of its own.
  template <class Done>
  absl::Status Await(Mutex& mutex, CondVar& changed, Done done, Deadline deadline = Deadline::max()) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const auto over = [&] { return failed_ || done(); };
    for (Deadline next_check = Clock::now() + kCheckPeriod; !over();) {
      if (changed.WaitUntil(mutex, next_check) || over()) continue;
      mutex.Unlock();
      const absl::Status checked = Check();
      mutex.Lock();
      EMBER_RETURN_IF_ERROR(checked);
      if (Clock::now() >= deadline) return absl::DeadlineExceededError("timed out");
      next_check = Clock::now() + kCheckPeriod;
    }
    return status();
  }

  // Clamping is counted, and does not end the worker.
  ClampedValues& clamped_values() { return clamped_values_; }

 private:
  const std::function<bool()> interrupted_;
  std::atomic<bool> failed_ = false;
  ClampedValues clamped_values_;
  mutable Mutex mutex_;
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace emberps
