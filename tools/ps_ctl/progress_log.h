#pragma once

#include <cstdint>
#include <iostream>
#include <string>

#include "absl/time/clock.h"
#include "worker/checkpoint/checkpoint_calls.h"

namespace emberps {

// Writes how far a long command is to standard error, at most once a second.
class ProgressLog {
 public:
  void Update(absl::string_view verb, const std::string& name, uint64_t done, uint64_t total) {
    if (absl::Now() - last_ < absl::Seconds(1)) return;
    std::cerr << ProgressLine(verb, name, done, total) << "\n";
    last_ = absl::Now();
  }

 private:
  absl::Time last_ = absl::Now();
};

}  // namespace emberps
