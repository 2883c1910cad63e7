#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/line_reader.h"

namespace emberps::train {

// Where a file's records are, and what ends one.
struct RecordFile {
  std::string path;
  // Lines before this one are a title or a header.
  uint64_t first_line = 1;
  // Set for a table, whose quoted cells may hold line breaks. In other files a line that starts with # is a comment.
  std::optional<char> delimiter;
};

// Streams the records of a file, leaving out blank ones.
class RecordReader {
 public:
  static absl::StatusOr<RecordReader> Open(const RecordFile& file);

  // The next record, valid until the next call. False at the end.
  absl::StatusOr<bool> Next(absl::string_view& record);

  // Where the last record starts.
  uint64_t line_number() const { return line_number_; }
  double FractionRead() const { return lines_.FractionRead(); }

 private:
  RecordReader(RecordFile file, LineReader lines);
  bool IsBlank(absl::string_view line) const;
  absl::Status ReadToClosingQuote(absl::string_view first_line);

  RecordFile file_;
  LineReader lines_;
  std::string joined_;
  uint64_t line_number_ = 0;
};

}  // namespace emberps::train
