#pragma once

#include "absl/status/statusor.h"
#include "tools/ps_train/input/layout.h"

namespace emberps::train {

// The layout of delimited training files, whose shape the file `first` shows.
absl::StatusOr<Layout> TableLayout(const std::vector<DataFile>& files, const std::string& first,
                                   const InputOptions& options);

// Test files may have their own delimiter and title, and where both have a header, their own order of columns.
absl::StatusOr<Input> TableInput(const Schema& schema, const std::vector<DataFile>& files, const std::string& first,
                                 bool needs_labels);

}  // namespace emberps::train
