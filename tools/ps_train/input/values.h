// Numbers, labels and tokens as data files spell them.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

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

// Takes the first word off `text`. Empty when only spaces and tabs are left.
absl::string_view TakeToken(absl::string_view& text);

}  // namespace emberps::train
