#include "worker/tables/row_scan.h"

#include "rpc/calls.h"

namespace emberps {

RowScan::RowScan(Cluster& cluster, std::shared_ptr<RemoteTable> table, bool ids_only)
    : cluster_(cluster), table_(std::move(table)) {
  *request_.mutable_table() = table_->Ref();
  request_.set_ids_only(ids_only);
  request_.set_origin(cluster.origin());
}

absl::StatusOr<bool> RowScan::Next(v1::ScanReply& page) {
  while (server_ < cluster_.size()) {
    EMBER_ASSIGN_OR_RETURN(page, CallOne(cluster_, server_, kScan, request_, cluster_.retry_policy()));
    if (page.origin() != request_.origin()) return absl::AbortedError("the servers have gone on to another checkpoint");
    const size_t ids = page.ids().size() / sizeof(uint64_t);
    if (page.values().size() != (request_.ids_only() ? 0 : ids * table_->dim * sizeof(float)) ||
        (!page.counts().empty() && page.counts().size() != ids * sizeof(Tally))) {
      return absl::InternalError(
          absl::StrCat("server ", cluster_.link(server_).address(), ": its rows have another size than the table's"));
    }
    if (page.done()) ++server_;
    request_.set_as_of(page.done() ? 0 : page.as_of());
    request_.set_first_hash(page.done() ? 0 : page.next_hash());
    if (ids > 0) return true;
  }
  return false;
}

}  // namespace emberps
