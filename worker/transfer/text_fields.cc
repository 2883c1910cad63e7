#include "worker/transfer/text_fields.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "worker/transfer/fields.h"

namespace emberps {

absl::StatusOr<std::span<const absl::string_view>> FieldSplitter::Split(absl::string_view line) {
  if (separator_ != kSpaces) {
    EMBER_ASSIGN_OR_RETURN(std::span<const absl::string_view> cells, cells_.Split(line));
    while (!cells.empty() && cells.back().empty()) cells = cells.first(cells.size() - 1);
    return cells;
  }
  words_.clear();
  for (const absl::string_view word : absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty())) {
    const bool quoted = !keeps_quotes_ && word.size() > 2 && word.front() == '"' && word.back() == '"';
    words_.push_back(quoted ? word.substr(1, word.size() - 2) : word);
  }
  return words_;
}

absl::StatusOr<float> FieldSplitter::ParseValue(absl::string_view field) const {
  return separator_ == ';' ? ParseFloat(absl::StrReplaceAll(field, {{",", "."}})) : ParseFloat(field);
}

char SeparatorOf(std::span<const std::string> lines) {
  // Tabs come first and win ties, since they keep empty fields and words with spaces.
  constexpr std::array kSeparators = {'\t', kSpaces, ';', ','};
  std::array<size_t, kSeparators.size()> votes = {};
  for (const std::string& line : lines) {
    std::array<ptrdiff_t, kSeparators.size()> numbers = {};
    for (size_t i = 0; i < kSeparators.size(); ++i) {
      FieldSplitter splitter(kSeparators[i]);
      const auto fields = splitter.Split(line);
      if (fields.ok() && fields->size() > 1)
        numbers[i] = std::ranges::count_if(*fields, [&](auto field) { return splitter.ParseValue(field).ok(); });
    }
    if (const auto* most = std::ranges::max_element(numbers); *most > 0) ++votes[most - numbers.begin()];
  }
  return kSeparators[std::ranges::max_element(votes) - votes.begin()];
}

absl::StatusOr<uint64_t> ParseWholeId(absl::string_view text) {
  absl::StatusOr<uint64_t> id = ParseId(text);
  const size_t point = text.find('.');
  if (id.ok() || point == absl::string_view::npos) return id;
  const size_t mark = std::min(text.find_first_of("eE"), text.size());
  double value = 0;
  int exponent = 0;
  if (!absl::SimpleAtod(text, &value) || (mark < text.size() && !absl::SimpleAtoi(text.substr(mark + 1), &exponent)))
    return id;
  const bool exact = value == std::trunc(value) && std::abs(value) < 0x1p53 && std::cmp_less(exponent, mark - point);
  return exact ? static_cast<uint64_t>(static_cast<int64_t>(value)) : id;
}

}  // namespace emberps
