// The table's definition that an exported file records.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "emberps/table_spec.h"

namespace emberps {

// The version of both formats.
inline constexpr absl::string_view kFileVersion = "1";

absl::Status CheckFileVersion(absl::string_view version);

// A TableSpec as one line of JSON.
absl::StatusOr<std::string> DefinitionToJson(const SparseSpec& spec);
absl::StatusOr<SparseSpec> DefinitionFromJson(absl::string_view json);

bool KeepsCounts(const SparseSpec& spec);

// The definition that rows of `dim` weights go under: that of their table, or else the recorded one, or the default.
absl::StatusOr<SparseSpec> ChooseDefinition(const std::optional<SparseSpec>& table,
                                            const std::optional<SparseSpec>& recorded, size_t dim);

}  // namespace emberps
