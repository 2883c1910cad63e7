#pragma once

#include <cstdint>
#include <functional>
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
  // A record that equals this one is left out, since files that were joined repeat their header.
  std::string header;
  // If set, a row of so many empty cells is a sample. Leaving it out would shift the predictions below it.
  std::optional<int64_t> empty_row_width;
};

// Streams the records of a file, leaving out blank ones.
class RecordReader {
 public:
  static absl::StatusOr<RecordReader> Open(const RecordFile& file);

  // Keeps to the records from the first whole one at `begin` or later, up to the first whole one at `end` or later.
  // `is_whole` must refuse the lines inside a quoted cell, which cannot be told by their place.
  absl::Status Limit(uint64_t begin, uint64_t end, std::function<bool(absl::string_view)> is_whole);

  // The next record, valid until the next call. False at the end.
  absl::StatusOr<bool> Next(absl::string_view& record);

  // Where the last record starts. The line is known only when reading from the file's start.
  uint64_t offset() const { return offset_; }
  uint64_t line_number() const { return line_number_; }
  double FractionRead() const { return lines_.FractionRead(); }

 private:
  RecordReader(RecordFile file, LineReader lines);
  bool IsBlank(absl::string_view line) const;
  bool OpensQuote(absl::string_view line) const;
  bool IsWhole(absl::string_view line) const;
  absl::Status ReadToClosingQuote(absl::string_view first_line);

  RecordFile file_;
  LineReader lines_;
  std::string joined_;
  uint64_t offset_ = 0;
  uint64_t line_number_ = 0;
  std::function<bool(absl::string_view)> is_whole_;
  uint64_t end_ = UINT64_MAX;
  bool started_ = true;
};

}  // namespace emberps::train
