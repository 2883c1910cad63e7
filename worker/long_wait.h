#pragma once

#include <string>

#include "absl/status/status.h"
#include "common/deadline.h"
#include "worker/notice.h"

namespace emberps {

// A wait for others who are alive but slow. It tells the user now and then, and has a limit.
class LongWait {
 public:
  LongWait(std::string what, Milliseconds timeout) : what_(std::move(what)), timeout_(timeout) {}

  // Call it after each short wait that ended without `whom`. It fails once the timeout has passed.
  absl::Status StillWaitingFor(const std::string& whom) {
    const Clock::time_point now = Clock::now();
    if (now >= start_ + timeout_) {
      return absl::DeadlineExceededError(absl::StrCat(what_, " gave up waiting for ", whom, " after ", timeout_.count(),
                                                      " ms (FLAGS_communicator_straggler_timeout)"));
    }
    if (now >= next_notice_) {
      Notice(what_, " is waiting for ", whom);
      next_notice_ = now + std::chrono::seconds(30);
    }
    return absl::OkStatus();
  }

 private:
  const std::string what_;
  const Milliseconds timeout_;
  const Clock::time_point start_ = Clock::now();
  Deadline next_notice_ = start_ + std::chrono::seconds(3);
};

}  // namespace emberps
