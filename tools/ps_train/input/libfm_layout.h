#pragma once

#include "absl/status/statusor.h"
#include "tools/ps_train/input/layout.h"

namespace emberps::train {

// The layout of training files of `label index:value ...` (kLibFm) or `label field:index:value ...` (kLibFfm). A label
// may be `label:weight`.
absl::StatusOr<Layout> LibFmLayout(Format format, const std::vector<DataFile>& files, const InputOptions& options);

// Test files, the first of which starts with `head`. Unless training had weights, a line may start with a feature.
absl::StatusOr<Input> LibFmInput(const Schema& schema, const std::vector<DataFile>& files,
                                 const std::vector<Record>& head);

}  // namespace emberps::train
