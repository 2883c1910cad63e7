#include "worker/transfer/text_layout.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "common/status.h"
#include "common/text.h"
#include "worker/transfer/fields.h"
#include "worker/transfer/text_fields.h"

namespace emberps {
namespace {

using Fields = std::vector<std::string>;

bool IsWholeText(const std::string& field) { return ParseId(field).ok(); }

bool IsNumberText(const std::string& field) {
  double value = 0;
  return absl::SimpleAtod(field, &value) ||
         (!field.empty() && field.find_first_not_of("0123456789,.+-eE") == std::string::npos &&
          std::ranges::any_of(field, absl::ascii_isdigit));
}

// Digits without a letter, as in "(0.5)", are a number that is badly spelled.
bool IsWord(const std::string& field) {
  return !field.empty() && !IsNumberText(field) &&
         (std::ranges::any_of(field, absl::ascii_isalpha) || std::ranges::none_of(field, absl::ascii_isdigit));
}

// Whether the numbers among the fields are `next` and those after it.
bool CountsFrom(const Fields& fields, uint64_t next) {
  return std::ranges::all_of(fields,
                             [&](auto& field) { return !IsNumberText(field) || field == absl::StrCat(next++); });
}

// Whether the numbers among the fields are whole and ascend, as those that name columns do.
bool Ascends(const Fields& fields) {
  int64_t last = -1;
  return std::ranges::all_of(fields, [&](auto& field) {
    const int64_t before = last;
    return !IsNumberText(field) || (absl::SimpleAtoi(field, &last) && last > before);
  });
}

bool NamesRowNumbers(const std::string& name) { return name.empty() || name == "index" || name == "Unnamed: 0"; }

bool NamesKeys(const std::string& name) {
  const std::string key = NameKey(name);
  return NamesIds(name) || NamesRowNumbers(name) || key == "word" || key == "token" || key == "key";
}

// The first lines of a file, as they are sorted into a header and rows.
class Head {
 public:
  Head(const TransferOptions& options, std::span<const std::string> lines, std::span<const uint64_t> numbers,
       bool complete)
      : options_(options), complete_(complete), layout_{.separator = SeparatorOf(lines)} {
    layout_.quotes =
        2 * std::ranges::count_if(lines, [](auto& line) { return absl::StrContains(line, '"'); }) >= std::ssize(lines);
    FieldSplitter splitter(layout_.separator);
    for (size_t i = 0; i < lines.size(); ++i) {
      // A malformed line is reported when it is read.
      const auto fields = splitter.Split(lines[i]);
      if (!fields.ok() || fields->empty()) continue;
      rows_.emplace_back(fields->begin(), fields->end());
      line_numbers_.push_back(numbers[i]);
    }
  }

  absl::StatusOr<TextLayout> Layout() && {
    EMBER_RETURN_IF_ERROR(TakeHeader());
    if (rows_.empty()) return std::move(layout_);
    layout_.width = rows_[0].size();
    // R leaves out the name of its first column. A line of any other width is a title.
    if (names_.size() + 1 == layout_.width && !names_.empty() && !NamesIds(names_[0]))
      names_.insert(names_.begin(), "");
    if (names_.size() > layout_.width && layout_.separator != kSpaces && NamesKeys(names_[0])) {
      return BadInput("the header has ", names_.size(), " names, but line ", line_numbers_[0], " has ", layout_.width,
                      " values");
    }
    if (names_.size() != layout_.width) names_.clear();
    if (options_.ids != IdKind::kRows) {
      EMBER_ASSIGN_OR_RETURN(layout_.id_column, FindIdColumn());
    }
    layout_.ids = options_.ids.value_or(HoldsWords(layout_.id_column) ? IdKind::kStrings : IdKind::kNumbers);
    if (!options_.ids && layout_.ids == IdKind::kStrings)
      layout_.notices.emplace_back("the ids are words, so each is hashed as a string id");
    ListValues();
    return std::move(layout_);
  }

 private:
  Fields ColumnOf(size_t column, size_t first_row = 0) const {
    Fields cells;
    for (const Fields& row : std::span(rows_).subspan(first_row)) {
      if (column < row.size()) cells.push_back(row[column]);
    }
    return cells;
  }

  bool HoldsWords(size_t column, size_t first_row = 0) const {
    const Fields cells = ColumnOf(column, first_row);
    return 2 * std::ranges::count_if(cells, IsWord) > std::ssize(cells);
  }

