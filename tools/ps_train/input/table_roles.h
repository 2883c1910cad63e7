#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "tools/ps_train/input/column_profile.h"
#include "tools/ps_train/input/layout.h"
#include "tools/ps_train/input/table_shape.h"

namespace emberps::train {

struct TableRoles {
  Schema schema;
  // The categories that one fraction among their cells would have made numeric.
  std::vector<bool> provisional;
};

// Gives each column its role: by the options, then by a well-known layout, then by the type in its name, then by its
// cells. Columns with fractions are numeric, and the others categories.
absl::StatusOr<TableRoles> ChooseRoles(const TableShape& shape, std::span<const ColumnProfile> profiles,
                                       const InputOptions& options);

}  // namespace emberps::train
