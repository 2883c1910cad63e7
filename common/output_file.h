#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

struct gzFile_s;

namespace emberps {

// The last suffix of a file's name other than ".gz", in lower case, such as ".csv".
std::string SuffixOf(const std::string& path);

// That suffix, if it is of a well-known format that plain lines of numbers would not be.
std::optional<std::string> FormatPromisedBy(const std::string& path);

// A file for the user, which appears whole or not at all: it is written under another name, synced and renamed. Every
// error names the file.
class OutputFile {
 public:
  // A name that ends in ".gz" is compressed. Refuses to take the place of anything but a regular file.
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path);

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  // Unless it was committed, removes what was written.
  ~OutputFile();

  absl::Status Append(absl::string_view bytes);

  // These two are for files that are not compressed.
  absl::Status Append(OutputFile& other);
  absl::Status Overwrite(uint64_t offset, absl::string_view bytes);

  // Replaces the file of that name. No other call may follow.
  absl::Status Commit();

 private:
  OutputFile() = default;
  absl::Status Failure() const;
  absl::Status Flush();

  std::string path_;
  std::string target_;
  std::string partial_;
  int descriptor_ = -1;
  gzFile_s* stream_ = nullptr;
};

}  // namespace emberps
