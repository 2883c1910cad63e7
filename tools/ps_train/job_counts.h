#pragma once

#include "absl/status/statusor.h"
#include "emberps/worker.h"
#include "tools/ps_train/data/id_counts.h"
#include "tools/ps_train/task.h"

namespace emberps::train {

// How often each id of this worker's share occurs in all of the training data. Every worker calls it, and reads only
// its share. The counts are added up in the table ps_train.counts, on the servers of `rows`, which is dropped
// afterwards.
absl::StatusOr<IdCounts> CountOverWorkers(Worker& worker, const Table& rows, const Task& task);

}  // namespace emberps::train
