// Looking over an input before its columns have roles.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "tools/ps_train/input/files.h"
#include "tools/ps_train/input/record_reader.h"

namespace emberps::train {

struct FileVisitor {
  RecordFile file;
  std::function<void(absl::string_view record)> visit;
};

// Visits every record of a small input, and a bounded number from all over a large one.
absl::Status Prescan(std::span<const DataFile> files,
                     const std::function<absl::StatusOr<FileVisitor>(const std::string& path)>& visitor_of);

// The same for files without headers.
absl::Status PrescanLines(std::span<const DataFile> files, const std::function<void(absl::string_view line)>& visit);

}  // namespace emberps::train
