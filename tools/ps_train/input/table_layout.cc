#include "tools/ps_train/input/table_layout.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/strip.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/cells.h"
#include "tools/ps_train/input/column_names.h"
#include "tools/ps_train/input/table_roles.h"
#include "tools/ps_train/input/table_shape.h"
#include "tools/ps_train/input/values.h"

namespace emberps::train {
namespace {

// A column that is read.
struct Column {
  std::string name;
  Role role = Role::kCategory;
  size_t position = 0;
  uint64_t scope = 0;
  uint16_t field = 0;
};

// pandas writes 17 as 17.0 in a column with an empty cell, which may be so in only one of two files.
uint64_t HashCategory(absl::string_view cell) { return HashBytes(absl::StripSuffix(cell, ".0")); }

class TableParser {
 public:
  TableParser(const TableShape& shape, std::vector<Column> columns, Loss loss)
      : splitter_(shape.delimiter),
        width_(shape.width),
        decimal_comma_(shape.decimal_comma()),
        columns_(std::move(columns)),
        labels_(loss, decimal_comma_) {}

  absl::Status operator()(absl::string_view record, Sample& sample) {
    EMBER_ASSIGN_OR_RETURN(const std::span<const absl::string_view> cells, splitter_.Split(record));
    if (cells.size() < width_ || !std::ranges::all_of(cells.subspan(width_), &absl::string_view::empty)) {
      return absl::InvalidArgumentError(
          absl::StrCat("expected ", width_, " columns but found ", cells.size(), " in ", Quoted(record)));
    }
    for (const Column& column : columns_) {
      const absl::string_view cell = cells[column.position];
      if (column.role == Role::kLabel) {
        const absl::StatusOr<float> label = labels_.Parse(cell);
        if (!label.ok()) return InColumn(column, absl::StrCat(label.status().message(), "; --label picks the column"));
        sample.label = *label;
      } else if (cell.empty()) {
        continue;
      } else if (column.role == Role::kCategory) {
        sample.features.push_back({.id = FeatureId(column.scope, HashCategory(cell)), .field = column.field});
      } else if (const std::optional<float> value = ParseNumber(cell, decimal_comma_)) {
        sample.features.push_back({FeatureId(column.scope, 0), *value, column.field, /*numeric=*/true});
      } else if (!IsMissing(cell)) {
        return InColumn(column, absl::StrCat(Quoted(cell), " is not a plain, finite number such as -1234.5"));
      }
    }
    return absl::OkStatus();
  }

 private:
  static absl::Status InColumn(const Column& column, absl::string_view problem) {
    return absl::InvalidArgumentError(absl::StrCat("in column ", ListNames({&column.name, 1}), ", ", problem));
  }

  CellSplitter splitter_;
  size_t width_;
  bool decimal_comma_;
  std::vector<Column> columns_;
  LabelParser labels_;
};

// A scope for each name that does not depend on its position or spelling. Repeats of a name differ by their order.
std::vector<uint64_t> Scopes(const std::vector<std::string>& names) {
  absl::flat_hash_map<std::string, uint64_t> repeats;
  std::vector<uint64_t> scopes;
  for (const std::string& name : names) {
    const std::string key = NameKey(name);
    scopes.push_back(HashBytes(key) + repeats[key]++);
  }
  return scopes;
}

std::vector<Column> ColumnsToRead(const Columns& all) {
  const std::vector<uint64_t> scopes = Scopes(all.names);
  std::vector<Column> columns;
  size_t field = 0;
  for (size_t i = 0; i < all.names.size(); ++i) {
    if (all.roles[i] == Role::kIgnored) continue;
    columns.push_back({all.names[i], all.roles[i], i, scopes[i], static_cast<uint16_t>(field % kMaxFields)});
    if (all.roles[i] != Role::kLabel) ++field;
  }
  return columns;
}

// Moves `columns` to where `test` has them, and drops the label's if it may be missing and is.
absl::Status Relocate(const Schema& train, const std::string& origin, const TableShape& test, bool needs_label,
                      std::vector<Column>& columns) {
  const size_t width = train.columns.names.size();
  const size_t label = std::ranges::find(columns, Role::kLabel, &Column::role)->position;
  bool labeled = true;
  if (train.header.empty() || test.header.empty()) {
    labeled = test.width == width;
    if (!labeled && (needs_label || test.width + 1 != width)) {
      return absl::InvalidArgumentError(
          absl::StrCat(Quoted(test.file.path), " has ", test.width, " columns but ", origin, " has ", width));
    }
    for (Column& column : columns) column.position -= !labeled && column.position > label ? 1 : 0;
  } else {
    const std::vector<uint64_t> scopes = Scopes(test.header);
    for (Column& column : columns) {
      const auto found = std::ranges::find(scopes, column.scope);
      if (found != scopes.end()) {
        column.position = found - scopes.begin();
      } else if (train.header[column.position].empty() && test.header == train.header) {
        continue;
      } else if (column.role == Role::kLabel && !needs_label) {
        labeled = false;
      } else {
        return absl::InvalidArgumentError(absl::StrCat(Quoted(test.file.path), " has no column ", Quoted(column.name),
                                                       "; its columns are ", ListNames(test.header)));
      }
    }
  }
  if (!labeled) std::erase_if(columns, [](const Column& column) { return column.role == Role::kLabel; });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Layout> TableLayout(const InputOptions& options) {
  EMBER_ASSIGN_OR_RETURN(const TableShape shape, DetectTableShape(options.train));
  const absl::StatusOr<TableRoles> roles = ChooseRoles(shape, options);
  if (!roles.ok()) return WithContext(roles.status(), Quoted(options.train));
  const std::vector<Column> columns = ColumnsToRead(roles->columns);
  Layout layout = {.train = {shape.file, TableParser(shape, columns, roles->loss)},
                   .schema = {.format = roles->format,
                              .loss = roles->loss,
                              .fields = std::min(columns.size() - 1, kMaxFields),
                              .columns = roles->columns,
                              .header = shape.header},
                   .description = absl::StrCat(FormatName(roles->format), " from line ", shape.file.first_line, "; ",
                                               Describe(roles->columns))};
  if (!options.test.empty()) {
    EMBER_ASSIGN_OR_RETURN(layout.test,
                           TableLayoutUnder(layout.schema, options.test, Quoted(options.train), /*needs_label=*/true));
  }
  return layout;
}

absl::StatusOr<FileLayout> TableLayoutUnder(const Schema& schema, const std::string& path, const std::string& origin,
                                            bool needs_label) {
  EMBER_ASSIGN_OR_RETURN(const TableShape shape, DetectTableShape(path));
  std::vector<Column> columns = ColumnsToRead(schema.columns);
  EMBER_RETURN_IF_ERROR(Relocate(schema, origin, shape, needs_label, columns));
  const bool labeled = std::ranges::count(columns, Role::kLabel, &Column::role) > 0;
  return FileLayout{shape.file, TableParser(shape, columns, schema.loss), labeled};
}

}  // namespace emberps::train
