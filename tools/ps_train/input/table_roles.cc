#include "tools/ps_train/input/table_roles.h"

#include <algorithm>

#include "common/cells.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/column_names.h"
#include "tools/ps_train/input/columns.h"

namespace emberps::train {
namespace {

constexpr size_t kCriteoWidth = 40;
constexpr size_t kCriteoIntegers = 13;

Format Recognize(std::span<const std::string> header, std::span<const ColumnProfile> columns) {
  // Trailing delimiters make empty columns.
  const auto has_width = [&](size_t width) {
    return columns.size() >= width &&
           std::ranges::all_of(columns.subspan(width), [](auto& c) { return c.filled == 0; });
  };
  const auto mostly = [&](size_t first, size_t count, size_t ColumnProfile::* kind) {
    return std::ranges::all_of(columns.subspan(first, count), [&](auto& c) { return c.Mostly(c.*kind); });
  };
  const auto named = [&](size_t column, const char* key) { return NameKey(TypedName(header[column]).name) == key; };
  if (has_width(kCriteoWidth) && mostly(0, 1 + kCriteoIntegers, &ColumnProfile::amounts) &&
      mostly(1 + kCriteoIntegers, kCriteoWidth - 1 - kCriteoIntegers, &ColumnProfile::hashes)) {
    return Format::kCriteo;
  }
  if (header.size() > 2 && named(0, "id") && named(1, "click")) return Format::kAvazu;
  // A first column of zeros and ones is a label, whatever follows it.
  const bool ratings = has_width(4) && mostly(0, 1, &ColumnProfile::amounts) && columns[0].below_one == 0 &&
                       mostly(2, 1, &ColumnProfile::ratings) && mostly(3, 1, &ColumnProfile::timestamps);
  return ratings && (header.empty() || named(2, "rating")) ? Format::kMovieLens : Format::kCsv;
}

Role RoleOf(const TypedName& name, const ColumnProfile& cells) {
  // A row number, as pandas and R write one, or a trailing delimiter.
  if (name.name.empty() || name.name == "Unnamed: 0" || name.type == "float_seq") return Role::kIgnored;
  if (name.type == "token_seq") return Role::kTokens;
  const bool numeric = name.type.empty() ? cells.Mostly(cells.amounts) && cells.fractions > 0 : name.type == "float";
  return numeric ? Role::kNumeric : Role::kCategory;
}

absl::Status ApplyKnownLayout(Format format, std::vector<Role>& roles) {
  const size_t least = format == Format::kCriteo ? kCriteoWidth : format == Format::kCsv ? 2 : 3;
  if (roles.size() < least) {
    return absl::InvalidArgumentError(
        absl::StrCat(FormatName(format), " needs at least ", least, " columns, but there are ", roles.size()));
  }
  if (format == Format::kCriteo) {
    std::fill_n(roles.begin() + 1, kCriteoIntegers, Role::kNumeric);
  } else if (format == Format::kAvazu) {
    roles[0] = Role::kIgnored;
    roles[1] = Role::kLabel;
  } else if (format == Format::kMovieLens) {
    roles[2] = Role::kLabel;
    std::fill(roles.begin() + 3, roles.end(), Role::kIgnored);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TableRoles> ChooseRoles(const TableShape& shape, std::span<const ColumnProfile> profiles,
                                       const InputOptions& options) {
  TableRoles chosen = {
      .schema = {.format = options.format.value_or(Recognize(shape.header, profiles)), .header = shape.header}};
  auto& [names, roles] = chosen.schema.columns;
  for (size_t i = 0; i < shape.width; ++i) {
    const std::string name = shape.header.empty() ? absl::StrCat(i) : shape.header[i];
    names.push_back(name.empty() ? absl::StrCat(i) : name);
    roles.push_back(RoleOf(TypedName(name), profiles[i]));
  }
  EMBER_RETURN_IF_ERROR(ApplyKnownLayout(chosen.schema.format, roles));
  EMBER_ASSIGN_OR_RETURN(const std::vector<bool> given, CompleteRoles(options, profiles, chosen.schema));
  for (size_t i = 0; i < shape.width; ++i) {
    const ColumnProfile& cells = profiles[i];
    const bool guessed = !given[i] && TypedName(names[i]).type.empty();
    chosen.provisional.push_back(guessed && roles[i] == Role::kCategory && cells.Mostly(cells.amounts) &&
                                 cells.fractions == 0);
    // Whole numbers beside ones like 1.250, with no other kind of fraction, may well be counts written the German way.
    if (guessed && roles[i] == Role::kNumeric && cells.counts > 0 && cells.thousands > 0 &&
        cells.thousands == cells.points) {
      return absl::InvalidArgumentError(absl::StrCat(
          "in column ", ListNames({&names[i], 1}), ", the point in ", Quoted(cells.thousands_example),
          " may separate thousands; remove such points, or name the column in --numeric if they are decimal"));
    }
  }
  return chosen;
}

}  // namespace emberps::train
