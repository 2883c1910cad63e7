#include "tools/ps_train/input/table_shape.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "common/cells.h"
#include "common/status.h"
#include "common/text.h"
#include "tools/ps_train/input/format.h"
#include "tools/ps_train/input/values.h"

namespace emberps::train {
namespace {

// Above the data there may be a title of any shape, in so many rows.
constexpr size_t kMostRowsAbove = 30;

struct Row {
  Record record;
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
    Row& row = grid.rows.emplace_back(Row{.record = record});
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
  // The comma comes late, so it loses ties: it is also a decimal mark, and common inside text. Spaces are commoner
  // still.
  for (const char delimiter : {'\x01', '\t', ';', '|', ',', kDoubleColon, kSpaces}) {
    Grid grid = SplitAll(lines, delimiter);
    const bool is_list =
        best.delimiter == '|' && delimiter != kSpaces && grid.agreeing == best.agreeing && grid.width >= best.width;
    if (grid.agreeing > best.agreeing * (delimiter == kSpaces ? 2 : 1) || is_list) best = std::move(grid);
  }
  EMBER_ASSIGN_OR_RETURN(const std::vector<Record> records, ReadHead({.path = path, .delimiter = best.delimiter}));
  if (records.empty()) return absl::InvalidArgumentError(absl::StrCat(Quoted(path), " holds no samples"));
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
// but its other cells come back as values. With `words_suffice`, so does a row of words that never come back.
bool CanBeHeader(const Row& row, std::span<const Row> later, bool words_suffice) {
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
  const bool only_words = std::ranges::none_of(row.cells, IsNumber) && row.Filled() > 2 * like_values;
  return words_above_numbers > like_values ||
         (only_words && (words_above_numbers > 0 || (words_suffice && like_values == 0)));
}

struct Start {
  std::optional<size_t> header;
  size_t first_data = 0;
};

// The header is the fullest row above the data.
Start FindStart(const Grid& grid, bool words_suffice) {
  const std::span<const Row> rows = grid.rows;
  Start start;
  for (size_t i = 0; i < std::min(rows.size(), kMostRowsAbove); ++i) {
    const Row& row = rows[i];
    const bool is_note = row.Filled() == 1 && std::ranges::none_of(row.cells, [](const auto& cell) {
                           return ParseLabelValue(cell).has_value();
                         });
    if (is_note || (!row.cells.empty() && absl::StartsWith(row.cells[0], "#") && row.cells.size() != grid.width)) {
      if (!start.header && start.first_data == i) start.first_data = i + 1;
    } else if (CanBeHeader(row, rows.subspan(i + 1), words_suffice)) {
      if (!start.header || row.Filled() > rows[*start.header].Filled()) start = {i, i + 1};
    } else if (row.cells.size() == grid.width) {
      break;
    }
  }
  return start;
}

// The row with the most of the words in `known`, if it has half of them.
std::optional<Start> FindKnownHeader(const Grid& grid, const std::vector<std::string>& known) {
  if (!grid.rows.empty() && !known.empty() && grid.rows[0].cells == known) return Start{0, 1};
  absl::flat_hash_set<std::string> words;
  for (const std::string& name : known) {
    if (!name.empty() && !IsNumber(name)) words.insert(NameKey(name));
  }
  std::optional<Start> start;
  size_t most = 0;
  for (size_t i = 0; i < std::min(grid.rows.size(), kMostRowsAbove); ++i) {
    const size_t found =
        std::ranges::count_if(grid.rows[i].cells, [&](auto& cell) { return words.contains(NameKey(cell)); });
    if (found > most && 2 * found >= words.size()) start = {i, i + 1};
    most = std::max(most, found);
  }
  return start;
}

TableShape ShapeOf(const std::string& path, const Grid& grid, const Start& start) {
  uint64_t first_line = start.first_data < grid.rows.size() ? grid.rows[start.first_data].record.line : UINT64_MAX;
  // Empty rows may be samples, so the data starts right after the header.
  if (start.header) {
    const Record& header = grid.rows[*start.header].record;
    first_line = header.line + std::ranges::count(header.text, '\n') + 1;
  }
  if (start.first_data == 0) first_line = 1;
  TableShape shape = {.file = {path, first_line, grid.delimiter}, .delimiter = grid.delimiter, .width = grid.width};
  if (!start.header) return shape;
  const Row& row = grid.rows[*start.header];
  shape.header = row.cells;
  while (shape.header.size() > grid.width && shape.header.back().empty()) shape.header.pop_back();
  // R leaves out the name of its column of row numbers.
  const Row& last = grid.rows.back();
  if (shape.header.size() + 1 == grid.width && last.cells.size() == grid.width && !last.cells.back().empty() &&
      absl::StartsWith(last.record.text, "\"")) {
    shape.header.insert(shape.header.begin(), "");
  }
  shape.width = shape.header.size();
  // A header of numbers could be a sample too.
  if (!std::ranges::all_of(row.cells, IsNumber)) shape.file.header = row.record.text;
  return shape;
}

absl::StatusOr<TableShape> CheckedShapeOf(const std::string& path, const Grid& grid, const Start& start) {
  TableShape shape = ShapeOf(path, grid, start);
  if (shape.width == 0) {
    const Record& first = grid.rows[0].record;
    return AtLine(absl::InvalidArgumentError(absl::StrCat(Quoted(first.text),
                                                          " has neither index:value pairs nor columns separated by "
                                                          "commas, tabs, semicolons, bars, double colons or spaces")),
                  path, first.line);
  }
  if (start.first_data < grid.rows.size()) return shape;
  return absl::InvalidArgumentError(absl::StrCat(Quoted(path), " holds no samples"));
}

}  // namespace

absl::StatusOr<TableShape> DetectTableShape(const std::string& path, std::optional<bool> has_header) {
  EMBER_ASSIGN_OR_RETURN(const Grid grid, ReadGrid(path));
  if (has_header) return CheckedShapeOf(path, grid, *has_header ? Start{0, 1} : Start{});
  EMBER_ASSIGN_OR_RETURN(TableShape shape, CheckedShapeOf(path, grid, FindStart(grid, /*words_suffice=*/true)));
  const auto counts = [next = 0](const std::string& cell) mutable { return cell == absl::StrCat(next++); };
  if (shape.header.empty() && shape.width > 2 && std::ranges::all_of(grid.rows[0].cells, counts)) {
    shape.warnings.emplace_back(
        "the first row counts from 0 and is read as a sample; give --header if it names the columns");
  }
  return shape;
}

absl::StatusOr<TableShape> DetectTestShape(const std::string& path, const std::vector<std::string>& known,
                                           size_t width) {
  EMBER_ASSIGN_OR_RETURN(const Grid grid, ReadGrid(path));
  Start start = FindKnownHeader(grid, known).value_or(FindStart(grid, /*words_suffice=*/!known.empty()));
  // Without a label to go by, a row with one cell filled is a sample and not a title.
  if (!start.header && grid.width < width && grid.rows[0].cells.size() == grid.width) start = {};
  return CheckedShapeOf(path, grid, start);
}

absl::StatusOr<TableShape> ShapeOfPart(const std::string& path, const TableShape& first) {
  if (path == first.file.path) return first;
  TableShape shape = first;
  shape.file = {.path = path, .delimiter = first.delimiter};
  if (first.header.empty()) return shape;
  EMBER_ASSIGN_OR_RETURN(const std::vector<Record> head, ReadHead(shape.file, kMostRowsAbove + 1));
  const Grid grid = SplitAll(head, first.delimiter);
  const std::optional<Start> start = FindKnownHeader(grid, first.header);
  return start ? ShapeOf(path, grid, *start) : shape;
}

}  // namespace emberps::train
