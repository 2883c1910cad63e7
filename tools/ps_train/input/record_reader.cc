#include "tools/ps_train/input/record_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/cells.h"
#include "common/status.h"

namespace emberps::train {
namespace {

bool HasOddQuotes(absl::string_view text) { return std::count(text.begin(), text.end(), '"') % 2 == 1; }

}  // namespace

RecordReader::RecordReader(RecordFile file, LineReader lines) : file_(std::move(file)), lines_(std::move(lines)) {}

absl::StatusOr<RecordReader> RecordReader::Open(const RecordFile& file) {
  EMBER_ASSIGN_OR_RETURN(LineReader lines, LineReader::Open(file.path));
  return RecordReader(file, std::move(lines));
}

absl::Status RecordReader::Limit(uint64_t begin, uint64_t end, std::function<bool(absl::string_view)> is_whole) {
  is_whole_ = std::move(is_whole);
  end_ = end;
  if (begin == 0) return absl::OkStatus();
  started_ = false;
  file_.first_line = 0;
  return lines_.Seek(begin);
}

absl::StatusOr<bool> RecordReader::Next(absl::string_view& record) {
  do {
    offset_ = lines_.offset();
    EMBER_ASSIGN_OR_RETURN(const bool more, lines_.Next(record));
    if (!more || (offset_ >= end_ && (!started_ || IsWhole(record)))) return false;
    started_ = started_ || IsWhole(record);
    line_number_ = lines_.line_number();
  } while (!started_ || line_number_ < file_.first_line || IsBlank(record) || record == file_.header);

  if (OpensQuote(record)) {
    EMBER_RETURN_IF_ERROR(ReadToClosingQuote(record));
    record = joined_;
  }
  return true;
}

bool RecordReader::OpensQuote(absl::string_view line) const {
  return file_.delimiter && HasQuotedCell(line, *file_.delimiter) && HasOddQuotes(line);
}

bool RecordReader::IsWhole(absl::string_view line) const {
  return !IsBlank(line) && !(file_.delimiter && HasOddQuotes(line)) && is_whole_(line);
}

bool RecordReader::IsBlank(absl::string_view line) const {
  for (const char c : line) {
    // A spreadsheet saves an empty row as its delimiters, and may quote the empty cells.
    if (absl::ascii_isspace(c) || (file_.delimiter && (c == *file_.delimiter || c == '"'))) continue;
    return !file_.delimiter && c == '#';
  }
  return line.empty() || !file_.delimiter || file_.empty_row_width != std::ranges::count(line, *file_.delimiter) + 1;
}

absl::Status RecordReader::ReadToClosingQuote(absl::string_view first_line) {
  joined_.assign(first_line.data(), first_line.size());
  while (joined_.size() <= kMaxLineBytes) {
    const bool beyond = lines_.offset() >= end_;
    absl::string_view line;
    EMBER_ASSIGN_OR_RETURN(const bool more, lines_.Next(line));
    if (!more) break;
    if (beyond && IsWhole(line)) {
      return AtOffset(
          absl::InvalidArgumentError("a quoted cell holds a line that reads as a sample; close its quote, or "
                                     "gzip the file so that it is not read in parts"),
          file_.path, offset_);
    }
    absl::StrAppend(&joined_, "\n", line);
    if (HasOddQuotes(line)) return absl::OkStatus();
  }
  return AtOffset(absl::InvalidArgumentError("a quote is never closed"), file_.path, offset_);
}

}  // namespace emberps::train
