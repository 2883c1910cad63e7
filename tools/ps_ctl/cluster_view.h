#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/shard.h"
#include "emberps_v1/cluster.pb.h"
#include "emberps_v1/status.pb.h"

namespace emberps {

// A cluster under etcd, as its members described it in one round of answers. Nothing here does I/O.
struct ClusterView {
  struct Member {
    // Whether it answers as a primary that takes calls, or as a standby that takes its primary's records.
    bool active() const { return status.ok() && status->member().active(); }

    std::string address;
    Shard shard;
    absl::StatusOr<v1::ServerStatus> status;
    // The shard's record lists it as in sync, and its own status, if it answers, agrees.
    bool in_sync = false;
    // For a member that does not answer, the latest term that the others of its shard know.
    std::optional<uint64_t> term;
    // Of the members that answer as their shard's primary, it has the latest term.
    bool primary = false;
  };

  // A shard's members in the current set of servers.
  std::vector<const Member*> MembersOf(uint32_t shard) const;
  // Null if no member answers as the primary.
  const Member* PrimaryOf(uint32_t shard) const;
  // For each shard of any set, the member that has its latest term, or null.
  std::vector<const Member*> LeadersOf(uint64_t set, uint32_t count) const;
  // Whether `member` is in sync and active, in the term of an active primary. That primary counts too.
  bool IsCopy(const Member& member) const;
  uint32_t CopiesOf(uint32_t shard) const;

  // UNAVAILABLE unless the shard has an active primary and this many copies. It says what each other member lacks.
  absl::Status CheckShard(uint32_t shard, uint32_t copies) const;
  absl::Status CheckEveryShard(uint32_t copies) const;

  std::string name;
  uint32_t num_shards = 0;
  // The latest record that any member has read from etcd.
  v1::ClusterRecord record;
  // By shard, with its primary first. Spares and retired servers come last, and only if they answer or a rescale needs
  // them.
  std::vector<Member> members;
  // An error if a listed server is not of this cluster.
  absl::Status list_error;
};

// What a server said in one round.
struct ServerAnswers {
  std::string address;
  absl::StatusOr<v1::LocateReply> map = absl::UnavailableError("no answer yet");
  absl::StatusOr<v1::ServerStatus> status = absl::UnavailableError("no answer yet");
};

// Who the members of a shard are is taken from its primary, or else from another of its members, or else from
// `fallback`, which also names the cluster.
ClusterView MakeClusterView(const v1::LocateReply& fallback, const std::vector<const ServerAnswers*>& answers);

}  // namespace emberps
