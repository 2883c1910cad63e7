// Rows as the tensors "ids" and "weights", and perhaps "shows" and "clicks".
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/output_file.h"
#include "worker/transfer/fields.h"
#include "worker/transfer/safetensors_header.h"

namespace emberps {

// The number of rows is known only at the end. So the writer reserves aligned room for the header and writes the ids
// after it. The other tensors go to temporary files until then.
class SafetensorsWriter {
 public:
  static absl::StatusOr<SafetensorsWriter> Create(const std::string& path, const SparseSpec& spec);

  absl::Status Write(const RowBatch& batch);
  // Makes the file appear.
  absl::Status Finish();

 private:
  SafetensorsWriter() = default;
  absl::StatusOr<std::string> HeaderFor(uint64_t rows);

  SafetensorsHeader header_;
  // One file per tensor. The others are appended to the first at the end.
  std::vector<std::unique_ptr<OutputFile>> files_;
  size_t dim_ = 0;
  uint64_t rows_ = 0;
};

// Reads a whole safetensors or .npy file, under the same contract as ReadText. With `numbered`, the rows' numbers are
// their ids.
absl::StatusOr<SparseSpec> ReadSafetensors(const std::string& path, bool numbered,
                                           const std::optional<SparseSpec>& table, const RowHandler& on_rows);

}  // namespace emberps
