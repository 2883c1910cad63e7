#include "worker/strangers.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/lineage.h"

namespace emberps {
namespace {

bool HasOtherIdentity(const v1::ServerStatus& status, const v1::Milestone& recorded) {
  const uint64_t identity = status.lineage().milestone().identity();
  // A follower may not have heard of its source's identity yet.
  return identity != recorded.identity() && !status.has_serving() && !(status.has_follower() && identity == 0);
}

bool Contradicts(const v1::ServerStatus& status, const v1::Milestone* recorded) {
  if (recorded == nullptr) return false;
  if (HasOtherIdentity(status, *recorded)) return true;
  // A follower lags by design, and reports how far.
  if (status.has_serving() || status.has_follower()) return false;
  return status.lineage().milestone().rewinds() <= recorded->rewinds() &&
         !Reaches(status.lineage(), recorded->durable());
}

const v1::Milestone* RecordOf(uint32_t shard, const v1::ServerStatus& witness) {
  const auto& roster = witness.lineage().roster().milestones();
  const auto found = std::ranges::find(roster, shard, &v1::Milestone::shard);
  return found == roster.end() ? nullptr : &*found;
}

// The first server whose origin is not the first one's, or the number of servers.
size_t FindOtherOrigin(std::span<const v1::ServerStatus> statuses) {
  const uint64_t wanted = statuses.front().origin();
  // A server in the middle of a switch belongs if it still has the first one's checkpoint.
  const auto differs = [&](const v1::ServerStatus& status) {
    return status.origin() != wanted && (wanted == 0 || status.serving().other_origin() != wanted);
  };
  return std::ranges::find_if(statuses, differs) - statuses.begin();
}

std::string DescribeWithWaysOut(std::span<const Stranger> strangers, std::span<const std::string> addresses) {
  constexpr size_t kMostNamed = 4;
  std::string message;
  for (const Stranger& stranger : strangers.first(std::min(kMostNamed, strangers.size()))) {
    absl::StrAppend(&message, "server ", addresses[stranger.server], ": ", Explain(stranger, addresses), "; ");
  }
  if (strangers.size() > kMostNamed) absl::StrAppend(&message, "ps_ctl status names more; ");
  return message + (AnyIsForeign(strangers)
                        ? "correct the list of servers or the data directory, or run ps_ctl restore"
                        : "start it on its own data directory, promote its follower, run ps_ctl restore, or go on with "
                          "what is left under FLAGS_communicator_allow_data_loss=1");
}

}  // namespace

std::vector<Stranger> FindStrangers(std::span<const v1::ServerStatus> earlier,
                                    std::span<const v1::ServerStatus> later) {
  std::multimap<uint32_t, size_t> servers_by_shard;
  for (size_t server = 0; server < later.size(); ++server) {
    if (later[server].num_shards() != 0) servers_by_shard.emplace(later[server].shard(), server);
  }
  std::vector<std::vector<size_t>> witnesses_against(later.size());
  std::vector<bool> expects_others(later.size());
  for (size_t witness = 0; witness < later.size(); ++witness) {
    for (const v1::Milestone& recorded : later[witness].lineage().roster().milestones()) {
      for (auto [entry, end] = servers_by_shard.equal_range(recorded.shard()); entry != end; ++entry) {
        const v1::ServerStatus& status = later[entry->second];
        if (!Contradicts(status, &recorded) || !Contradicts(status, RecordOf(recorded.shard(), earlier[witness]))) {
          continue;
        }
        witnesses_against[entry->second].push_back(witness);
        if (HasOtherIdentity(status, recorded)) expects_others[witness] = true;
      }
    }
  }

  std::vector<Stranger> strangers;
  for (size_t server = 0; server < later.size(); ++server) {
    // The roster of a server from another cluster contradicts all the others, so the majority decides.
    const auto witness = std::ranges::find_if(witnesses_against[server], [&](size_t other) {
      return witnesses_against[other].size() <= witnesses_against[server].size();
    });
    if (witness == witnesses_against[server].end()) continue;
    using enum Stranger::Kind;
    const bool replaced = HasOtherIdentity(later[server], *RecordOf(later[server].shard(), later[*witness]));
    strangers.push_back({server, *witness, !replaced ? kOlderCopy : expects_others[server] ? kForeign : kEmptied});
  }
  return strangers;
}

std::string Explain(const Stranger& stranger, std::span<const std::string> addresses) {
  const std::string& witness = addresses[stranger.witness];
  switch (stranger.kind) {
    case Stranger::Kind::kEmptied:
      return absl::StrCat("it has lost its data: its data directory is not the one that ", witness, " was used with");
    case Stranger::Kind::kOlderCopy:
      return absl::StrCat("it has lost changes: its data directory is older than when it was last used with ", witness);
    case Stranger::Kind::kForeign:
      break;
  }
  return absl::StrCat("it belongs to another cluster than ", witness);
}

bool AnyIsForeign(std::span<const Stranger> strangers) {
  return std::ranges::count(strangers, Stranger::Kind::kForeign, &Stranger::kind) > 0;
}

bool HaveOneOrigin(std::span<const v1::ServerStatus> statuses) { return FindOtherOrigin(statuses) == statuses.size(); }

bool OnlyLostData(std::span<const v1::ServerStatus> statuses, std::span<const Stranger> strangers) {
  std::set<uint64_t> origins;
  for (size_t server = 0; server < statuses.size(); ++server) {
    const bool lost = std::ranges::count(strangers, server, &Stranger::server) > 0;
    // An empty server has missed whatever the others restored.
    if (!lost || statuses[server].origin() != 0) origins.insert(statuses[server].origin());
  }
  return !strangers.empty() && !AnyIsForeign(strangers) && origins.size() <= 1;
}

absl::Status CheckTogether(std::span<const v1::ServerStatus> statuses, std::span<const Stranger> strangers,
                           std::span<const std::string> addresses) {
  const size_t other = FindOtherOrigin(statuses);
  if (other == statuses.size()) {
    return strangers.empty() ? absl::OkStatus() : absl::DataLossError(DescribeWithWaysOut(strangers, addresses));
  }
  const std::string both = absl::StrCat("servers ", addresses.front(), " and ", addresses[other]);
  if (statuses[other].has_serving()) {
    return absl::FailedPreconditionError(both + " serve different checkpoints: ps_ctl serve puts one on all of them");
  }
  return absl::FailedPreconditionError(absl::StrCat(both, " have restored different things: ",
                                                    strangers.empty()
                                                        ? "ps_ctl restore puts one checkpoint on all of them"
                                                        : DescribeWithWaysOut(strangers, addresses)));
}

}  // namespace emberps
