#pragma once

#include <deque>
#include <map>

#include "absl/status/statusor.h"
#include "emberps_v1/status.pb.h"
#include "emberps_v1/stored.pb.h"

namespace emberps::server {

// Which history a shard holds, how far it reaches, and which histories the servers beside it held. Clients notice lost
// data by comparing these. Not thread-safe.
class History {
 public:
  explicit History(const v1::RecoveryPoint& point);
  void Save(v1::RecoveryPoint& point) const;

  // Whether recording this roster would change anything, or else why it must be refused.
  absl::StatusOr<bool> WouldChange(const v1::Roster& roster) const;
  // Records arrive in sequence order.
  void Apply(uint64_t sequence, const v1::Record& record);
  // Goes on after `sequence` although records before it are lost. No earlier position is valid any more.
  void SkipTo(uint64_t sequence);

  // The position of the last record.
  v1::Position position() const;
  uint64_t identity() const { return identity_; }
  uint32_t rewinds() const { return rewinds_; }
  // As in RecoveryPoint.
  bool pristine() const { return pristine_; }
  // HISTORY_LOST unless this history holds everything up to `seen`.
  absl::Status CheckPosition(const v1::Position& seen) const;
  // The records up to `durable` must be safe from power loss.
  v1::Lineage Describe(uint64_t durable) const;

 private:
  bool IsAdvance(const v1::Milestone& milestone) const;

  uint64_t sequence_;
  uint64_t identity_;
  uint32_t rewinds_;
  bool pristine_;
  std::deque<v1::StoredEpoch> epochs_;
  // By shard.
  std::map<uint32_t, v1::Milestone> roster_;
};

}  // namespace emberps::server
