#include "common/cells.h"

#include <csv.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/status.h"

namespace emberps {
namespace {

// Most cells have no space around them, and this test is much cheaper than stripping.
[[gnu::always_inline]] inline absl::string_view Trimmed(absl::string_view cell) {
  const auto maybe_space = [](char c) { return static_cast<unsigned char>(c) <= ' '; };
  if (cell.empty() || (!maybe_space(cell.front()) && !maybe_space(cell.back()))) return cell;
  return absl::StripAsciiWhitespace(cell);
}

}  // namespace

std::string NameKey(absl::string_view name) {
  return absl::AsciiStrToLower(absl::StrReplaceAll(name, {{" ", ""}, {"_", ""}, {"-", ""}, {"\n", ""}}));
}

bool NamesIds(absl::string_view name) {
  constexpr std::array kNames = {"id", "ids", "uid", "user", "userid", "item", "itemid", "movieid"};
  const std::string key = NameKey(name);
  if (std::ranges::count(kNames, key) > 0) return true;
  if (name.size() < 3 || !key.ends_with("id")) return false;
  // A word ends before the last two letters, unlike in "paid".
  const char before = name[name.size() - 3];
  return !absl::ascii_isalpha(before) || (absl::ascii_islower(before) && name[name.size() - 2] == 'I');
}

bool HasQuotedCell(absl::string_view record, char delimiter) {
  if (delimiter == kDoubleColon) return false;
  for (size_t at = record.find('"'); at != absl::string_view::npos; at = record.find('"', at + 1)) {
    size_t start = at;
    while (delimiter != kSpaces && start > 0 && record[start - 1] == ' ') --start;
    if (start == 0 || record[start - 1] == delimiter) return true;
  }
  return false;
}

CellSplitter::CellSplitter(char delimiter) : delimiter_(delimiter), parser_(std::make_unique<csv_parser>()) { Start(); }

CellSplitter::~CellSplitter() { csv_free(parser_.get()); }

void CellSplitter::Start() {
  csv_init(parser_.get(), CSV_STRICT | CSV_STRICT_FINI);
  csv_set_delim(parser_.get(), delimiter_);
  // By default libcsv strips tabs too, which would swallow the empty cells of tab-separated text.
  csv_set_space_func(parser_.get(), [](unsigned char c) -> int { return c == ' '; });
  if (delimiter_ == kSpaces) csv_set_space_func(parser_.get(), [](unsigned char) { return 0; });
}

absl::StatusOr<std::span<const absl::string_view>> CellSplitter::Split(absl::string_view record) {
  cells_.clear();
  if (HasQuotedCell(record, delimiter_)) {
    EMBER_RETURN_IF_ERROR(SplitQuoted(delimiter_ == kSpaces ? Trimmed(record) : record));
    return cells_;
  }
  if (delimiter_ == kDoubleColon) {
    for (const absl::string_view cell : absl::StrSplit(record, "::")) cells_.push_back(Trimmed(cell));
    return cells_;
  }
  const char* start = record.data();
  for (const char& c : record) {
    if (c != delimiter_) continue;
    cells_.push_back(Trimmed({start, static_cast<size_t>(&c - start)}));
    start = &c + 1;
  }
  cells_.push_back(Trimmed(record.substr(start - record.data())));
  if (delimiter_ == kSpaces) std::erase(cells_, "");
  return cells_;
}

absl::Status CellSplitter::SplitQuoted(absl::string_view record) {
  unquoted_.clear();
  unquoted_.reserve(record.size());  // The cells point into it, so it must not move.
  const auto add_cell = [](void* text, size_t size, void* context) {
    auto& self = *static_cast<CellSplitter*>(context);
    const size_t start = self.unquoted_.size();
    if (size > 0) self.unquoted_.append(static_cast<const char*>(text), size);
    self.cells_.push_back(Trimmed({self.unquoted_.data() + start, size}));
  };
  if (csv_parse(parser_.get(), record.data(), record.size(), add_cell, nullptr, this) == record.size() &&
      csv_fini(parser_.get(), add_cell, nullptr, this) == 0) {
    return absl::OkStatus();
  }
  csv_free(parser_.get());
  Start();
  return absl::InvalidArgumentError(
      R"(a quote is out of place or is never closed; within quotes, write one as "" and not as \")");
}

}  // namespace emberps
