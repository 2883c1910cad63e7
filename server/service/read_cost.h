#pragma once

#include <array>
#include <atomic>

#include "server/service/node.h"

namespace emberps::server {

// Tells the memory that a read will take before it is made. Thread-safe.
class ReadCost {
 public:
  size_t Of(const v1::ReadRequest& request, Node& node);

 private:
  size_t DimOf(const v1::TableRef& table, uint64_t origin, Node& node);

  // Spares most reads a look at the catalog. Each is a table's id, with its dimension in place of the lowest 16 bits.
  std::array<std::atomic<uint64_t>, 1024> dims_{};
};

}  // namespace emberps::server
