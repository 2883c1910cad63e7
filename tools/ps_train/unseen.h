#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "emberps/table.h"
#include "tools/ps_train/input/layout.h"

namespace emberps::train {

// A warning for each column of `test` most of whose values have no row in the trained table `rows`, and so add nothing
// to a prediction. It looks at a few thousand samples.
absl::StatusOr<std::vector<std::string>> WarnOfUnseenValues(const Input& test, const Schema& schema,
                                                            const SparseTable& rows);

}  // namespace emberps::train
