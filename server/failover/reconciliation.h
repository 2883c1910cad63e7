#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "emberps_v1/failover.pb.h"

namespace emberps::server {

// A member's history, for comparison with its primary's.
struct OwnHistory {
  v1::Lineage lineage;
  uint64_t origin = 0;
  // As in ShardRecord.Member and MemberState.
  bool holds_data = false;
  v1::Milestone acknowledged;
};

// The last record that a member shares with the primary whose `reply` has a lineage. It must cut off whatever follows.
// Without a result it needs a full copy. FAILED_PRECONDITION if either would give up data that no rule lets it give up.
absl::StatusOr<std::optional<uint64_t>> FindCommonRecord(const OwnHistory& own, const v1::ReplicateReply& reply);

}  // namespace emberps::server
