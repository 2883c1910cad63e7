#include "rpc/discovery.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "common/random_id.h"
#include "common/status.h"
#include "common/text.h"
#include "config/addresses.h"
#include "rpc/lane.h"
#include "rpc/methods.h"
#include "rpc/route_finder.h"

namespace emberps {
namespace {

// How often a wait looks for a reason to end early, and how often an incomplete map is asked for again.
constexpr Milliseconds kRecheckPeriod(100);
// For the other entries, once one has refused, as for a name that the servers' certificate lacks.
constexpr Milliseconds kWaitAfterRefusal(2000);
// How many members are asked besides the listed servers.
constexpr size_t kMaxUnlisted = 8;

class Discovery {
 public:
  Discovery(const std::vector<std::string>& listed, const Connector& connector, const DiscoveryOptions& options)
      : options_(options), found_{connector, listed, {}, options.only, {}}, lane_(connector) {
    for (const std::string& entry : listed) {
      const std::vector<std::string> replicas = ReplicasOf(entry);
      for (const std::string& address : replicas) Add(address, replicas.size(), /*listed=*/true);
    }
  }
  ~Discovery() { lane_.Cancel(); }

  absl::StatusOr<Directory> Run() {
    if (candidates_.empty()) return absl::InvalidArgumentError("no servers are given");
    for (Deadline next_check = Clock::now() + kRecheckPeriod; !done_;) {
      if (const std::optional<Lane::Ending> ending = lane_.Next(std::min(next_check, SendDue()))) {
        EMBER_RETURN_IF_ERROR(Receive(*static_cast<Candidate*>(ending->tag), ending->status));
      }
      if (!found_.map && Clock::now() >= give_up_at_) break;
      if (done_ || Clock::now() < next_check) continue;
      next_check = Clock::now() + kRecheckPeriod;
      EMBER_RETURN_IF_ERROR(CheckWait());
    }
    for (const auto& [address, candidate] : candidates_) found_.connections[address] = candidate.server;
    return std::move(found_);
  }

 private:
  struct Candidate {
    std::shared_ptr<Link::Replica> server;
    bool listed;
    RetrySchedule retries;
    // When the try in flight was sent, or when the next is due.
    Clock::time_point at;
    bool in_flight = false;
    v1::LocateReply reply;
  };

  void Add(const std::string& address, size_t replicas, bool listed) {
    if (candidates_.contains(address)) return;
    const Clock::time_point now = Clock::now();
    candidates_.emplace(address, Candidate{std::make_shared<Link::Replica>(address, found_.connector),
                                           listed,
                                           RetrySchedule(options_.policy, replicas, now),
                                           now,
                                           false,
                                           {}});
    unlisted_ += listed ? 0 : 1;
  }

  // Returns when the next try is due.
  Deadline SendDue() {
    const Clock::time_point now = Clock::now();
    Deadline next = Deadline::max();
    for (auto& [address, candidate] : candidates_) {
      if (candidate.in_flight) continue;
      if (candidate.at > now) {
        next = std::min(next, candidate.at);
        continue;
      }
      candidate.at = now;
      candidate.in_flight = true;
      const Deadline deadline = found_.map ? now + options_.policy.deadline : candidate.retries.TryDeadline(now);
      lane_.Send({candidate.server, kLocate.name, kLocate.streamed, std::make_shared<v1::LocateRequest>(),
                  &candidate.reply, deadline, &candidate});
    }
    return next;
  }

