#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "worker/cluster.h"
#include "worker/tables/remote_table.h"

namespace emberps {

// Goes through a table a page at a time, one server after another. It rides out restarts, but not a restore.
class RowScan {
 public:
  RowScan(Cluster& cluster, std::shared_ptr<RemoteTable> table, bool ids_only);

  // The page has at least one id, and as many values and counts as fit them. False at the end. After a failure it can
  // be called again.
  absl::StatusOr<bool> Next(v1::ScanReply& page);

 private:
  Cluster& cluster_;
  const std::shared_ptr<RemoteTable> table_;
  size_t server_ = 0;
  v1::ScanRequest request_;
};

}  // namespace emberps
