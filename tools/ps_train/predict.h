// Predicting with what the servers hold.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "emberps/worker.h"
#include "tools/ps_train/description.h"
#include "tools/ps_train/parameter_store.h"
#include "tools/ps_train/report.h"

namespace emberps::train {

// Writes a line for each sample to the file `out`, in order: a probability, or a value under the squared loss.
// Returns their number.
absl::StatusOr<uint64_t> WritePredictions(const ParameterStore& store, const Description& model, const Dataset& samples,
                                          const std::string& out);

// Scores the files `test` with the model that the servers describe, and writes the predictions unless `out` is empty.
// All are of one checkpoint: if the servers switch, it starts again.
absl::StatusOr<Prediction> PredictFile(Worker& worker, std::span<const std::string> test, const std::string& out);

}  // namespace emberps::train
