#include "worker/job/enrolment.h"

#include <algorithm>

#include "rpc/calls.h"
#include "worker/notice.h"
#include "worker/tables/catalog_calls.h"

namespace emberps {
namespace {

// Each server records this many of those that follow it. So a server that loses its data is in the roster of a sound
// one before it.
constexpr size_t kRosterSize = 16;
constexpr Milliseconds kUpdatePeriod(10'000);
constexpr Milliseconds kUpdateTimeout(2000);

bool KeepRosters(std::span<const v1::ServerStatus> statuses) {
  return std::ranges::all_of(statuses, [](const v1::ServerStatus& status) {
    return status.lineage().milestone().identity() != 0 && !status.has_follower();
  });
}

v1::WriteRequest RosterFor(size_t server, std::span<const v1::ServerStatus> statuses) {
  v1::WriteRequest request;
  v1::Roster& roster = *request.mutable_record_roster();
  for (size_t ahead = 1; ahead < std::min(statuses.size(), kRosterSize + 1); ++ahead) {
    const v1::ServerStatus& other = statuses[(server + ahead) % statuses.size()];
    v1::Milestone& milestone = *roster.add_milestones();
    milestone = other.lineage().milestone();
    milestone.set_shard(other.shard());
  }
  return request;
}

// With an origin, the rosters overrule the recorded ones.
absl::Status RecordRosters(ServerSet& set, std::span<const v1::ServerStatus> statuses, const RetryPolicy& policy,
                           std::optional<uint64_t> origin = std::nullopt) {
  if (statuses.size() == 1 || !KeepRosters(statuses)) return absl::OkStatus();
  Calls calls(set, policy);
  for (const size_t server : set.Servers()) {
    v1::WriteRequest request = RosterFor(server, statuses);
    request.mutable_record_roster()->set_overrules(origin.has_value());
    request.mutable_record_roster()->set_origin(origin.value_or(0));
    calls.Start(server, kWrite, std::move(request));
  }
  return calls.Finish();
}

absl::Status InspectAndEnrol(ServerSet& set, const RetryPolicy& policy) {
  EMBER_ASSIGN_OR_RETURN(const ServerSet::Inspection inspection, set.Inspect(policy));
  return Enrol(set, inspection, policy);
}

}  // namespace

absl::Status Enrol(Cluster& cluster, const RetryPolicy& policy) {
  return cluster.Run(policy, [&](ServerSet& set) { return InspectAndEnrol(set, policy); });
}

absl::Status Enrol(ServerSet& set, const ServerSet::Inspection& inspection, const RetryPolicy& policy) {
  EMBER_RETURN_IF_ERROR(set.Accept(inspection));
  return RecordRosters(set, inspection.statuses, policy);
}

absl::Status EnrolDespiteLoss(ServerSet& set, const RetryPolicy& policy) {
  EMBER_ASSIGN_OR_RETURN(const ServerSet::Inspection inspection, set.Inspect(policy));
  const auto& [statuses, strangers] = inspection;
  std::vector<size_t> sound = set.Servers();
  for (const Stranger& stranger : strangers) std::erase(sound, stranger.server);
  const auto differs = [&](size_t server) {
    return inspection.statuses[server].origin() != inspection.statuses[sound.front()].origin();
  };
  if (strangers.empty() || sound.empty() || std::ranges::any_of(sound, differs) || AnyIsForeign(strangers)) {
    return InspectAndEnrol(set, policy);
  }
  for (const Stranger& stranger : strangers) {
    Notice("warning: going on with server ", set.addresses()[stranger.server], " although ",
           Explain(stranger, set.addresses()));
    EMBER_RETURN_IF_ERROR(set.Announce(stranger.server, policy));
    EMBER_RETURN_IF_ERROR(CopySparseDefinitions(set, sound.front(), stranger.server, policy));
  }
  // A server that was filled with --restore has that checkpoint's origin.
  EMBER_RETURN_IF_ERROR(RecordRosters(set, statuses, policy, statuses[sound.front()].origin()));
  return InspectAndEnrol(set, policy);
}

RosterUpdater::RosterUpdater(Cluster& cluster, int rank, int world_size)
    : cluster_(cluster), task_(kUpdatePeriod * (rank + 1), [this, world_size] {
        Update();
        return kUpdatePeriod * world_size;
      }) {}

void RosterUpdater::Finish() {
  task_.Stop();
  Update();
}

void RosterUpdater::Update() {
  const std::shared_ptr<ServerSet> set = cluster_.servers();
  uint64_t acknowledged = 0;
  for (const size_t server : set->Servers()) acknowledged += set->link(server).view().seen.sequence();
  if (set->size() == 1 || std::exchange(acknowledged_, acknowledged) == acknowledged) return;
  const v1::StatusRequest brief = BriefStatusRequest();
  std::vector<v1::ServerStatus> statuses;
  for (absl::StatusOr<v1::ServerStatus>& status : TryEach(*set, set->Servers(), kStatus, brief, kUpdateTimeout)) {
    if (!status.ok()) return;
    statuses.push_back(*std::move(status));
  }
  // The others must not record a stranger's position, and a stranger must not record them.
  if (!KeepRosters(statuses) || !FindStrangers(statuses, statuses).empty()) return;
  std::vector<absl::StatusOr<v1::WriteReply>> replies(statuses.size());
  Calls calls(*set, {.deadline = kUpdateTimeout});
  for (const size_t server : set->Servers()) {
    calls.StartOnce(server, kWrite, RosterFor(server, statuses), replies[server]);
  }
  // Only the worker's end or a rescale fails the calls.
  calls.Finish().IgnoreError();
}

}  // namespace emberps
