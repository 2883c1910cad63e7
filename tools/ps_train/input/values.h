// Numbers, labels and tokens as data files spell them.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tools/ps_train/model/loss.h"

namespace emberps::train {

// A finite number that fills `text`. With `decimal_comma`, "0,5" is one too.
std::optional<float> ParseNumber(absl::string_view text, bool decimal_comma = false);

std::optional<uint64_t> ParseUnsigned(absl::string_view text);

// These two are generous about the spelling, and take "1 234,5", "(7)" and "$2.50" too. Such a column then fails to
// parse as numbers, where as categories it would go unnoticed.
bool LooksLikeAmount(absl::string_view text);
bool LooksLikeFraction(absl::string_view text);

// Whether the point could stand between thousands, as in "12.500".
bool MayGroupThousands(absl::string_view text);

// Empty, or a word such as NA or null.
bool IsMissing(absl::string_view text);

// A number, or true, false, yes or no in any case.
std::optional<float> ParseLabelValue(absl::string_view text, bool decimal_comma = false);

// Reads one file's labels. Under the logistic loss they are 0 and 1, or -1 and +1, and come out as 0 and 1.
class LabelParser {
 public:
  explicit LabelParser(Loss loss, bool decimal_comma = false) : loss_(loss), decimal_comma_(decimal_comma) {}

  absl::StatusOr<float> Parse(absl::string_view text);

 private:
  Loss loss_;
  bool decimal_comma_;
  // A file with both 0 and -1 has three classes.
  std::optional<float> negative_;
};

// Takes the first word off `text`. Empty when only spaces and tabs are left.
absl::string_view TakeToken(absl::string_view& text);

}  // namespace emberps::train
