#include "tools/ps_train/input/record_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/status.h"
#include "tools/ps_train/input/cells.h"

namespace emberps::train {
namespace {

bool HasOddQuotes(absl::string_view text) { return std::count(text.begin(), text.end(), '"') % 2 == 1; }

}  // namespace

RecordReader::RecordReader(RecordFile file, LineReader lines) : file_(std::move(file)), lines_(std::move(lines)) {}

absl::StatusOr<RecordReader> RecordReader::Open(const RecordFile& file) {
  EMBER_ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file.path));
  return RecordReader(file, std::move(lines));
}

absl::StatusOr<bool> RecordReader::Next(absl::string_view& record) {
  do {
    EMBER_ASSIGN_OR_RETURN(const bool more, lines_.Next(record));
    if (!more) return false;
    line_number_ = lines_.line_number();
  } while (line_number_ < file_.first_line || IsBlank(record));

  if (file_.delimiter && HasQuotedCell(record, *file_.delimiter) && HasOddQuotes(record)) {
    EMBER_RETURN_IF_ERROR(ReadToClosingQuote(record));
    record = joined_;
  }
  return true;
}

bool RecordReader::IsBlank(absl::string_view line) const {
  for (const char c : line) {
    // A spreadsheet saves an empty row as its delimiters, and may quote the empty cells.
    if (absl::ascii_isspace(c) || (file_.delimiter && (c == *file_.delimiter || c == '"'))) continue;
    return !file_.delimiter && c == '#';
  }
  return true;
}

absl::Status RecordReader::ReadToClosingQuote(absl::string_view first_line) {
  joined_.assign(first_line.data(), first_line.size());
  while (joined_.size() <= kMaxLineBytes) {
    absl::string_view line;
    EMBER_ASSIGN_OR_RETURN(const bool more, lines_.Next(line));
    if (!more) break;
    absl::StrAppend(&joined_, "\n", line);
    if (HasOddQuotes(line)) return absl::OkStatus();
  }
  return AtLine(absl::InvalidArgumentError("a quote is never closed"), file_.path, line_number_);
}

}  // namespace emberps::train
