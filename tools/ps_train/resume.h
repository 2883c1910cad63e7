#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "emberps/worker.h"
#include "tools/ps_train/settings.h"

// The checkpoint of --save, which every epoch replaces. Every worker calls these together, once the tables are open.
namespace emberps::train {

// Restores the checkpoint if there is one, and returns the epochs that it has behind it. One of another model is an
// error.
absl::StatusOr<int> Resume(Worker& worker, const std::string& name, const Settings& settings);

absl::Status SaveEpoch(Worker& worker, const std::string& name, const Settings& settings, int epoch);

}  // namespace emberps::train
