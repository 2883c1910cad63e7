// A sparse table's rows to and from files, in bounded memory. docs/checkpoints.md describes the formats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "emberps/table.h"

namespace emberps {

class Worker;

enum class FileFormat { kText, kSafetensors };

// What an import takes for a row's id.
enum class IdKind {
  kNumbers,
  // HashString of the id's text.
  kStrings,
  // The file has no ids, and its rows are numbered from 0.
  kRows,
};

struct TransferProgress {
  // An import first checks its whole input, and then counts from 0 again.
  bool checking = false;
  // In rows. The total may be an estimate.
  uint64_t done = 0;
  uint64_t total = 0;
};

// Called on the caller's thread after every few megabytes. An error from it ends the transfer.
using OnTransfer = std::function<absl::Status(const TransferProgress&)>;

struct TransferOptions {
  // By default an import goes by the content, and an export by the name: ".safetensors", ".csv", ".tsv", or else text.
  // An export refuses a name that promises another format, such as ".parquet".
  std::optional<FileFormat> format;
  OnTransfer on_progress;

  // These say what an import cannot tell from a file that no export wrote. Its error then names the one to set.
  std::optional<IdKind> ids;
  // A name in the header, or a position from 0.
  std::optional<std::string> id_column;
  // Whether the first line is not a row.
  std::optional<bool> header;
};

// Writes the table's definition, ids and weights, and its shows and clicks if it keeps them, as SparseTable::Scan reads
// them. The file appears whole or not at all. Returns the number of rows.
absl::StatusOr<uint64_t> Export(const SparseTable& table, const std::string& path, const TransferOptions& options = {});

struct Imported {
  uint64_t rows = 0;
  // What was assumed of the input, and what it holds that the tables could not take, a sentence each.
  std::vector<std::string> notices;
};

// Assigns the file's rows, and leaves the table's others. A missing table is created, with the definition in the file
// if there is one. An error in the file is found before anything changes. One worker calls it.
absl::StatusOr<Imported> Import(Worker& worker, const std::string& table, const std::string& path,
                                const TransferOptions& options = {});

// What PaddlePaddle's files do not record: the table's accessor settings, with Paddle's defaults.
struct PaddleOptions {
  // Required. With 0 there is no second table.
  std::optional<size_t> embedx_dim;
  // "naive", "adagrad", "std_adagrad", "adam" or "shared_adam", or Paddle's own name, such as "SparseAdamSGDRule".
  std::string rule = "adagrad";
  // If embedx_w has another rule than embed_w.
  std::optional<std::string> embedx_rule;
  // In Paddle's terms. By default 0.05, or 0.001 for the Adam rules.
  std::optional<double> lr;
  double initial_g2sum = 3;
  double embedx_threshold = 10;
  OnTransfer on_progress;
};

// As Import, for a sparse table that PaddlePaddle saved: a folder of part files, or one of them. It fills the tables
// `table`.embed_w, of one weight, and `table`.embedx_w. docs/training.md says what is carried over.
absl::StatusOr<Imported> ImportPaddle(Worker& worker, const std::string& table, const std::string& path,
                                      const PaddleOptions& options);

}  // namespace emberps
