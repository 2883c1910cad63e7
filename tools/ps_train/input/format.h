#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tools/ps_train/input/record_reader.h"

namespace emberps::train {

// Criteo, Avazu and MovieLens are tables, like kCsv, whose columns' roles are known.
enum class Format { kCsv, kCriteo, kAvazu, kMovieLens, kLibFm, kLibFfm, kPaddleSlots, kPaddleSigns };

absl::StatusOr<Format> ParseFormat(absl::string_view name);
absl::string_view FormatName(Format format);
bool IsTable(Format format);

struct Record {
  uint64_t line = 0;
  std::string text;
};

// The first records of a file, which are enough to tell its layout. A file with none is an error.
absl::StatusOr<std::vector<Record>> ReadHead(const RecordFile& file);

// Tells formats apart by content; any table is kCsv. Where the content fits several, the error asks for --format.
absl::StatusOr<Format> DetectFormat(const std::string& path);

}  // namespace emberps::train
