// The files of a sparse table that PaddlePaddle saved.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "worker/transfer/fields.h"
#include "worker/transfer/paddle_rules.h"

namespace emberps {

// One part of a row, embed_w or embedx_w, as the user describes it.
struct PaddlePart {
  size_t dim;
  PaddleRule rule;
  // The value type of the table that will take the part.
  ValueType value_type = ValueType::kFloat32;

  size_t floats() const { return dim + rule.StateFloats(dim); }
};

// The order of a line's fields, which the files do not record. With Adagrad, both give lines of the same length.
enum class PaddleLayout {
  // CtrCommonAccessor and SparseAccessor: slot unseen_days delta_score show click embed_w STATE [embedx_w STATE]
  kCommon,
  // CtrDoubleAccessor: unseen_days delta_score show click embed_w g2sum slot [g2sum embedx_w]
  kDouble,
};

struct PaddleRow {
  uint64_t id = 0;
  float unseen_days = 0;
  float shows = 0;
  float clicks = 0;
  // Each is weights, then state. The second is empty in a row under the threshold.
  std::span<const float> embed;
  std::span<const float> embedx;
};

// The shard's number in a name such as part-000-00017.gz.
std::optional<uint64_t> PaddleShardOf(const std::string& path);

// The part files at `path`: a file itself, a table's folder, or a folder with one such in it. A gap in their numbers is
// an error.
absl::StatusOr<std::vector<std::string>> ListPaddleParts(const std::string& path);

// Tells the layout of a table's parts by the values of their first lines. It is kCommon unless they show otherwise, and
// an error for a layout that is known but cannot be read.
absl::StatusOr<PaddleLayout> DetectPaddleLayout(const std::vector<std::string>& paths);

// Reads a whole file. A row is valid during its call, whose error ends the reading. `lines` tells how far it is.
using PaddleRowHandler = std::function<absl::Status(const PaddleRow& row, const LineReader& lines)>;
absl::Status ReadPaddlePart(const std::string& path, const PaddlePart& embed, const PaddlePart& embedx,
                            const PaddleRowHandler& on_row, PaddleLayout layout);

}  // namespace emberps
