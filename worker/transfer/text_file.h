// Rows as lines of text.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/output_file.h"
#include "worker/transfer/fields.h"

namespace emberps {

class TextWriter {
 public:
  static absl::StatusOr<TextWriter> Create(const std::string& path, const SparseSpec& spec);

  absl::Status Write(const RowBatch& batch);
  // Makes the file appear.
  absl::Status Finish();

 private:
  TextWriter(std::unique_ptr<OutputFile> file, size_t dim) : file_(std::move(file)), dim_(dim) {}

  std::unique_ptr<OutputFile> file_;
  size_t dim_;
  uint64_t rows_ = 0;
};

// Reads a whole file whose rows must fit `table`, if there is one, and returns the definition that they go under.
absl::StatusOr<SparseSpec> ReadText(const std::string& path, const std::optional<SparseSpec>& table,
                                    const RowHandler& on_rows);

}  // namespace emberps
