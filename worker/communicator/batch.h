#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/row_sums.h"
#include "worker/tables/routing.h"

namespace emberps {

// The gradients of one step or several, summed by table and id. Sizes and values have been checked.
class Batch {
 public:
  struct Entry {
    std::shared_ptr<RemoteTable> table;
    RowSums sums;
  };

  void AddSparse(const std::shared_ptr<RemoteTable>& table, std::span<const uint64_t> ids,
                 std::span<const float> gradients, std::span<const Tally> tallies);
  void AddDense(const std::shared_ptr<RemoteTable>& table, std::span<const float> gradients);
  void Merge(Batch other);
  void Divide(size_t divisor);

  // Takes out the gradients of tables that this worker has dropped, and names one of them.
  absl::Status RemoveDropped();

  const std::vector<Entry>& entries() const { return entries_; }
  std::vector<TableRows> Rows() const;

 private:
  RowSums& SumsOf(const std::shared_ptr<RemoteTable>& table);

  std::vector<Entry> entries_;
  absl::flat_hash_map<const RemoteTable*, size_t> index_of_;
};

}  // namespace emberps
