#include "worker/server_set.h"

#include <algorithm>

#include "common/refusal.h"
#include "common/shard.h"
#include "rpc/calls.h"
#include "worker/notice.h"

namespace emberps {
namespace {

constexpr absl::string_view kEndedByRestore = "a restore has ended this job";

absl::Status LossError(const std::string& cause) {
  return absl::DataLossError(cause + "; FLAGS_communicator_allow_data_loss=1 would go on");
}

}  // namespace

ServerSet::ServerSet(const Directory& directory, ClientState& client)
    : RpcClient(directory, client.id),
      client_(client),
      settlements_(size(), absl::FailedPreconditionError("this client has not connected")),
      identities_(size()),
      server_origins_(size()),
      next_notices_(size()) {}

void ServerSet::ChangeOrigin(uint64_t from, uint64_t to) {
  if (from == to) return;
  // The count rises before and after the change, so that reads between two equal counts are all of one checkpoint.
  ++client_.origin_changes;
  client_.origin.compare_exchange_strong(from, to);
  ++client_.origin_changes;
}

absl::StatusOr<ServerSet::Inspection> ServerSet::Inspect(const RetryPolicy& policy) {
  const v1::StatusRequest request = BriefStatusRequest();
  EMBER_ASSIGN_OR_RETURN(auto first, CallEach(*this, Servers(), kStatus, request, policy));
  EMBER_RETURN_IF_ERROR(CheckOrder(first));
  if (FindStrangers(first, first).empty() && HaveOneOrigin(first)) return Inspection{std::move(first)};
  // The servers do not answer at one instant, so a change in between can make them seem to differ.
  Inspection second;
  EMBER_ASSIGN_OR_RETURN(second.statuses, CallEach(*this, Servers(), kStatus, request, policy));
  EMBER_RETURN_IF_ERROR(CheckOrder(second.statuses));
  second.strangers = FindStrangers(first, second.statuses);
  return second;
}

absl::Status ServerSet::Accept(const Inspection& inspection, Origins origins) {
  const std::vector<v1::ServerStatus>& statuses = inspection.statuses;
  if (origins == Origins::kSame) {
    EMBER_RETURN_IF_ERROR(CheckTogether(statuses, inspection.strangers, AddressesInUse()));
    for (const size_t server : Servers()) {
      const v1::Milestone& milestone = statuses[server].lineage().milestone();
      uint64_t unknown = 0;
      identities_[server].compare_exchange_strong(unknown, milestone.identity());
      // Requests name this epoch until a change is acknowledged, so that a reader too notices an exchanged disk. Any
      // replica that knows the epoch will do, however far it lags.
      v1::Position epoch = milestone.durable();
      epoch.set_sequence(epoch.epoch() != 0 ? 1 : 0);
      link(server).Acknowledged(link(server).view(), epoch);
    }
  }
  const size_t limit = std::ranges::min_element(statuses, {}, &v1::ServerStatus::max_write_bytes)->max_write_bytes();
  for (size_t known = max_write_bytes_; limit < known && !max_write_bytes_.compare_exchange_weak(known, limit);) {
  }
  for (const size_t server : Servers()) server_origins_[server].accepted = statuses[server].origin();
  ChangeOrigin(client_.origin, statuses.front().origin());
  return absl::OkStatus();
}

absl::Status ServerSet::Reach(Origins origins, const RetryPolicy& policy) {
  EMBER_ASSIGN_OR_RETURN(const Inspection inspection, Inspect(policy));
  return Accept(inspection, origins);
}

absl::Status ServerSet::TakeOver(ServerSet& retired, const RetryPolicy& policy) {
  // The first call that opens or saves a table refuses servers that do not belong together.
  EMBER_ASSIGN_OR_RETURN(const Inspection inspection, Inspect(policy));
  EMBER_RETURN_IF_ERROR(Accept(inspection, inspection.strangers.empty() ? Origins::kSame : Origins::kAny));
  for (ServerOrigin& origin : server_origins_) origin.adopted = retired.server_origins_.front().adopted.load();
  if (!client_.announced) return absl::OkStatus();

  for (uint32_t server = 0; server < retired.size(); ++server) {
    v1::SettleRequest request;
    request.set_set(retired.set());
    request.set_shard(server);
    request.set_client(id());
    *request.mutable_last_seen() = retired.link(server).view().seen;
    const size_t heir = RangeOf(RangeFirst(server, retired.size()), size());
    const absl::StatusOr<v1::SettleReply>& settled = retired.settlements_[server] =
        CallOne(*this, heir, kSettle, request, policy);
    // A missing settlement matters only to a request that was open, for which WasApplied reports it.
    if (absl::IsNotFound(settled.status())) continue;
    EMBER_RETURN_IF_ERROR(settled.status());
    if (settled->history_lost().empty()) continue;
    EMBER_RETURN_IF_ERROR(OnFormerHistoryLost(retired, server, settled->history_lost()));
  }
  return absl::OkStatus();
}

absl::Status ServerSet::OnFormerHistoryLost(ServerSet& retired, size_t server, absl::string_view message) {
  const std::string cause = absl::StrCat("retired server ", retired.link(server).address(), ": ", message);
  if (!client_.repair) return health().Update(LossError(cause));
  Notice("warning: going on although data has been lost: ", cause);
  return absl::OkStatus();
}

absl::StatusOr<bool> ServerSet::WasApplied(size_t server, const v1::RequestId& id) const {
  if (id.number() == 0) return false;
  const absl::StatusOr<v1::SettleReply>& settled = settlements_[server];
  if (settled.ok() && settled->connected()) {
    return id.number() < settled->lowest_open() || std::ranges::count(settled->applied(), id.number()) > 0;
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the cluster has been rescaled, and nobody can tell whether an open request was applied: ",
                   settled.ok() ? "the retired server did not know this client" : settled.status().message()));
}

