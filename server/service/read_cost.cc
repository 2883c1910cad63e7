#include "server/service/read_cost.h"

#include <algorithm>

#include "common/limits.h"
#include "common/table_spec.h"

namespace emberps::server {

size_t ReadCost::Of(const v1::ReadRequest& request, Node& node) {
  // Its key, and its place in the cache's lists.
  constexpr size_t kBytesPerId = 32;
  size_t bytes = 0;
  for (const v1::ReadRequest::Block& block : request.blocks()) {
    const size_t row_bytes = DimOf(block.table(), request.origin(), node) * sizeof(float);
    const size_t ids = block.ids().size() / sizeof(uint64_t);
    // An empty bag has a row in the reply too, and the reply exists twice while it is encoded.
    const size_t rows = std::max(ids, block.bag_sizes().size() / sizeof(uint32_t));
    bytes += ids * kBytesPerId + rows * 2 * row_bytes;
  }
  return bytes;
}

size_t ReadCost::DimOf(const v1::TableRef& table, uint64_t origin, Node& node) {
  constexpr uint64_t kDimMask = 0xFFFF;
  static_assert(kMaxDim <= kDimMask);
  const uint64_t tag = table.id() & ~kDimMask;
  std::atomic<uint64_t>& slot = dims_[table.id() % dims_.size()];
  if (const uint64_t known = slot; tag != 0 && (known & ~kDimMask) == tag) return known & kDimMask;

  v1::FindTableRequest request;
  *request.mutable_table() = table;
  request.set_origin(origin);
  v1::TableInfo info;
  // The read itself will say what is wrong.
  if (!node.FindTable(request, info, Clock::now()).ok()) return 0;
  const size_t dim = RowDim(info.spec());
  if (tag != 0) slot = tag | dim;
  return dim;
}

}  // namespace emberps::server