  absl::Status Receive(Candidate& candidate, const absl::Status& outcome) {
    const std::string server = "server " + candidate.server->address;
    candidate.in_flight = false;
    candidate.at = Clock::now() + kRecheckPeriod;
    const bool is_member = outcome.ok() && !candidate.reply.cluster().empty();
    if (is_member && (!found_.map || found_.map->cluster() == candidate.reply.cluster())) {
      return WithContext(TakeMap(candidate), server);
    }
    if (found_.map) {
      // An address that only the map names may have passed to another server since.
      if (!candidate.listed || !(outcome.ok() || absl::IsUnimplemented(outcome))) return absl::OkStatus();
      return absl::InvalidArgumentError(
          absl::StrCat(server, ": it is of ", is_member ? "cluster " + Quoted(candidate.reply.cluster()) : "no cluster",
                       ", but server ", first_member_, " is of cluster ", Quoted(found_.map->cluster()),
                       ": list the servers of one cluster"));
    }
    if (outcome.ok()) {
      done_ = true;
      return absl::OkStatus();
    }
    const RetrySchedule::Decision decision = candidate.retries.OnFailure(outcome, Clock::now(), RandomId());
    candidate.at = decision.retry_at;
    if (decision.long_outage) OnLongWait(server, outcome.message());
    if (IsRetryable(decision.error)) return WithContext(decision.error, server);
    if (decision.error.ok()) return absl::OkStatus();
    // The first real call reports the refusal, unless another entry leads to a cluster.
    candidate.at = Deadline::max();
    give_up_at_ = std::min(give_up_at_, Clock::now() + kWaitAfterRefusal);
    done_ = ++refusals_ == candidates_.size();
    return absl::OkStatus();
  }

  absl::Status TakeMap(Candidate& candidate) {
    if (!found_.map) {
      first_member_ = candidate.server->address;
      first_map_at_ = Clock::now();
    }
    const v1::LocateReply& map = found_.map.emplace(std::exchange(candidate.reply, {}));
    if (map.num_shards() > kMaxServers) {
      return absl::InternalError(absl::StrCat("its cluster has ", map.num_shards(), " shards"));
    }
    if (options_.only && map.num_shards() != 0 && map.num_shards() != options_.only->count) {
      return absl::FailedPreconditionError(absl::StrCat("its cluster has ", map.num_shards(),
                                                        " shards, so there is no shard ", options_.only->ToString()));
    }
    missing_ = MissingShard(map);
    done_ = !missing_;
    for (const v1::LocateReply::Member& member : map.members()) {
      if (done_ || unlisted_ >= kMaxUnlisted) break;
      if (ParseAddress(member.address()).ok()) Add(member.address(), /*replicas=*/1, /*listed=*/false);
    }
    return absl::OkStatus();
  }

  // Names the first wanted shard that has no member.
  std::optional<std::string> MissingShard(const v1::LocateReply& map) const {
    if (map.num_shards() == 0) return "shard 0";
    for (Shard shard{0, map.num_shards()}; shard.index < shard.count; ++shard.index) {
      const bool wanted = options_.only.value_or(shard) == shard;
      if (wanted && !LikelyPrimary(map, shard.index)) return "shard " + shard.ToString();
    }
    return std::nullopt;
  }

  absl::Status CheckWait() const {
    if (options_.check) EMBER_RETURN_IF_ERROR(options_.check());
    const Clock::time_point now = Clock::now();
    if (found_.map && missing_) {
      const std::string cause = absl::StrCat("no server of cluster ", Quoted(found_.map->cluster()), " has this shard");
      if (now - first_map_at_ >= options_.policy.deadline) {
        return absl::DeadlineExceededError(
            absl::StrCat(*missing_, ": unavailable for ", options_.policy.deadline.count(), " ms: ", cause));
      }
      if (now - first_map_at_ > RetrySchedule::kLongOutage) OnLongWait(*missing_, cause);
      return absl::OkStatus();
    }
    for (const auto& [address, candidate] : candidates_) {
      if (candidate.in_flight && now - candidate.at > RetrySchedule::kLongSilence) {
        OnLongWait("server " + address, "no answer yet");
      }
    }
    return absl::OkStatus();
  }

  void OnLongWait(const std::string& awaited, absl::string_view cause) const {
    if (options_.on_long_wait) options_.on_long_wait(awaited, cause);
  }

  const DiscoveryOptions& options_;
  Directory found_;
  std::map<std::string, Candidate> candidates_;
  size_t unlisted_ = 0;
  size_t refusals_ = 0;
  Deadline give_up_at_ = Deadline::max();
  // The server that gave the first map, and when.
  std::string first_member_;
  Clock::time_point first_map_at_;
  std::optional<std::string> missing_;
  bool done_ = false;
  Lane lane_;
};

}  // namespace

absl::StatusOr<Directory> Discover(const std::vector<std::string>& listed, const Connector& connector,
                                   const DiscoveryOptions& options) {
  return Discovery(listed, connector, options).Run();
}

}  // namespace emberps
