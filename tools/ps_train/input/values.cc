#include "tools/ps_train/input/values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace emberps::train {
namespace {

template <class Number>
std::optional<Number> ParseWhole(absl::string_view text) {
  Number value = 0;
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

bool IsOneOf(absl::string_view text, std::initializer_list<absl::string_view> words) {
  return std::ranges::any_of(words, [&](absl::string_view word) { return absl::EqualsIgnoreCase(text, word); });
}

}  // namespace

std::optional<float> ParseNumber(absl::string_view text, bool decimal_comma) {
  if (const std::optional<int64_t> whole = ParseWhole<int64_t>(text)) return static_cast<float>(*whole);
  if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
  std::array<char, 64> with_point = {};
  if (decimal_comma && text.size() <= with_point.size()) {
    std::ranges::replace_copy(text, with_point.begin(), ',', '.');
    text = {with_point.data(), text.size()};
  }
  // As a double, so that a value too small for a float is 0 and not an error.
  const std::optional<double> value = ParseWhole<double>(text);
  if (!value || std::isnan(*value) || std::abs(*value) > std::numeric_limits<float>::max()) return std::nullopt;
  return static_cast<float>(*value);
}

std::optional<uint64_t> ParseUnsigned(absl::string_view text) { return ParseWhole<uint64_t>(text); }

bool LooksLikeAmount(absl::string_view text) {
  if (ParseNumber(text, /*decimal_comma=*/true)) return true;
  if (std::ranges::any_of(text, absl::ascii_isalpha)) return false;
  const std::string plain =
      absl::StrReplaceAll(text, {{"€", ""}, {"£", ""}, {"−", ""}, {"\u00A0", ""}, {"\u202F", ""}, {"\u2009", ""}});
  return std::ranges::any_of(plain, absl::ascii_isdigit) &&
         plain.find_first_not_of("0123456789.,' ()+-$%") == std::string::npos;
}

bool LooksLikeFraction(absl::string_view text) {
  if (const std::optional<float> value = ParseNumber(text)) return *value != std::trunc(*value);
  // Dates and addresses repeat their mark.
  const size_t mark = text.find_last_of(".,");
  return mark != absl::string_view::npos && text.find(text[mark]) == mark && LooksLikeAmount(text) &&
         text.find_first_of("123456789", mark) != absl::string_view::npos;
}

bool MayGroupThousands(absl::string_view text) {
  absl::ConsumePrefix(&text, "-");
  const size_t point = text.find('.');
  return point >= 1 && point <= 3 && text[0] != '0' && text.size() == point + 4 &&
         ParseUnsigned(text.substr(point + 1));
}

bool IsMissing(absl::string_view text) {
  return text.empty() || (text.size() <= 4 && !absl::ascii_isdigit(text[0]) &&
                          IsOneOf(text, {"na", "n/a", "#n/a", "nan", "null", "none", "\\n", "?", "-"}));
}

std::optional<float> ParseLabelValue(absl::string_view text, bool decimal_comma) {
  if (const std::optional<float> number = ParseNumber(text, decimal_comma)) return number;
  if (IsOneOf(text, {"true", "yes"})) return 1;
  if (IsOneOf(text, {"false", "no"})) return 0;
  return std::nullopt;
}

absl::string_view TakeToken(absl::string_view& text) {
  const auto is_gap = [](char c) { return c == ' ' || c == '\t'; };
  const char* start = std::find_if_not(text.begin(), text.end(), is_gap);
  const char* end = std::find_if(start, text.end(), is_gap);
  text.remove_prefix(end - text.begin());
  return {start, static_cast<size_t>(end - start)};
}

}  // namespace emberps::train
