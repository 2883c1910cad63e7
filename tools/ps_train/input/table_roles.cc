#include "tools/ps_train/input/table_roles.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/column_names.h"
#include "tools/ps_train/input/values.h"

namespace emberps::train {
namespace {

constexpr size_t kCriteoWidth = 40;
constexpr size_t kCriteoIntegers = 13;

// Whether nine in ten of a column's filled cells pass, so that a malformed one is reported and changes no role.
template <class Test>
bool Mostly(const TableShape& shape, size_t column, Test test) {
  size_t filled = 0;
  size_t passed = 0;
  for (const std::vector<std::string>& row : shape.rows) {
    if (IsMissing(row[column])) continue;
    ++filled;
    if (test(row[column])) ++passed;
  }
  return passed * 10 >= filled * 9;
}

bool MostlyBetween(const TableShape& shape, size_t column, float low, float high) {
  return Mostly(shape, column, [&](const std::string& cell) {
    const std::optional<float> value = ParseNumber(cell, shape.decimal_comma());
    return value && low <= *value && *value <= high;
  });
}

// Whether the table has `width` columns, not counting those that trailing delimiters make.
bool HasWidth(const TableShape& shape, size_t width) {
  if (shape.width < width) return false;
  return std::ranges::all_of(shape.rows, [&](const std::vector<std::string>& row) {
    return std::ranges::all_of(std::span(row).subspan(width), &std::string::empty);
  });
}

bool LooksLikeCriteo(const TableShape& shape) {
  if (!HasWidth(shape, kCriteoWidth)) return false;
  const auto is_hash = [](const std::string& cell) {
    return cell.size() == 8 && std::ranges::all_of(cell, absl::ascii_isxdigit);
  };
  for (size_t column = 0; column < kCriteoWidth; ++column) {
    if (!(column <= kCriteoIntegers ? Mostly(shape, column, LooksLikeAmount) : Mostly(shape, column, is_hash)))
      return false;
  }
  return true;
}

bool LooksLikeAvazu(const TableShape& shape) {
  return shape.header.size() > 2 && NameKey(shape.header[0]) == "id" && NameKey(shape.header[1]) == "click";
}

bool LooksLikeMovieLens(const TableShape& shape) {
  // A first column of zeros and ones is a label, whatever follows it.
  return HasWidth(shape, 4) && MostlyBetween(shape, 2, 0.5, 5) && MostlyBetween(shape, 3, 1e8, 1e10) &&
         MostlyBetween(shape, 0, 1, 1e12) && (shape.header.empty() || NameKey(shape.header[2]) == "rating") &&
         std::ranges::none_of(shape.rows, [](const auto& row) { return row[0] == "0" || row[0] == "-1"; });
}

Format Recognize(const TableShape& shape) {
  if (LooksLikeCriteo(shape)) return Format::kCriteo;
  if (LooksLikeAvazu(shape)) return Format::kAvazu;
  return LooksLikeMovieLens(shape) ? Format::kMovieLens : Format::kCsv;
}

bool HoldsFractions(const TableShape& shape, size_t column) {
  return Mostly(shape, column, LooksLikeAmount) &&
         std::ranges::any_of(shape.rows, [&](const auto& row) { return LooksLikeFraction(row[column]); });
}

// Whole numbers beside ones like 1.250, with no other kind of fraction, may well be counts written the German way.
absl::Status CheckPointsAreDecimal(const TableShape& shape, size_t column, const std::string& name) {
  const std::string* example = nullptr;
  bool has_whole = false;
  for (const std::vector<std::string>& row : shape.rows) {
    const std::string& cell = row[column];
    if (MayGroupThousands(cell)) {
      example = &cell;
    } else if (absl::StrContains(cell, '.')) {
      return absl::OkStatus();
    } else {
      has_whole |= ParseNumber(cell, shape.decimal_comma()).value_or(0) != 0;
    }
  }
  if (example == nullptr || !has_whole) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("in column ", ListNames({&name, 1}), ", the point in ", Quoted(*example),
                   " may separate thousands; remove such points, or name the column in --numeric if they are decimal"));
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

absl::StatusOr<TableRoles> ChooseRoles(const TableShape& shape, const InputOptions& options) {
  TableRoles chosen = {.format = options.format.value_or(Recognize(shape))};
  Columns& columns = chosen.columns;
  for (size_t column = 0; column < shape.width; ++column) {
    const bool named = !shape.header.empty() && !shape.header[column].empty();
    columns.names.push_back(named ? shape.header[column] : absl::StrCat(column));
    if (!shape.header.empty() && !named) {
      // A row number, as pandas and R write one, or a trailing delimiter.
      columns.roles.push_back(Role::kIgnored);
    } else {
      columns.roles.push_back(HoldsFractions(shape, column) ? Role::kNumeric : Role::kCategory);
    }
  }
  EMBER_RETURN_IF_ERROR(ApplyKnownLayout(chosen.format, columns.roles));
  EMBER_RETURN_IF_ERROR(ApplyColumnFlags(options, /*by_position=*/true, columns));
  EMBER_ASSIGN_OR_RETURN(const auto declared, FindColumns("--numeric", options.numeric, columns.names, true));
  for (size_t column = 0; column < shape.width; ++column) {
    if (columns.roles[column] != Role::kNumeric || std::ranges::count(declared, column) > 0) continue;
    EMBER_RETURN_IF_ERROR(CheckPointsAreDecimal(shape, column, columns.names[column]));
  }
  const bool predicts_rating = chosen.format == Format::kMovieLens && columns.roles[2] == Role::kLabel;
  chosen.loss = options.loss.value_or(predicts_rating ? Loss::kSquared : Loss::kLogistic);
  return chosen;
}

}  // namespace emberps::train
