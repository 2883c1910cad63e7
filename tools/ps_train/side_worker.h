#pragma once

#include "absl/status/statusor.h"
#include "emberps/worker.h"

namespace emberps::train {

// A further connection to the servers of `table`, as an async job of its own that sums its pushes exactly. It is for
// tables that the training job's mode must not average, or refresh at every step.
absl::StatusOr<Worker> ConnectBeside(const Table& table);

}  // namespace emberps::train
