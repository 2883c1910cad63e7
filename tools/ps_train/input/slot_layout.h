#pragma once

#include "absl/status/statusor.h"
#include "tools/ps_train/input/layout.h"

namespace emberps::train {

// The layout of training files of `slot:value ...` (kPaddleSlots) or `id:slot ...` (kPaddleSigns). The slots are
// columns in their order of appearance.
absl::StatusOr<Layout> SlotLayout(Format format, const std::vector<DataFile>& files, const InputOptions& options);

// Test files, the first of which starts with `head`. They may lack the label's slot.
absl::StatusOr<Input> SlotInput(const Schema& schema, const std::vector<DataFile>& files,
                                const std::vector<Record>& head);

}  // namespace emberps::train
