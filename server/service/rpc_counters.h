#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <string>

#include "absl/status/status.h"
#include "common/deadline.h"

namespace emberps::server {

// The calls of one RPC since the start. prometheus-cpp's own histogram would take a lock for each. Thread-safe.
struct RpcCounters {
  static constexpr std::array kBucketSeconds = {25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 5e-3,
                                                10e-3, 25e-3, 50e-3,  0.1,    0.25,   0.5,  1.0,    2.5};
  static constexpr size_t kCodes = static_cast<size_t>(absl::StatusCode::kUnauthenticated) + 1;

  explicit RpcCounters(std::string name) : method(std::move(name)) {}

  void Add(absl::StatusCode code, Clock::duration took, size_t received, size_t sent) {
    const auto bucket = std::ranges::lower_bound(kBucketSeconds, std::chrono::duration<double>(took).count());
    ++by_bucket[bucket - kBucketSeconds.begin()];
    ++by_code[static_cast<size_t>(code)];
    nanoseconds += std::chrono::nanoseconds(took).count();
    received_bytes += received;
    sent_bytes += sent;
  }

  const std::string method;
  // The last is for the calls that took longer than every bound.
  std::array<std::atomic<uint64_t>, kBucketSeconds.size() + 1> by_bucket{};
  std::array<std::atomic<uint64_t>, kCodes> by_code{};
  std::atomic<uint64_t> nanoseconds = 0;
  std::atomic<uint64_t> received_bytes = 0;
  std::atomic<uint64_t> sent_bytes = 0;
};

}  // namespace emberps::server
