#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "worker/cluster.h"
#include "worker/tables/remote_table.h"

namespace emberps {

// Goes through a table a page at a time, one server after another. It rides out restarts and rescales, but not a
// restore.
class RowScan {
 public:
  RowScan(Cluster& cluster, std::shared_ptr<RemoteTable> table, bool ids_only);

  // The page has at least one id, and as many values and counts as fit them. False at the end. After a failure it can
  // be called again.
  absl::StatusOr<bool> Next(v1::ScanReply& page);

 private:
  absl::Status ReadPage(ServerSet& set, v1::ScanReply& page);

  Cluster& cluster_;
  const std::shared_ptr<RemoteTable> table_;
  bool done_ = false;
  // The set of servers that gave the request's `as_of`.
  uint64_t set_ = 0;
  v1::ScanRequest request_;
};

}  // namespace emberps
