#pragma once

#include "absl/status/statusor.h"
#include "emberps/worker.h"
#include "tools/ps_train/progress.h"
#include "tools/ps_train/report.h"
#include "tools/ps_train/settings.h"
#include "tools/ps_train/task.h"

namespace emberps::train {

// Trains a model and scores it after each epoch. Every worker of the job calls this with the same task and
// options, and gets the same score. Rank 0 writes the predictions.
absl::StatusOr<Report> RunJob(Worker& worker, Task task, const TrainOptions& options, Progress& progress);

}  // namespace emberps::train
