#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/ps_train/data/dataset.h"
#include "tools/ps_train/data/encoder.h"
#include "tools/ps_train/model/loss.h"

namespace emberps::train {

// What a bounded, random part of the training data shows. It is the same on every worker.
struct DataSummary {
  // Exact for a small file, and estimated for a large one.
  uint64_t samples = 0;
  double features_per_sample = 0;
  bool labels_vary = false;
  Objective objective;
  Encoder encoder;
  // That part, in random order.
  std::vector<Sample> drawn;
};

// A dataset with no samples is an error.
absl::StatusOr<DataSummary> Summarize(const Dataset& dataset, Loss loss);

}  // namespace emberps::train
