#include "worker/rpc/cluster.h"

#include <numeric>

#include "common/random_id.h"
#include "common/shard.h"
#include "worker/notice.h"
#include "worker/rpc/calls.h"

namespace emberps {

Cluster::Cluster(const std::vector<std::string>& addresses, Connector connector, const CommunicatorSettings& settings,
                 Health& health)
    : addresses_(addresses),
      connector_(std::move(connector)),
      client_(RandomId()),
      patience_{.deadline = Milliseconds(settings.rpc_deadline), .retries = settings.rpc_retry_times},
      health_(health) {
  for (const std::string& address : addresses) links_.emplace_back(address, client_, connector_);
}

std::vector<size_t> Cluster::Servers(std::optional<size_t> only) const {
  std::vector<size_t> servers(only ? 1 : size());
  std::iota(servers.begin(), servers.end(), only.value_or(0));
  return servers;
}

void Cluster::ChangeOrigin(uint64_t from, uint64_t to) {
  if (from == to) return;
  // Counted on both sides, so that no read of the new checkpoint can lie between two equal counts with one of the old.
  ++origin_changes_;
  origin_.compare_exchange_strong(from, to);
  ++origin_changes_;
}

absl::Status Cluster::Reach(Origins origins, const Patience& patience) {
  // The servers do not answer at one instant, so a switch in between can make them seem to differ.
  const absl::Status status = ReachOnce(origins, patience);
  return absl::IsFailedPrecondition(status) ? ReachOnce(origins, patience) : status;
}

absl::Status Cluster::ReachOnce(Origins origins, const Patience& patience) {
  v1::StatusRequest request;
  request.set_brief(true);
  EMBER_ASSIGN_OR_RETURN(const auto statuses, CallEach(*this, Servers(), kStatus, request, patience));
  size_t max_write_bytes = SIZE_MAX;
  for (uint32_t server = 0; server < size(); ++server) {
    const v1::ServerStatus& status = statuses[server];
    const Shard listed{server, static_cast<uint32_t>(size())};
    if (const Shard actual{status.shard(), status.num_shards()}; actual != listed) {
      return absl::InvalidArgumentError(absl::StrCat("server ", link(server).address(), ": it is shard ",
                                                     actual.ToString(), ", but is listed as shard ", listed.ToString(),
                                                     ": list every server, in shard order"));
    }
    const uint64_t wanted = statuses.front().origin();
    if (origins == Origins::kSame && status.origin() != wanted &&
        (wanted == 0 || status.serving().other_origin() != wanted)) {
      return absl::FailedPreconditionError(absl::StrCat(
          "servers ", link(0).address(), " and ", link(server).address(),
          status.has_serving() ? " serve different checkpoints: ps_ctl serve puts one on all of them"
                               : " have restored different things: ps_ctl restore puts one checkpoint on all of them"));
    }
    max_write_bytes = std::min<size_t>(max_write_bytes, status.max_write_bytes());
  }
  max_write_bytes_ = max_write_bytes;
  ChangeOrigin(origin_, statuses.front().origin());
  return absl::OkStatus();
}

absl::Status Cluster::Announce(std::optional<size_t> server, const Patience& patience) {
  v1::WriteRequest request;
  request.mutable_connect();
  return CallEach(*this, Servers(server), kWrite, request, patience).status();
}

absl::Status Cluster::Depart() {
  v1::WriteRequest request;
  request.mutable_disconnect();
  return CallEach(*this, Servers(), kWrite, request, patience_).status();
}

absl::Status Cluster::OnDataLoss(size_t server, const Link::View& sent_under, absl::string_view message) {
  if (!repair_) {
    return health_.Note(absl::DataLossError(absl::StrCat("server ", link(server).address(), ": ", message,
                                                         "; FLAGS_communicator_allow_data_loss=1 would go on")));
  }
  return link(server).AcceptLoss(sent_under, [&] {
    Notice("warning: going on although server ", link(server).address(), " has lost data: ", message);
    return repair_(server);
  });
}

}  // namespace emberps
