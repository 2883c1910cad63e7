#include "tools/ps_train/input/table_layout.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/strip.h"
#include "common/cells.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/column_names.h"
#include "tools/ps_train/input/labels.h"
#include "tools/ps_train/input/prescan.h"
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
  // Holds the field and the column.
  Feature feature;
  // Whether a fraction would show that the prescan got its role wrong.
  bool provisional = false;
};

// pandas writes 17 as 17.0 in a column with an empty cell, which may be so in only one of two files.
uint64_t HashCategory(absl::string_view cell) { return HashBytes(absl::StripSuffix(cell, ".0")); }

class TableParser {
 public:
  TableParser(const TableShape& shape, std::vector<Column> columns, const Schema& schema)
      : splitter_(shape.delimiter),
        width_(shape.width),
        decimal_comma_(shape.decimal_comma()),
        columns_(std::move(columns)),
        labels_(schema, decimal_comma_) {}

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
        if (!label.ok()) return InColumn(column, label.status().message());
        sample.label = *label;
      } else if (cell.empty()) {
        continue;
      } else if (column.role == Role::kCategory) {
        if (column.provisional && HasMark(cell) && LooksLikeFraction(cell)) {
          return InColumn(column, absl::StrCat(Quoted(cell),
                                               " is a fraction, unlike the cells that gave the column its role; name "
                                               "it in --numeric, or else in --categorical"));
        }
        Add(column, HashCategory(cell), 1, sample);
      } else if (column.role == Role::kTokens) {
        for (absl::string_view rest = cell; !rest.empty();) Add(column, HashCategory(TakeToken(rest)), 1, sample);
      } else if (const std::optional<float> value = ParseNumber(cell, decimal_comma_)) {
        Add(column, 0, *value, sample);
      } else if (!IsMissing(cell)) {
        return InColumn(
            column,
            absl::StrCat(
                Quoted(cell),
                " is not a plain, finite number such as -1234.5; correct it, or name the column in --categorical"));
      }
    }
    return absl::OkStatus();
  }

 private:
  static bool HasMark(absl::string_view cell) {
    return std::ranges::any_of(cell, [](char c) { return c == '.' || c == ','; });
  }

  static void Add(const Column& column, uint64_t key, float value, Sample& sample) {
    Feature& feature = sample.features.emplace_back(column.feature);
    feature.id = FeatureId(column.scope, key);
    feature.value = value;
  }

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

// Where a file has each column of `header`, or of as many nameless ones as `width`. Without names, one column fewer
// means that the file lacks the one at `label`.
std::vector<std::optional<size_t>> Locate(const std::vector<std::string>& header, size_t width, size_t label,
                                          const TableShape& file) {
  std::vector<std::optional<size_t>> positions(width);
  if (header.empty() || file.header.empty()) {
    for (size_t i = 0, next = 0; i < width; ++i) {
      if (i != label || file.width == width) positions[i] = next++;
    }
    return positions;
  }
  absl::flat_hash_map<uint64_t, size_t> found;
  for (const uint64_t scope : Scopes(file.header)) found.emplace(scope, found.size());
  const std::vector<uint64_t> wanted = Scopes(header);
  for (size_t i = 0; i < width; ++i) {
    if (const auto entry = found.find(wanted[i]); entry != found.end()) positions[i] = entry->second;
  }
  return positions;
}

absl::StatusOr<FileLayout> LayoutOf(const TableRoles& table, const TableShape& file, bool labeled) {
  const Schema& schema = table.schema;
  const auto& [names, roles] = schema.columns;
  if ((schema.header.empty() || file.header.empty()) && file.width != names.size() &&
      (labeled || file.width + 1 != names.size())) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(file.file.path), " has ", file.width, " columns but the training data has ", names.size(),
                     file.width + 1 == names.size() ? "; give --predict if it has no labels" : ""));
  }
  const auto positions = Locate(schema.header, names.size(), schema.columns.label(), file);
  const std::vector<uint64_t> scopes = Scopes(names);
  std::vector<Column> columns;
  for (size_t i = 0, field = 0; i < names.size(); ++i) {
    if (roles[i] == Role::kIgnored || (roles[i] == Role::kLabel && !labeled)) continue;
    const std::optional<size_t> position = positions[i];
    if (!position) {
      return absl::InvalidArgumentError(
          absl::StrCat(Quoted(file.file.path), " has no column ", Quoted(names[i]),
                       roles[i] == Role::kLabel ? "; if no test file has labels, give --predict" : "",
                       "; its columns are ", ListNames(file.header)));
    }
    const Feature feature = {.field = static_cast<uint8_t>(field % kMaxFields),
                             .numeric = roles[i] == Role::kNumeric,
                             .column = ColumnNumber(i)};
    columns.push_back(
        {names[i], roles[i], *position, scopes[i], feature, !table.provisional.empty() && table.provisional[i]});
    if (roles[i] != Role::kLabel) ++field;
  }
  RecordFile records = file.file;
  if (!labeled && file.delimiter != kSpaces) records.empty_row_width = file.width;
  return FileLayout{records, TableParser(file, std::move(columns), schema)};
}

