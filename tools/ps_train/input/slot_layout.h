#pragma once

#include "absl/status/statusor.h"
#include "tools/ps_train/input/layout.h"

namespace emberps::train {

// The layout of a training file of `slot:value ...` (kPaddleSlots) or `id:slot ...` (kPaddleSigns). The first slot
// of the first line holds the label, unless the options name another.
absl::StatusOr<Layout> SlotLayout(Format format, const InputOptions& options);

Parser SlotParserOf(const Schema& schema);

}  // namespace emberps::train
