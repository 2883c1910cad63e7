// The files of one input, and which parts of them each reader takes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/ps_train/data/dataset.h"

namespace emberps::train {

struct DataFile {
  std::string path;
  uint64_t bytes = 0;
};

// The files that `names` stand for, each once, and at least one. A name is a file, a folder, a glob, or several of
// these between commas. Folders and globs leave out what starts with "_" or ".", as Spark's markers do.
absl::StatusOr<std::vector<DataFile>> ListFiles(std::span<const std::string> names);

// An input up to this size is read whole by everyone.
inline constexpr uint64_t kSmallInputBytes = uint64_t{16} << 20;
bool IsSmall(std::span<const DataFile> files);

// The records of a file that start within a range of its bytes.
struct Piece {
  size_t file = 0;
  uint64_t bytes = 0;
  uint64_t begin = 0;
  uint64_t end = UINT64_MAX;
  // A reader takes this part of the records, as a range within 0 to 1.
  double from = 0;
  double to = 1;
};

std::vector<Piece> WholeFiles(std::span<const DataFile> files);

// The files in pieces of about a mebibyte, in order. A gzipped file cannot be entered midway, and stays whole.
std::vector<Piece> CutFiles(std::span<const DataFile> files);

// An equal part of the bytes, from all over the input and in its order. At most two pieces are shared with others.
std::vector<Piece> PiecesOf(std::vector<Piece> all, Share share);

}  // namespace emberps::train