absl::StatusOr<Input> InputOf(const TableRoles& table, const std::vector<DataFile>& files, const TableShape& first,
                              bool labeled) {
  EMBER_RETURN_IF_ERROR(LayoutOf(table, first, labeled).status());
  const auto layout_of = [=](const std::string& path) -> absl::StatusOr<FileLayout> {
    EMBER_ASSIGN_OR_RETURN(const TableShape shape, ShapeOfPart(path, first));
    return LayoutOf(table, shape, labeled);
  };
  return Input{files, layout_of, labeled};
}

// The profile of each column of `first`, in `files`. A malformed record is left for the parser to report.
absl::StatusOr<std::vector<ColumnProfile>> Profile(const std::vector<DataFile>& files, const TableShape& first) {
  std::vector<ColumnProfile> profiles(first.width);
  const auto visitor_of = [&](const std::string& path) -> absl::StatusOr<FileVisitor> {
    EMBER_ASSIGN_OR_RETURN(const TableShape shape, ShapeOfPart(path, first));
    const auto visit = [&, width = shape.width, splitter = CellSplitter(shape.delimiter),
                        positions = Locate(first.header, first.width, 0, shape)](absl::string_view record) mutable {
      const auto cells = splitter.Split(record);
      if (!cells.ok() || cells->size() < width) return;
      for (size_t i = 0; i < positions.size(); ++i) {
        if (const std::optional<size_t> position = positions[i])
          profiles[i].Add((*cells)[*position], first.decimal_comma());
      }
    };
    return FileVisitor{shape.file, visit};
  };
  EMBER_RETURN_IF_ERROR(Prescan(files, visitor_of));
  return profiles;
}

absl::StatusOr<bool> IsFilled(const TableShape& shape, size_t column) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<Record> head, ReadHead(shape.file));
  CellSplitter splitter(shape.delimiter);
  return std::ranges::any_of(head, [&](const Record& record) {
    const auto cells = splitter.Split(record.text);
    return !cells.ok() || cells->size() <= column || !IsMissing((*cells)[column]);
  });
}

}  // namespace

absl::StatusOr<Layout> TableLayout(const std::vector<DataFile>& files, const std::string& first,
                                   const InputOptions& options) {
  EMBER_ASSIGN_OR_RETURN(const TableShape shape, DetectTableShape(first, options.header));
  EMBER_ASSIGN_OR_RETURN(const std::vector<ColumnProfile> profiles, Profile(files, shape));
  const absl::StatusOr<TableRoles> table = ChooseRoles(shape, profiles, options);
  if (!table.ok()) return WithContext(table.status(), Quoted(first));
  EMBER_ASSIGN_OR_RETURN(Input input, InputOf(*table, files, shape, /*labeled=*/true));
  return Layout{.train = std::move(input),
                .schema = table->schema,
                .description = absl::StrCat(" from line ", shape.file.first_line),
                .warnings = shape.warnings};
}

absl::StatusOr<Input> TableInput(const Schema& schema, const std::vector<DataFile>& files, const std::string& first,
                                 bool needs_labels) {
  EMBER_ASSIGN_OR_RETURN(const TableShape shape, DetectTestShape(first, schema.header, schema.columns.names.size()));
  const size_t label = schema.columns.label();
  const std::optional<size_t> column = Locate(schema.header, schema.columns.names.size(), label, shape)[label];
  // Competitions leave the label's column out, or leave it empty.
  EMBER_ASSIGN_OR_RETURN(const bool labeled, column ? IsFilled(shape, *column) : needs_labels);
  return InputOf({.schema = schema}, files, shape, labeled);
}

}  // namespace emberps::train
