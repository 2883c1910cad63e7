#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tools/ps_train/input/files.h"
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

// The first records of a file, which are enough to tell its shape.
absl::StatusOr<std::vector<Record>> ReadHead(const RecordFile& file, size_t most = 1000);

// The first of the files with more than a header in it, or else with anything. If there is none, that is an error.
absl::StatusOr<std::string> FirstWithSamples(std::span<const DataFile> files);

// Tells formats apart by content. Any table is kCsv, and lines that fit several formats of pairs are kPaddleSigns.
absl::StatusOr<Format> DetectFormat(const std::string& path);

}  // namespace emberps::train
