// The fields of a line in a file of rows.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/cells.h"

namespace emberps {

// Splits lines at one separator. kSpaces stands for any run of spaces and tabs, and then a lone quote may be a word.
class FieldSplitter {
 public:
  explicit FieldSplitter(char separator, bool keeps_quotes = false)
      : separator_(separator), keeps_quotes_(keeps_quotes), cells_(separator) {}

  // The fields without their quotes or the empty ones at the end, valid until the next call and as long as `line`.
  absl::StatusOr<std::span<const absl::string_view>> Split(absl::string_view line);

  // A finite number. Between semicolons, its decimal mark may be a comma.
  absl::StatusOr<float> ParseValue(absl::string_view field) const;

 private:
  char separator_;
  // Whether a word keeps its quotes. It applies only to kSpaces.
  bool keeps_quotes_;
  CellSplitter cells_;
  std::vector<absl::string_view> words_;
};

// The separator under which most of `lines` hold the most numbers.
char SeparatorOf(std::span<const std::string> lines);

// ParseId, or a float such as 501.0 or 5.01e+02 that has all the digits of a whole number.
absl::StatusOr<uint64_t> ParseWholeId(absl::string_view text);

}  // namespace emberps
