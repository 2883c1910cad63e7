// Rows as lines of text.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/output_file.h"
#include "worker/transfer/fields.h"
#include "worker/transfer/text_layout.h"

namespace emberps {

class TextWriter {
 public:
  // With a separator other than kSpaces it writes a plain table under a header, without the definition or the last
  // line.
  static absl::StatusOr<TextWriter> Create(const std::string& path, const SparseSpec& spec, char separator = kSpaces);

  absl::Status Write(const RowBatch& batch);
  // Makes the file appear.
  absl::Status Finish();

 private:
  TextWriter(std::unique_ptr<OutputFile> file, size_t dim, char separator)
      : file_(std::move(file)), dim_(dim), separator_(1, separator) {}

  std::unique_ptr<OutputFile> file_;
  size_t dim_;
  std::string separator_;
  uint64_t rows_ = 0;
};

// Reads a whole file whose rows must fit `table`, if there is one, and returns the definition that they go under.
absl::StatusOr<SparseSpec> ReadText(const std::string& path, const TextLayout& layout,
                                    const std::optional<SparseSpec>& table, const RowHandler& on_rows);

}  // namespace emberps
