#pragma once

#include "absl/status/statusor.h"
#include "tools/ps_train/input/layout.h"

namespace emberps::train {

// The layout of delimited files. The test file may have its own delimiter and title, and where both files have a
// header, its own order of columns.
absl::StatusOr<Layout> TableLayout(const InputOptions& options);

// The layout of a further file. `origin` names the training file in errors.
absl::StatusOr<FileLayout> TableLayoutUnder(const Schema& schema, const std::string& path, const std::string& origin,
                                            bool needs_label);

}  // namespace emberps::train
