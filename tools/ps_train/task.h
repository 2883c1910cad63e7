#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/ps_train/data/dataset.h"
#include "tools/ps_train/data/summary.h"
#include "tools/ps_train/input/layout.h"
#include "tools/ps_train/model/metrics.h"

namespace emberps::train {

// The data to learn from and to score on.
struct Task {
  std::unique_ptr<Dataset> train;
  std::unique_ptr<Dataset> test;
  size_t fields = 1;
  // Absent for generated data.
  std::optional<Schema> schema;
  // The files of --test, if it is given.
  std::optional<Input> test_input;
  DataSummary summary;
  // Known only for generated data.
  std::optional<Score> best;
  // What the user should know about the data, a line each.
  std::vector<std::string> notes;

  bool test_labeled() const { return !test_input || test_input->labeled; }
};

// Opens the files and checks their start. Without a test file, part of the training file is held out. Without either,
// the data is generated.
absl::StatusOr<Task> LoadTask(const InputOptions& options);

}  // namespace emberps::train
