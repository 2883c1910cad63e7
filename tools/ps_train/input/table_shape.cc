#include "tools/ps_train/input/table_shape.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "absl/strings/match.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/cells.h"
#include "tools/ps_train/input/format.h"
#include "tools/ps_train/input/values.h"

namespace emberps::train {
namespace {

struct Row {
  uint64_t line = 0;
  // None if the quoting is malformed.
  std::vector<std::string> cells;

  size_t Filled() const { return cells.size() - std::ranges::count(cells, ""); }
};

// The first records under one delimiter.
struct Grid {
  char delimiter = ',';
  std::vector<Row> rows;
  // The commonest number of cells above one, and how many rows have it.
  size_t width = 0;
  size_t agreeing = 0;
};

Grid SplitAll(const std::vector<Record>& records, char delimiter) {
  Grid grid = {.delimiter = delimiter};
  CellSplitter splitter(delimiter);
  std::map<size_t, size_t> widths;
  for (const Record& record : records) {
    Row& row = grid.rows.emplace_back(Row{.line = record.line});
    // Under a wrong delimiter quotes are out of place. Under the right one, the parser reports the line.
    if (const auto cells = splitter.Split(record.text); cells.ok()) {
      for (const absl::string_view cell : *cells) row.cells.emplace_back(cell);
    }
    if (row.cells.size() > 1 && ++widths[row.cells.size()] > grid.agreeing) {
      grid.width = row.cells.size();
      grid.agreeing = widths[grid.width];
    }
  }
  return grid;
}

absl::StatusOr<Grid> ReadGrid(const std::string& path) {
  EMBER_ASSIGN_OR_RETURN(const std::vector<Record> lines, ReadHead({.path = path}));
  Grid best;
  // The comma comes last, so it loses ties: it is also a decimal mark, and common inside text.
  for (const char delimiter : {'\t', ';', '|', ','}) {
    Grid grid = SplitAll(lines, delimiter);
    const bool is_list = best.delimiter == '|' && grid.agreeing == best.agreeing && grid.width >= best.width;
    if (grid.agreeing > best.agreeing || is_list) best = std::move(grid);
  }
  if (best.agreeing == 0) {
    return AtLine(absl::InvalidArgumentError(absl::StrCat(
                      Quoted(lines[0].text), " has neither index:value pairs nor columns separated by commas, tabs, ",
                      "semicolons or bars")),
                  path, lines[0].line);
  }
  EMBER_ASSIGN_OR_RETURN(const std::vector<Record> records, ReadHead({.path = path, .delimiter = best.delimiter}));
  return SplitAll(records, best.delimiter);
}

bool IsNumber(const std::string& cell) { return ParseLabelValue(cell) || LooksLikeAmount(cell); }

// Whether a column's later cells are mostly numbers.
bool HoldsNumbers(std::span<const Row> rows, size_t column) {
  size_t numbers = 0;
  size_t words = 0;
  for (const Row& row : rows) {
    if (column >= row.cells.size() || IsMissing(row.cells[column])) continue;
    ++(IsNumber(row.cells[column]) ? numbers : words);
  }
  return numbers > words;
}

// A header has words where later rows have numbers, as all do for their label. So does a first row with a bad label,
// but its other cells come back as values.
bool CanBeHeader(const Row& row, std::span<const Row> later) {
  size_t words_above_numbers = 0;
  size_t like_values = 0;
  for (size_t column = 0; column < row.cells.size(); ++column) {
    const std::string& cell = row.cells[column];
    if (cell.empty()) continue;
    const bool comes_back = std::ranges::any_of(later, [&](const Row& other) {
      return column < other.cells.size() && other.cells[column] == cell && other.cells != row.cells;
    });
    if (comes_back) {
      ++like_values;
    } else if (!IsNumber(cell) && !IsMissing(cell) && HoldsNumbers(later, column)) {
      ++words_above_numbers;
    }
  }
  return words_above_numbers > like_values ||
         (std::ranges::none_of(row.cells, IsNumber) && row.Filled() > 2 * like_values);
}

struct Start {
  std::optional<size_t> header;
  size_t first_data = 0;
};

// Above the data there may be a title of any shape. The header is the fullest row there.
Start FindStart(const Grid& grid) {
  constexpr size_t kMostRowsAbove = 30;
  const std::span<const Row> rows = grid.rows;
  Start start;
  for (size_t i = 0; i < std::min(rows.size(), kMostRowsAbove); ++i) {
    const Row& row = rows[i];
    const bool is_note = row.Filled() == 1 && std::ranges::none_of(row.cells, [](const auto& cell) {
                           return ParseLabelValue(cell).has_value();
                         });
    if (is_note || (!row.cells.empty() && absl::StartsWith(row.cells[0], "#") && row.cells.size() != grid.width)) {
      if (!start.header && start.first_data == i) start.first_data = i + 1;
    } else if (CanBeHeader(row, rows.subspan(i + 1))) {
      if (!start.header || row.Filled() > rows[*start.header].Filled()) start = {i, i + 1};
    } else if (row.cells.size() == grid.width) {
      break;
    }
  }
  return start;
}

}  // namespace

absl::StatusOr<TableShape> DetectTableShape(const std::string& path) {
  EMBER_ASSIGN_OR_RETURN(Grid grid, ReadGrid(path));
  const Start start = FindStart(grid);
  if (start.first_data == grid.rows.size()) {
    return absl::InvalidArgumentError(absl::StrCat(Quoted(path), " holds no samples"));
  }
  TableShape shape = {.file = {path, grid.rows[start.first_data].line, grid.delimiter},
                      .delimiter = grid.delimiter,
                      .width = grid.width};
  if (start.header) {
    shape.header = grid.rows[*start.header].cells;
    while (shape.header.back().empty() && shape.header.size() > grid.width) shape.header.pop_back();
    shape.width = shape.header.size();
  }
  for (Row& row : std::span(grid.rows).subspan(start.first_data)) {
    if (row.cells.size() < shape.width) continue;
    row.cells.resize(shape.width);
    shape.rows.push_back(std::move(row.cells));
  }
  return shape;
}

}  // namespace emberps::train
