#pragma once

#include "absl/status/statusor.h"
#include "tools/ps_train/input/columns.h"
#include "tools/ps_train/input/layout.h"
#include "tools/ps_train/input/table_shape.h"

namespace emberps::train {

struct TableRoles {
  Format format = Format::kCsv;
  Columns columns;
  Loss loss = Loss::kLogistic;
};

// Gives each column its role: by the options, then by a well-known layout, then by its cells. Columns with fractions
// are numeric, and the others categories.
absl::StatusOr<TableRoles> ChooseRoles(const TableShape& shape, const InputOptions& options);

}  // namespace emberps::train
