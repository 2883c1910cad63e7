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

// The first column holds the label unless it shows that it does not. Then one with a label's name does.
absl::StatusOr<size_t> DefaultLabel(const InputOptions& options, std::span<const ColumnProfile> profiles,
                                    const Columns& columns) {
  const TypedName name(columns.names[0]);
  const ColumnProfile& first = profiles[0];
  if (RankAsLabel(columns.names[0]) < kLabelNames.size()) return 0;
  const bool holds_ids = columns.roles[0] == Role::kIgnored || NamesIds(name.name) || name.type == "token";
  // Fractions are an amount to predict, whose error will advise the squared loss.
  const bool fits =
      options.loss == Loss::kSquared ? first.Mostly(first.amounts) : first.fractions > 0 || HasUsualClasses(first);
  if (fits && !holds_ids) return 0;

  const auto named = std::ranges::min_element(columns.names, {}, RankAsLabel);
  if (RankAsLabel(*named) < kLabelNames.size()) return named - columns.names.begin();
  const bool last_is_as_likely =
      CountClasses(first) == 2 && CountClasses(profiles.back()) == 2 && profiles.size() > 2 && options.positive.empty();
  if (!holds_ids && !last_is_as_likely) return 0;
  return absl::InvalidArgumentError(absl::StrCat(
      holds_ids ? "the first column holds ids or row numbers" : "both the first column and the last hold two classes",
      "; --label picks the column to predict, of ", ListNames(columns.names),
      holds_ids ? "" : ", and --positive its class that counts as 1"));
}

absl::StatusOr<size_t> FindLabel(const InputOptions& options, std::span<const ColumnProfile> profiles,
                                 const Schema& schema) {
  const Columns& columns = schema.columns;
  if (options.label.empty()) {
    const bool known = columns.label() < columns.roles.size();
    return known ? columns.label() : DefaultLabel(options, profiles, columns);
  }
  EMBER_ASSIGN_OR_RETURN(const auto found,
                         FindColumns("--label", {&options.label, 1}, columns.names, IsTable(schema.format)));
  if (found.size() == 1) return found[0];
  return absl::InvalidArgumentError(
      absl::StrCat("--label ", Quoted(options.label), " names ", found.size(), " columns; give one column's number"));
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

std::optional<std::string> FindLikelierLabel(const Columns& columns) {
  constexpr size_t kSureNames = 2;
  for (size_t i = 0; i < columns.names.size(); ++i) {
    const size_t rank = RankAsLabel(columns.names[i]);
    if (IsFeature(columns.roles[i]) && rank < std::min(kSureNames, RankAsLabel(columns.names[columns.label()])))
      return columns.names[i];
  }
  return std::nullopt;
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
