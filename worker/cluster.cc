#include "worker/cluster.h"

#include <algorithm>

#include "common/refusal.h"
#include "common/shard.h"
#include "rpc/calls.h"
#include "worker/notice.h"

namespace emberps {

Cluster::Cluster(const std::vector<std::string>& addresses, Connector connector, const CommunicatorSettings& settings,
                 Health& health)
    : RpcClient(addresses, std::move(connector)),
      addresses_(addresses),
      policy_{.deadline = Milliseconds(settings.rpc_deadline), .retries = settings.rpc_retry_times},
      health_(health),
      next_notices_(addresses.size()) {}

void Cluster::ChangeOrigin(uint64_t from, uint64_t to) {
  if (from == to) return;
  // The count rises before and after the change, so that reads between two equal counts are all of one checkpoint.
  ++origin_changes_;
  origin_.compare_exchange_strong(from, to);
  ++origin_changes_;
}

absl::Status Cluster::Reach(Origins origins, const RetryPolicy& policy) {
  v1::StatusRequest request;
  request.set_brief(true);
  EMBER_ASSIGN_OR_RETURN(auto statuses, CallEach(*this, Servers(), kStatus, request, policy));
  if (!CheckAgreement(statuses, origins).ok()) {
    // The servers do not answer at one instant, so a switch in between can make them seem to differ.
    EMBER_ASSIGN_OR_RETURN(statuses, CallEach(*this, Servers(), kStatus, request, policy));
    EMBER_RETURN_IF_ERROR(CheckAgreement(statuses, origins));
  }
  const size_t limit = std::ranges::min_element(statuses, {}, &v1::ServerStatus::max_write_bytes)->max_write_bytes();
  for (size_t known = max_write_bytes_; limit < known && !max_write_bytes_.compare_exchange_weak(known, limit);) {
  }
  ChangeOrigin(origin_, statuses.front().origin());
  return absl::OkStatus();
}

absl::Status Cluster::CheckAgreement(const std::vector<v1::ServerStatus>& statuses, Origins origins) {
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
  }
  return absl::OkStatus();
}

absl::Status Cluster::Announce(std::optional<size_t> server, const RetryPolicy& policy) {
  v1::WriteRequest request;
  request.mutable_connect();
  return CallEach(*this, Servers(server), kWrite, request, policy).status();
}

absl::Status Cluster::Depart() {
  v1::WriteRequest request;
  request.mutable_disconnect();
  return CallEach(*this, Servers(), kWrite, request, policy_).status();
}

void Cluster::OnLongWait(size_t server, absl::string_view cause) {
  const MutexLock lock(notice_mutex_);
  if (Clock::now() < next_notices_[server]) return;
  next_notices_[server] = Clock::now() + std::chrono::seconds(10);
  Notice("waiting for server ", link(server).address(), ": ", cause);
}

absl::Status Cluster::OnGiveUp(const FailedCall& call, const absl::Status& error) {
  if (ReasonOf(error) == v1::Refusal::HISTORY_LOST) return OnHistoryLost(call, error.message());
  return WithContext(call.policy.needs_reason ? error : absl::Status(error.code(), error.message()),
                     "server " + link(call.server).replicas()[call.replica].address);
}

absl::Status Cluster::OnHistoryLost(const FailedCall& call, absl::string_view message) {
  const size_t server = call.server;
  if (!repair_) {
    return health_.Update(absl::DataLossError(absl::StrCat("server ", link(server).address(), ": ", message,
                                                           "; FLAGS_communicator_allow_data_loss=1 would go on")));
  }
  return link(server).AcceptLoss(call.sent_under, [&] {
    Notice("warning: going on although server ", link(server).address(), " has lost data: ", message);
    return repair_(server);
  });
}

}  // namespace emberps
