#pragma once

#include "absl/status/status.h"
#include "common/shard.h"
#include "emberps_v1/rows.pb.h"
#include "server/storage/cache/row_cache.h"
#include "server/table/catalog.h"

namespace emberps::server {

// About how much memory ReadRows and its reply will take.
size_t ReadCost(const Catalog& catalog, const v1::ReadRequest& request);

// Answers a pull or a lookup, or only warms the cache. Each row is read whole, but changes may land between two rows.
absl::Status ReadRows(const Catalog& catalog, Shard shard, RowCache& cache, const v1::ReadRequest& request,
                      v1::ReadReply& reply);

// Answers a scan from the store alone, which must have the table as of the request's `as_of`.
absl::Status ScanRows(const Catalog& catalog, const RowStore& store, const v1::ScanRequest& request,
                      v1::ScanReply& reply);

}  // namespace emberps::server
