#include "tools/ps_train/input/cells.h"

#include "absl/strings/ascii.h"
#include "common/status.h"

namespace emberps::train {
namespace {

// Most cells have no space around them, and this test is much cheaper than stripping.
absl::string_view Trimmed(absl::string_view cell) {
  const auto maybe_space = [](char c) { return static_cast<unsigned char>(c) <= ' '; };
  if (cell.empty() || (!maybe_space(cell.front()) && !maybe_space(cell.back()))) return cell;
  return absl::StripAsciiWhitespace(cell);
}

}  // namespace

bool HasQuotedCell(absl::string_view record, char delimiter) {
  for (size_t at = record.find('"'); at != absl::string_view::npos; at = record.find('"', at + 1)) {
    size_t start = at;
    while (start > 0 && record[start - 1] == ' ') --start;
    if (start == 0 || record[start - 1] == delimiter) return true;
  }
  return false;
}

CellSplitter::CellSplitter(char delimiter) : delimiter_(delimiter) { Start(); }

CellSplitter::~CellSplitter() { csv_free(&parser_); }

void CellSplitter::Start() {
  csv_init(&parser_, CSV_STRICT | CSV_STRICT_FINI);
  csv_set_delim(&parser_, delimiter_);
  // By default libcsv strips tabs too, which would swallow the empty cells of tab-separated text.
  csv_set_space_func(&parser_, [](unsigned char c) -> int { return c == ' '; });
}

absl::StatusOr<std::span<const absl::string_view>> CellSplitter::Split(absl::string_view record) {
  cells_.clear();
  if (HasQuotedCell(record, delimiter_)) {
    EMBER_RETURN_IF_ERROR(SplitQuoted(record));
    return cells_;
  }
  const char* start = record.data();
  for (const char& c : record) {
    if (c != delimiter_) continue;
    cells_.push_back(Trimmed({start, static_cast<size_t>(&c - start)}));
    start = &c + 1;
  }
  cells_.push_back(Trimmed(record.substr(start - record.data())));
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
  if (csv_parse(&parser_, record.data(), record.size(), add_cell, nullptr, this) == record.size() &&
      csv_fini(&parser_, add_cell, nullptr, this) == 0) {
    return absl::OkStatus();
  }
  csv_free(&parser_);
  Start();
  return absl::InvalidArgumentError("a quote is out of place or is never closed");
}

}  // namespace emberps::train