absl::Status ServerSet::Reinspect(size_t server, RetryPolicy policy) {
  policy.repairing = true;
  EMBER_ASSIGN_OR_RETURN(const Inspection inspection, Inspect(policy));
  const v1::ServerStatus& status = inspection.statuses[server];
  const uint64_t identity = status.lineage().milestone().identity();
  // If no other server's roster contradicts the new identity, only this client can notice the change.
  if (inspection.strangers.empty() && identity != identities_[server] && status.origin() == 0 &&
      !status.lineage().has_roster()) {
    return absl::DataLossError(absl::StrCat("server ", link(server).address(),
                                            ": it has come back on another data directory: start it on its own, run "
                                            "ps_ctl restore, or connect again to use what it holds now"));
  }
  EMBER_RETURN_IF_ERROR(Accept(inspection));
  identities_[server] = identity;
  return absl::OkStatus();
}

absl::Status ServerSet::CheckOrder(const std::vector<v1::ServerStatus>& statuses) {
  for (uint32_t server = 0; server < size(); ++server) {
    const Shard listed{server, static_cast<uint32_t>(size())};
    if (const Shard actual{statuses[server].shard(), statuses[server].num_shards()}; actual != listed) {
      return absl::InvalidArgumentError(absl::StrCat("server ", link(server).address(), ": it is shard ",
                                                     actual.ToString(), ", but is listed as shard ", listed.ToString(),
                                                     ": list every server, in shard order"));
    }
  }
  return absl::OkStatus();
}

std::vector<std::string> ServerSet::AddressesInUse() {
  std::vector<std::string> addresses;
  for (const size_t server : Servers()) addresses.push_back(link(server).address());
  return addresses;
}

absl::Status ServerSet::Announce(std::optional<size_t> server, const RetryPolicy& policy) {
  v1::WriteRequest request;
  request.mutable_connect();
  AdoptOrigins();
  client_.announced = true;
  return CallEach(*this, Servers(server), kWrite, request, policy).status();
}

void ServerSet::AdoptOrigins() {
  for (ServerOrigin& origin : server_origins_) origin.adopted = origin.accepted.load();
}

bool ServerSet::IsEndedByRestore(size_t server) {
  if (!client_.announced) return false;
  const v1::StatusRequest request = BriefStatusRequest();
  // The answer only improves an error message, so it is not worth a retry.
  const absl::StatusOr<v1::ServerStatus> status = TryOne(*this, server, kStatus, request, Milliseconds(2000));
  return status.ok() && status->origin() != 0 && status->origin() != server_origins_[server].adopted;
}

absl::Status ServerSet::Depart() {
  v1::WriteRequest request;
  request.mutable_disconnect();
  return CallEach(*this, Servers(), kWrite, request, client_.policy).status();
}

absl::Status ServerSet::Fence(std::span<const uint64_t> clients) {
  if (clients.empty()) return absl::OkStatus();
  v1::WriteRequest request;
  request.mutable_fence()->mutable_ids()->Assign(clients.begin(), clients.end());
  std::vector<size_t> servers = Servers();
  std::erase_if(servers, [&](size_t server) { return identities_[server] == 0; });
  return CallEach(*this, servers, kWrite, request, client_.policy).status();
}

void ServerSet::OnLongWait(size_t server, absl::string_view cause) {
  const MutexLock lock(notice_mutex_);
  NoticeWait("server " + link(server).address(), cause, next_notices_[server]);
}

absl::Status ServerSet::OnGiveUp(const FailedCall& call, const absl::Status& error) {
  if (ReasonOf(error) == v1::Refusal::HISTORY_LOST) return OnHistoryLost(call, error.message());
  const std::string server = "server " + call.address;
  if (call.policy.needs_reason) return WithContext(error, server);
  // After another job's restore, a server knows neither this client, nor its job, nor perhaps its tables.
  const bool is_unknown = absl::IsFailedPrecondition(error) || ReasonOf(error) == v1::Refusal::NO_SUCH_TABLE;
  return WithContext(absl::Status(error.code(), error.message()), is_unknown && IsEndedByRestore(call.server)
                                                                      ? absl::StrCat(kEndedByRestore, ": ", server)
                                                                      : server);
}

absl::Status ServerSet::OnHistoryLost(const FailedCall& call, absl::string_view message) {
  const size_t server = call.server;
  if (!client_.announced)
    return link(server).AcceptLoss(call.sent_under, [&] { return Reinspect(server, call.policy); });
  if (!client_.repair) {
    const std::string where = "server " + link(server).address();
    const std::string cause = IsEndedByRestore(server)
                                  ? absl::StrCat(kEndedByRestore, ": ", where, ": it was restored to a checkpoint")
                                  : absl::StrCat(where, ": ", message);
    return health().Update(LossError(cause));
  }
  return link(server).AcceptLoss(call.sent_under, [&] {
    Notice("warning: going on although server ", link(server).address(), " has lost data: ", message);
    return client_.repair(*this, server);
  });
}

}  // namespace emberps
