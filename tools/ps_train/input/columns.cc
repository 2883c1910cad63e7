#include "tools/ps_train/input/columns.h"

#include <algorithm>
#include <utility>

#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/column_names.h"

namespace emberps::train {
namespace {

absl::Status MoveLabel(const std::string& name, bool by_position, Columns& columns) {
  EMBER_ASSIGN_OR_RETURN(const auto found, FindColumns("--label", {&name, 1}, columns.names, by_position));
  if (found.size() != 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("--label ", Quoted(name), " names ", found.size(), " columns; give one column's number"));
  }
  std::ranges::replace(columns.roles, Role::kLabel, Role::kCategory);
  columns.roles[found[0]] = Role::kLabel;
  return absl::OkStatus();
}

absl::Status Assign(absl::string_view flag, std::span<const std::string> items, Role role, bool by_position,
                    Columns& columns) {
  EMBER_ASSIGN_OR_RETURN(const auto found, FindColumns(flag, items, columns.names, by_position));
  for (const size_t column : found) {
    if (columns.roles[column] == Role::kLabel) {
      return absl::InvalidArgumentError(absl::StrCat(flag, " includes the label, ", Quoted(columns.names[column]),
                                                     "; choose another label with --label"));
    }
    columns.roles[column] = role;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ApplyColumnFlags(const InputOptions& options, bool by_position, Columns& columns) {
  if (!options.label.empty()) {
    EMBER_RETURN_IF_ERROR(MoveLabel(options.label, by_position, columns));
  } else if (std::ranges::count(columns.roles, Role::kLabel) == 0) {
    columns.roles[0] = Role::kLabel;
  }
  EMBER_RETURN_IF_ERROR(Assign("--numeric", options.numeric, Role::kNumeric, by_position, columns));
  EMBER_RETURN_IF_ERROR(Assign("--ignore", options.ignore, Role::kIgnored, by_position, columns));
  if (std::ranges::none_of(columns.roles,
                           [](Role role) { return role == Role::kCategory || role == Role::kNumeric; })) {
    return absl::InvalidArgumentError("nothing is left to learn from besides the label");
  }
  return absl::OkStatus();
}

std::string Describe(const Columns& columns) {
  constexpr std::pair<Role, const char*> kTitles[] = {{Role::kLabel, "label"},
                                                      {Role::kCategory, "categories"},
                                                      {Role::kNumeric, "numeric"},
                                                      {Role::kIgnored, "ignored"}};
  std::string text;
  for (const auto& [role, title] : kTitles) {
    std::vector<std::string> names;
    for (size_t i = 0; i < columns.names.size(); ++i) {
      if (columns.roles[i] == role) names.push_back(columns.names[i]);
    }
    if (!names.empty()) absl::StrAppend(&text, text.empty() ? "" : "; ", title, " ", ListNames(names));
  }
  return text;
}

}  // namespace emberps::train
