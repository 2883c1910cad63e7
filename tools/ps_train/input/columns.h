// Giving the columns of a table, or the slots, their roles.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/ps_train/input/column_profile.h"
#include "tools/ps_train/input/layout.h"

namespace emberps::train {

// Takes a schema whose roles were told from the content. Chooses the label, applies the options, and sets the loss, the
// classes and the number of fields. Returns for each column whether an option named it.
absl::StatusOr<std::vector<bool>> CompleteRoles(const InputOptions& options, std::span<const ColumnProfile> profiles,
                                                Schema& schema);

// A feature that is named "label" or "target", and so is more likely the label than the one that was chosen.
std::optional<std::string> FindLikelierLabel(const Columns& columns);

// The names in each role and the classes, each part after a semicolon.
std::string Describe(const Schema& schema);

}  // namespace emberps::train
