#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "common/deadline.h"
#include "common/status.h"

namespace emberps {

// Whether a worker can go on: it keeps the first error that ends it, and ends every wait. Thread-safe.
class Health {
 public:
  // How often a wait looks up from its own condition.
  static constexpr Milliseconds kCheckPeriod{100};

  explicit Health(std::function<bool()> interrupted = nullptr) : interrupted_(std::move(interrupted)) {}

  absl::Status status() const {
    if (!failed_) return absl::OkStatus();
    const std::lock_guard lock(mutex_);
    return error_;
  }

  // Ends the worker, unless `outcome` is OK. Returns status().
  absl::Status Note(const absl::Status& outcome) {
    if (!outcome.ok()) {
      const std::lock_guard lock(mutex_);
      error_.Update(outcome);
      failed_ = true;
    }
    return status();
  }

  // status(), or CANCELLED if the user wants this thread's wait to end. Hold no lock that a user's call could want.
  absl::Status Check() const {
    return status().ok() && interrupted_ && interrupted_() ? absl::CancelledError("interrupted") : status();
  }

  // Waits until `done` holds or the worker ends. DEADLINE_EXCEEDED needs a better message from the caller; without a
  // deadline, what is awaited must have one of its own.
  template <class Done>
  absl::Status Await(std::unique_lock<std::mutex>& lock, std::condition_variable& changed, Done done,
                     Deadline deadline = Deadline::max()) const {
    while (!changed.wait_for(lock, kCheckPeriod, [&] { return failed_ || done(); })) {
      lock.unlock();
      const absl::Status checked = Check();
      lock.lock();
      EMBER_RETURN_IF_ERROR(checked);
      if (Clock::now() >= deadline) return absl::DeadlineExceededError("timed out");
    }
    return status();
  }

  // Takes a lock that another thread may hold through a long call, unless Check() fails first.
  absl::StatusOr<std::unique_lock<std::timed_mutex>> Lock(std::timed_mutex& mutex) const {
    // ThreadSanitizer does not see a wait by the steady clock.
    while (!mutex.try_lock_until(std::chrono::system_clock::now() + kCheckPeriod)) EMBER_RETURN_IF_ERROR(Check());
    return std::unique_lock(mutex, std::adopt_lock);
  }

 private:
  const std::function<bool()> interrupted_;
  std::atomic<bool> failed_ = false;
  mutable std::mutex mutex_;
  absl::Status error_;
};

}  // namespace emberps
