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
// The same for the line that starts at `offset`, which it reads the file to find.
absl::Status AtOffset(const absl::Status& status, const std::string& path, uint64_t offset);

// Streams the lines of a text file, plain or gzipped, ended by LF, CRLF or CR. Every error names the file.
class LineReader {
 public:
  // Refuses what is not text in an ASCII-compatible encoding, and pipes, which cannot be read twice.
  static absl::StatusOr<LineReader> Open(const std::string& path);

  // The next line without its ending or a byte-order mark, valid until the next call. False at the end.
  absl::StatusOr<bool> Next(absl::string_view& line);

  // Goes on with the first line that starts at `offset` or later, which is above 0. It is slow in a gzipped file.
  absl::Status Seek(uint64_t offset);

  // The number of the last line returned, counted from 1, or from a Seek.
  uint64_t line_number() const { return line_number_; }
  // Where the next line starts, in the text.
  uint64_t offset() const { return read_ - unread().size(); }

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
  // The offset of `end_` in the text.
  uint64_t read_ = 0;
  bool drained_ = false;
  bool sought_ = false;
  char terminator_ = '\n';
  uint64_t line_number_ = 0;
};

}  // namespace emberps
