// Finding the columns or slots that a flag names.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace emberps::train {

// A name of RecBole's, such as "rating:float", in its two parts. Any other name has no type.
struct TypedName {
  explicit TypedName(absl::string_view text);

  absl::string_view name;
  absl::string_view type;
};

// The first few names, quoted, for a message.
std::string ListNames(std::span<const std::string> names);

// The positions in `names` of `items`, each a name, a number or a range such as "1-13". A number is a position if
// `by_position`, and otherwise a name. Errors start with `flag`.
absl::StatusOr<std::vector<size_t>> FindColumns(absl::string_view flag, std::span<const std::string> items,
                                                std::span<const std::string> names, bool by_position);

}  // namespace emberps::train
