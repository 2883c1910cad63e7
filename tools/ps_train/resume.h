#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "emberps/worker.h"
#include "tools/ps_train/settings.h"
#include "tools/ps_train/task.h"

// The checkpoint of --save, which every epoch replaces. Every worker calls these together, once the tables are open.
namespace emberps::train {

// Restores the checkpoint if there is one, and returns the epochs that it has behind it. The stored weights go with the
// stored encoder and objective, which replace the task's. A checkpoint of another model is an error.
absl::StatusOr<int> Resume(Worker& worker, const Table& rows, const std::string& name, const Settings& settings,
                           Task& task);

absl::Status SaveEpoch(Worker& worker, const std::string& name, const Settings& settings, const Task& task, int epoch);

}  // namespace emberps::train
