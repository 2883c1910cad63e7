#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "common/shard.h"
#include "server/table/catalog.h"

namespace emberps::server {

// The rows that one request names, table by table, as keys of the cache. It points into the request.
class RequestRows {
 public:
  struct Block {
    std::shared_ptr<Table> table;
    std::span<const uint64_t> ids;
    // The position among all the keys of its first row.
    uint32_t begin;
  };

  // Checks that the table exists, and that the ids are whole, of this shard and not too many.
  absl::Status Add(const Catalog& catalog, Shard shard, const v1::TableRef& ref, const std::string& packed_ids);
  // Takes the last block's rows out again, and leaves it empty.
  void EmptyLastBlock();

  const std::vector<Block>& blocks() const { return blocks_; }
  std::span<const RowKey> keys() const { return keys_; }

  // Cuts ascending `positions`, which count from key `first`, into runs of one block each. `visit` gets the block's
  // number and the bounds of the run.
  template <class Visit>
  void ForEachRun(std::span<const uint32_t> positions, size_t first, Visit visit) const {
    for (size_t begin = 0, end = 0; begin < positions.size(); begin = end) {
      const auto block = std::ranges::upper_bound(blocks_, first + positions[begin], {}, &Block::begin) - 1;
      end = std::ranges::lower_bound(positions, block->begin + block->ids.size() - first) - positions.begin();
      visit(static_cast<size_t>(block - blocks_.begin()), begin, end);
    }
  }

 private:
  std::vector<Block> blocks_;
  std::vector<RowKey> keys_;
};

}  // namespace emberps::server