  // Weights would have fractions, and flags would repeat.
  bool HoldsWholeKeys(size_t column) const {
    const Fields cells = ColumnOf(column);
    const auto whole = [](const std::string& cell) { return ParseWholeId(cell).ok(); };
    return std::ranges::all_of(cells, whole) && 2 * std::set(cells.begin(), cells.end()).size() > cells.size();
  }

  // A few small whole numbers may well be weights.
  bool MayHoldIds(size_t column) const {
    constexpr size_t kTelling = 10;
    const auto large = [](const std::string& cell) {
      return static_cast<int64_t>(ParseWholeId(cell).value_or(0)) >= int64_t{kTelling};
    };
    return HoldsWords(column) || (HoldsWholeKeys(column) && layout_.width > 2 && HasFractions(0) &&
                                  (rows_.size() >= kTelling || std::ranges::any_of(ColumnOf(column), large)));
  }

  bool HasFractions(size_t first_row) const {
    return std::ranges::any_of(std::span(rows_).subspan(first_row), [](const Fields& row) {
      return std::ranges::any_of(row, [](auto& field) { return IsNumberText(field) && !IsWholeText(field); });
    });
  }

  void TakeLine() {
    names_ = std::move(rows_[0]);
    layout_.header_line = line_numbers_[0];
    rows_.erase(rows_.begin());
    line_numbers_.erase(line_numbers_.begin());
  }

  // The number of rows, if the first line could be word2vec's "ROWS DIM".
  std::optional<uint64_t> AnnouncedRows() const {
    uint64_t count = 0;
    size_t dim = 0;
    if (layout_.header_line > 0 || layout_.separator != kSpaces || rows_[0].size() != 2) return std::nullopt;
    if (!absl::SimpleAtoi(rows_[0][0], &count) || !absl::SimpleAtoi(rows_[0][1], &dim)) return std::nullopt;
    const bool fits =
        std::ranges::any_of(std::span(rows_).subspan(1), [&](auto& row) { return row.size() == dim + 1; });
    return fits && count > 0 ? std::optional(count) : std::nullopt;
  }

  absl::Status TakeHeader() {
    if (options_.header == false) return absl::OkStatus();
    while (!rows_.empty() && std::ranges::none_of(rows_[0], IsNumberText)) TakeLine();
    if (rows_.empty() || (options_.header && layout_.header_line > 0)) return absl::OkStatus();
    const Fields& first = rows_[0];
    const bool words = options_.ids == IdKind::kStrings || HoldsWords(0, 1);
    const std::optional<uint64_t> announced = AnnouncedRows();
    // With one weight per row, word2vec's header looks like a row.
    const bool unlike_a_row = announced && (first[1] != "1" || words);
    // A row with a bad value has a word too, but starts with its id, or stands under a header already.
    const bool names_keys = NamesKeys(first[0]) || std::ranges::any_of(first, NamesIds);
    const bool has_name = names_.size() != first.size() && (names_keys || (!words && !IsNumberText(first[0])));
    if (options_.header || unlike_a_row || (has_name && Ascends(first)) || (!words && NameKey(first[0]) == "id")) {
      TakeLine();
      layout_.rows = announced;
      if (announced) names_.clear();
      return absl::OkStatus();
    }
    if (layout_.header_line > 0 || !HasFractions(1)) return absl::OkStatus();
    const bool counts_rows = complete_ ? announced == rows_.size() - 1 : announced >= rows_.size() - 1;
    const bool numbers_columns =
        first.size() > 3 && layout_.separator != kSpaces ? Ascends(first) : first.size() > 1 && CountsFrom(first, 0);
    if (!counts_rows && !numbers_columns) return absl::OkStatus();
    return BadInput("line ", line_numbers_[0], " may be a row, or a header that ",
                    counts_rows ? "gives the numbers of rows and weights" : "numbers the columns",
                    "; give --header if it is a header, or else --noheader");
  }

  absl::StatusOr<size_t> FindIdColumn() {
    if (const std::optional<std::string>& given = options_.id_column) {
      if (size_t column = 0; absl::SimpleAtoi(*given, &column) && column < layout_.width) return column;
      if (const auto found = std::ranges::find(names_, NameKey(*given), NameKey); found != names_.end())
        return found - names_.begin();
      return BadInput("--id_column is ", Quoted(*given),
                      ", which is neither a name in the header nor a position below ", layout_.width);
    }
    std::vector<size_t> named;
    for (size_t i = 0; i < names_.size(); ++i) {
      if (NamesIds(names_[i]) && (HoldsWords(i) || ParseWholeId(rows_[0][i]).ok())) named.push_back(i);
    }
    for (size_t i = 1; i < names_.size() && named == std::vector<size_t>{0}; ++i) {
      if (HoldsWords(i)) named.push_back(i);
    }
    if (named.size() == 1) return named[0];
    if (named.size() > 1)
      return BadInput("the columns ", Quoted(names_[named[0]]), " and ", Quoted(names_[named[1]]),
                      " may each hold the ids; name one in --id_column");

    EMBER_RETURN_IF_ERROR(CheckForRowNumbers());
    return 0;
  }

