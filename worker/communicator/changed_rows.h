#pragma once

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/cluster.h"
#include "worker/tables/remote_table.h"

namespace emberps {

// Rows of which a worker wants the latest values.
struct WantedRows {
  RemoteTable* table;
  // Distinct.
  std::span<const uint64_t> ids;
  // For a caller that always wants the same ids: the version that it has of each server's part, or 0. Otherwise null.
  std::vector<uint64_t>* versions;
};

// Gets the index of a WantedRows, positions among its ids, and one row for each position.
using RowsHandler = absl::FunctionRef<void(size_t, std::span<const uint32_t>, std::span<const float>)>;

// Asks each server once, and hands over all but the parts whose version is known. Updates the versions and each
// table's learning rate.
absl::Status FetchChangedRows(Cluster& cluster, std::span<const WantedRows> wanted, const RetryPolicy& policy,
                              RowsHandler on_rows);

}  // namespace emberps
