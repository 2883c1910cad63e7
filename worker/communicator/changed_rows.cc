#include "worker/communicator/changed_rows.h"

#include <map>

#include "worker/tables/row_io.h"

namespace emberps {

absl::Status FetchChangedRows(Cluster& cluster, std::span<const WantedRows> wanted, const RetryPolicy& policy,
                              RowsHandler on_rows) {
  std::vector<TableRows> batch;
  batch.reserve(wanted.size());
  for (const WantedRows& rows : wanted) batch.push_back({rows.table, rows.ids});
  // By table and server. A table that changed between two of its messages has no one version.
  std::map<std::pair<size_t, size_t>, uint64_t> versions;
  // Versions are random, so after a rescale a retired server's version does not match a new server's.
  const auto begin = [&](size_t servers) {
    versions.clear();
    for (const WantedRows& rows : wanted) {
      if (rows.versions != nullptr) rows.versions->resize(servers);
    }
  };
  const auto ask = [&](size_t server, const Routing::Slice& slice, v1::ReadRequest::Block& block) {
    if (const std::vector<uint64_t>* known = wanted[slice.table].versions) block.set_known_version((*known)[server]);
  };
  const auto take = [&](size_t server, const Routing::Slice& slice, const v1::ReadReply::Block& block,
                        std::span<const float> values) {
    uint64_t& version = versions.try_emplace({slice.table, server}, block.version()).first->second;
    if (version != block.version()) version = 0;
    wanted[slice.table].table->lr = block.lr();
    if (!values.empty()) on_rows(slice.table, slice.positions, values);
  };
  EMBER_RETURN_IF_ERROR(ReadBlocks(cluster, batch, v1::ReadRequest::INITIAL_VALUE, policy, {begin, ask, take}));
  for (const auto& [part, version] : versions) {
    if (std::vector<uint64_t>* known = wanted[part.first].versions) (*known)[part.second] = version;
  }
  return absl::OkStatus();
}

}  // namespace emberps
