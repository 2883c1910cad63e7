#include "tools/ps_train/input/column_profile.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "tools/ps_train/input/values.h"

namespace emberps::train {

void ColumnProfile::Add(absl::string_view cell, bool decimal_comma) {
  const bool missing = IsMissing(cell);
  // These two may also be the second of two classes.
  const bool may_be_class = !missing || cell == "-" || absl::EqualsIgnoreCase(cell, "none");
  if (may_be_class && values.size() <= kFewValues && std::ranges::find(values, cell) == values.end())
    values.emplace_back(cell);
  if (missing) return;
  const auto count = [](size_t& counter, bool passes) { counter += passes ? 1 : 0; };
  ++filled;
  count(hashes, cell.size() == 8 && std::ranges::all_of(cell, absl::ascii_isxdigit));
  if (absl::ascii_isalpha(cell[0])) return;

  const std::optional<float> value = ParseNumber(cell, decimal_comma);
  if (!value && !LooksLikeAmount(cell)) return;
  const bool point = absl::StrContains(cell, '.');
  ++amounts;
  count(fractions, !ParseUnsigned(cell) && LooksLikeFraction(cell));
  count(measurements, point || absl::StrContains(cell, '-'));
  count(below_one, value && *value < 1);
  count(ratings, value >= 0.5F && value <= 5.0F);
  count(timestamps, value >= 1e8F && value <= 1e10F);
  count(counts, !point && value.value_or(0) != 0);
  count(points, point);
  if (point && MayGroupThousands(cell) && thousands++ == 0) thousands_example = std::string(cell);
}

}  // namespace emberps::train
