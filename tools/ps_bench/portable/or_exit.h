// Error handling for programs that cannot include common/status.h. `ps_ctl launch` ends the job if a worker exits.
#pragma once

#include <cstdlib>
#include <iostream>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace emberps {

inline void OrExit(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status.ToString() + "\n";
  // The library's threads are still running, so static objects must not be destroyed.
  std::_Exit(EXIT_FAILURE);
}

template <class T>
T OrExit(absl::StatusOr<T> result) {
  OrExit(result.status());
  return *std::move(result);
}

}  // namespace emberps
