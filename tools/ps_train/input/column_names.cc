#include "tools/ps_train/input/column_names.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "common/cells.h"
#include "common/text.h"
#include "tools/ps_train/input/values.h"

namespace emberps::train {
namespace {

// An exact spelling wins, for files that have both "id" and "ID".
std::vector<size_t> FindByName(absl::string_view item, std::span<const std::string> names) {
  std::vector<size_t> exact;
  std::vector<size_t> alike;
  const std::string key = NameKey(item);
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == item) exact.push_back(i);
    if (NameKey(names[i]) == key || NameKey(TypedName(names[i]).name) == key) alike.push_back(i);
  }
  return exact.empty() ? alike : exact;
}

std::vector<size_t> FindByNumber(absl::string_view item, std::span<const std::string> names, bool by_position) {
  const std::pair<absl::string_view, absl::string_view> ends = absl::StrSplit(item, absl::MaxSplits('-', 1));
  const std::optional<uint64_t> first = ParseUnsigned(ends.first);
  const std::optional<uint64_t> last = ends.first == item ? first : ParseUnsigned(ends.second);
  if (!first || !last || (by_position && *last >= names.size())) return {};
  std::vector<size_t> found;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::optional<uint64_t> number = by_position ? i : ParseUnsigned(names[i]);
    if (number && *first <= *number && *number <= *last) found.push_back(i);
  }
  return found;
}

}  // namespace

TypedName::TypedName(absl::string_view text) : name(text) {
  const size_t colon = text.rfind(':');
  const absl::string_view end = colon == absl::string_view::npos ? "" : text.substr(colon + 1);
  if (end != "token" && end != "token_seq" && end != "float" && end != "float_seq") return;
  name = text.substr(0, colon);
  type = end;
}

std::string ListNames(std::span<const std::string> names) {
  constexpr size_t kShown = 8;
  std::string list;
  for (const std::string& name : names.first(std::min(names.size(), kShown))) {
    absl::StrAppend(&list, list.empty() ? "" : ", ", ParseUnsigned(name) ? name : Quoted(name));
  }
  if (names.size() > kShown) absl::StrAppend(&list, " and ", names.size() - kShown, " more");
  return list;
}

absl::StatusOr<std::vector<size_t>> FindColumns(absl::string_view flag, std::span<const std::string> items,
                                                std::span<const std::string> names, bool by_position) {
  std::vector<size_t> columns;
  for (const std::string& typed : items) {
    const absl::string_view item = absl::StripAsciiWhitespace(typed);
    std::vector<size_t> found = FindByNumber(item, names, by_position);
    // As a name, the range "1-3" would be taken for "13".
    if (found.empty() && (item.find_first_not_of("0123456789-") != absl::string_view::npos ||
                          std::ranges::find(names, item) != names.end())) {
      found = FindByName(item, names);
    }
    if (found.empty()) {
      return absl::InvalidArgumentError(absl::StrCat(flag, " names ", Quoted(item), ", but the ", names.size(),
                                                     by_position ? " columns" : " slots", " are ", ListNames(names)));
    }
    columns.insert(columns.end(), found.begin(), found.end());
  }
  return columns;
}

}  // namespace emberps::train
