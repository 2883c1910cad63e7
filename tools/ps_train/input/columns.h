// Giving the columns of a table, or the slots, their roles.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tools/ps_train/input/layout.h"

namespace emberps::train {

// Overrides the roles told from the content with --label, --ignore and --numeric, and checks that one label and some
// feature are left. `by_position` is as for FindColumns.
absl::Status ApplyColumnFlags(const InputOptions& options, bool by_position, Columns& columns);

// The names in each role, on one line.
std::string Describe(const Columns& columns);

}  // namespace emberps::train
