#pragma once

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"

namespace emberps {

// Between a long operation and whoever watches it. Thread-safe.
struct Progress {
  // What the operation calls now and then, and stops on.
  absl::Status Reached(uint64_t rows) {
    done = rows;
    return cancelled ? absl::AbortedError("the operation was cancelled") : absl::OkStatus();
  }

  // In rows. The total may be an estimate.
  std::atomic<uint64_t> done = 0;
  std::atomic<uint64_t> total = 0;
  std::atomic<bool> cancelled = false;
};

}  // namespace emberps
