#pragma once

#include <string>
#include <vector>

#include "server/table/table.h"

namespace emberps::server {

// Turns a table's stored rows into those of a serving copy.
class ServingCopy {
 public:
  // A dense table stays float32: it is small, and every prediction depends on it.
  ServingCopy(const v1::StoredTable& stored, v1::ValueType type);

  const Table& table() const { return to_; }

  // Valid until the next call. Empty for a row without weights.
  absl::string_view Convert(absl::string_view row);

 private:
  const Table from_;
  const Table to_;
  std::vector<float> weights_;
  std::string row_;
};

}  // namespace emberps::server