  // An error if the first column may number the rows while another holds the ids.
  absl::Status CheckForRowNumbers() {
    // Bare numbers between spaces are this import's own format.
    if (!HoldsWholeKeys(0) || (layout_.separator == kSpaces && names_.empty())) return absl::OkStatus();
    const bool unnamed = !names_.empty() && NamesRowNumbers(names_[0]);
    const bool counting = rows_.size() > 1 && (CountsFrom(ColumnOf(0), 0) || (unnamed && CountsFrom(ColumnOf(0), 1)));
    // Row numbers that were shuffled show only by the ids right after them.
    const size_t end = unnamed || counting ? layout_.width : std::min<size_t>(layout_.width, rows_.size() > 3 ? 2 : 0);
    for (size_t i = 1; i < end; ++i) {
      if (!MayHoldIds(i) || ColumnOf(i) == ColumnOf(0)) continue;
      return BadInput("the first column may hold row numbers, and column ", i, " the ids; give --id_column ", i,
                      " if so, or else --id_column 0");
    }
    if (unnamed && counting)
      layout_.notices.emplace_back(
          "the first column counts the rows and no other holds ids, so its numbers are the ids");
    return absl::OkStatus();
  }

  void ListValues() {
    const bool has_id = layout_.ids != IdKind::kRows;
    // The first row's word may hold spaces.
    if (layout_.words_may_split()) {
      while (layout_.width > 2 && !IsNumberText(rows_[0][rows_[0].size() - layout_.width + 1])) --layout_.width;
      names_.resize(std::min(names_.size(), layout_.width));
    }
    for (size_t i = 0; i < layout_.width; ++i) {
      if (has_id && i == layout_.id_column) continue;
      const bool by_name = !names_.empty() && (NamesKeys(names_[i]) || HoldsWords(i));
      const bool before_ids =
          has_id && i == 0 && (layout_.id_column == 1 || (names_.empty() && CountsFrom(ColumnOf(0), 0)));
      if ((by_name && (HoldsWords(i) || std::ranges::all_of(ColumnOf(i), IsWholeText))) ||
          (before_ids && HoldsWholeKeys(0))) {
        layout_.notices.push_back(
            absl::StrCat("column ", i, " holds row numbers, other ids or words, and is left out"));
      } else {
        layout_.values.push_back(i);
      }
    }
    layout_.counts = layout_.values.size() > 2 && !names_.empty() && names_[layout_.values.end()[-2]] == "shows" &&
                     names_[layout_.values.back()] == "clicks";
  }

  const TransferOptions& options_;
  // Whether the file has no more lines.
  const bool complete_;
  std::vector<Fields> rows_;
  std::vector<uint64_t> line_numbers_;
  Fields names_;
  TextLayout layout_;
};

}  // namespace

absl::StatusOr<TextLayout> DetectTextLayout(const std::string& path, const TransferOptions& options) {
  constexpr size_t kMostLines = 200;
  constexpr uint64_t kMostBytes = uint64_t{1} << 20;
  EMBER_ASSIGN_OR_RETURN(LineReader reader, LineReader::Open(path));
  std::vector<std::string> lines;
  std::vector<uint64_t> numbers;
  bool more = true;
  for (size_t bytes = 0; lines.size() < kMostLines && bytes < kMostBytes;) {
    absl::string_view line;
    EMBER_ASSIGN_OR_RETURN(more, NextLine(reader, line));
    const absl::string_view stripped = absl::StripAsciiWhitespace(line);
    if (!more || absl::StartsWith(stripped, kExportOpening)) break;
    if (stripped.empty() || stripped[0] == '#') continue;
    lines.emplace_back(line);
    numbers.push_back(reader.line_number());
    bytes += line.size();
  }
  if (more && lines.empty() && (options.id_column || options.ids.value_or(IdKind::kNumbers) != IdKind::kNumbers)) {
    return BadInput(Quoted(path), " is an export, whose ids need no --ids or --id_column");
  }
  absl::StatusOr<TextLayout> layout = Head(options, lines, numbers, /*complete=*/!more).Layout();
  if (!layout.ok()) return WithContext(layout.status(), Quoted(path));
  return layout;
}

}  // namespace emberps
