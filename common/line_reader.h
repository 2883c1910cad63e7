#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

struct gzFile_s;

namespace emberps {

inline constexpr size_t kMaxLineBytes = size_t{16} << 20;

// `status` with the file and the line before its message.
absl::Status AtLine(const absl::Status& status, const std::string& path, uint64_t line);

// Streams the lines of a text file, plain or gzipped, ended by LF, CRLF or CR. Every error names the file.
class LineReader {
 public:
  // Refuses what is not text in an ASCII-compatible encoding, and pipes, which cannot be read twice.
  static absl::StatusOr<LineReader> Open(const std::string& path);

  // The next line without its ending or a byte-order mark, valid until the next call. False at the end.
  absl::StatusOr<bool> Next(absl::string_view& line);

  // The number of the last line returned, counted from 1.
  uint64_t line_number() const { return line_number_; }

  // How much of the file the lines so far make up, from 0 to 1.
  double FractionRead() const;

 private:
  struct Closer {
    void operator()(gzFile_s* file) const;
  };

  LineReader() = default;
  absl::string_view unread() const { return {buffer_.data() + begin_, end_ - begin_}; }
  absl::Status Refill();

  std::string path_;
  uint64_t file_bytes_ = 0;
  std::unique_ptr<gzFile_s, Closer> file_;
  std::string buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool drained_ = false;
  char terminator_ = '\n';
  uint64_t line_number_ = 0;
};

}  // namespace emberps
