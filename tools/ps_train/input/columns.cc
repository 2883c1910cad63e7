#include "tools/ps_train/input/columns.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "common/cells.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/column_names.h"
#include "tools/ps_train/input/labels.h"

namespace emberps::train {
namespace {

// The likeliest first.
constexpr std::array kLabelNames = {"label", "target", "click", "clicked", "rating", "y", "class"};

size_t RankAsLabel(const std::string& name) {
  return std::ranges::find(kLabelNames, NameKey(TypedName(name).name)) - kLabelNames.begin();
}

// A known layout's label, or else the first column. A column with a label's name takes its place if the name is
// "label", or if the first cannot be one.
absl::StatusOr<size_t> FindLabel(const InputOptions& options, std::span<const ColumnProfile> profiles,
                                 const Schema& schema) {
  const auto& [names, roles] = schema.columns;
  if (!options.label.empty()) {
    EMBER_ASSIGN_OR_RETURN(const auto found,
                           FindColumns("--label", {&options.label, 1}, names, IsTable(schema.format)));
    if (found.size() == 1) return found[0];
    return absl::InvalidArgumentError(
        absl::StrCat("--label ", Quoted(options.label), " names ", found.size(), " columns; give one column's number"));
  }
  if (const auto known = std::ranges::find(roles, Role::kLabel); known != roles.end()) return known - roles.begin();
  if (RankAsLabel(names[0]) < kLabelNames.size()) return 0;
  const TypedName first(names[0]);
  const bool holds_ids = roles[0] == Role::kIgnored || NamesIds(first.name) || first.type == "token";
  const bool fits =
      options.loss == Loss::kSquared ? profiles[0].Mostly(profiles[0].amounts) : CountClasses(profiles[0]) <= 2;
  const size_t named = std::ranges::min_element(names, {}, RankAsLabel) - names.begin();
  const size_t rank = RankAsLabel(names[named]);
  // Fractions are an amount to predict, whose error will advise the squared loss.
  if (rank == 0 || (rank < kLabelNames.size() && (holds_ids || (!fits && profiles[0].fractions == 0)))) return named;
  if (!holds_ids) return 0;
  return absl::InvalidArgumentError(absl::StrCat(
      "the first column holds ids or row numbers; --label picks the column to predict, of ", ListNames(names)));
}

}  // namespace

absl::StatusOr<std::vector<bool>> CompleteRoles(const InputOptions& options, std::span<const ColumnProfile> profiles,
                                                Schema& schema) {
  auto& [names, roles] = schema.columns;
  EMBER_ASSIGN_OR_RETURN(const size_t label, FindLabel(options, profiles, schema));
  const bool rating = (schema.format == Format::kMovieLens && roles[label] == Role::kLabel) ||
                      (NameKey(TypedName(names[label]).name) == "rating" && CountClasses(profiles[label]) > 2);
  std::ranges::replace(roles, Role::kLabel, Role::kCategory);
  roles[label] = Role::kLabel;

  std::vector<bool> given(names.size());
  for (const auto& [flag, items, role] : {std::tuple("--numeric", &options.numeric, Role::kNumeric),
                                          {"--categorical", &options.categorical, Role::kCategory},
                                          {"--ignore", &options.ignore, Role::kIgnored}}) {
    EMBER_ASSIGN_OR_RETURN(const auto found, FindColumns(flag, *items, names, IsTable(schema.format)));
    for (const size_t column : found) {
      if (column == label) {
        return absl::InvalidArgumentError(
            absl::StrCat(flag, " includes the label, ", Quoted(names[column]), "; choose another label with --label"));
      }
      roles[column] = role;
      given[column] = true;
    }
  }
  schema.fields = std::min<size_t>(std::ranges::count_if(roles, IsFeature), kMaxFields);
  if (schema.fields == 0) return absl::InvalidArgumentError("nothing is left to learn from besides the label");
  schema.loss = options.loss.value_or(rating && options.positive.empty() ? Loss::kSquared : Loss::kLogistic);
  const bool by_default = options.label.empty() && RankAsLabel(names[label]) == kLabelNames.size();
  EMBER_RETURN_IF_ERROR(ChooseClasses(profiles[label], options.positive, by_default, schema));
  return given;
}

std::string Describe(const Schema& schema) {
  constexpr std::pair<Role, const char*> kTitles[] = {{Role::kLabel, "label"},
                                                      {Role::kCategory, "categories"},
                                                      {Role::kTokens, "lists"},
                                                      {Role::kNumeric, "numeric"},
                                                      {Role::kIgnored, "ignored"}};
  std::string text = schema.weighted ? "; samples have weights" : "";
  for (const auto& [role, title] : kTitles) {
    std::vector<std::string> names;
    for (size_t i = 0; i < schema.columns.names.size(); ++i) {
      if (schema.columns.roles[i] == role) names.push_back(schema.columns.names[i]);
    }
    if (!names.empty()) absl::StrAppend(&text, "; ", title, " ", ListNames(names));
  }
  if (!schema.classes.positive.empty())
    absl::StrAppend(&text, "; the --positive class is ", Quoted(schema.classes.positive));
  return text;
}

}  // namespace emberps::train
