#pragma once

#include "absl/status/statusor.h"
#include "tools/ps_train/input/layout.h"

namespace emberps::train {

// The layout of a training file of `label index:value ...` (kLibFm) or `label field:index:value ...` (kLibFfm).
absl::StatusOr<Layout> LibFmLayout(Format format, const InputOptions& options);

Parser LibFmParserOf(const Schema& schema);

}  // namespace emberps::train
