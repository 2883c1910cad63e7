#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/deadline.h"
#include "emberps_v1/failover.pb.h"

namespace emberps::server {

// What a member knows of its shard's record in etcd, how sure that is, and when to ask again. One request is open at a
// time.
class RecordTracker {
 public:
  enum class Pace {
    kSlow,    // Nothing is happening.
    kQuick,   // The record may be about to change.
    kAtOnce,  // Something waits for the answer.
  };

  // `run` is the member's, and signs its swaps.
  explicit RecordTracker(uint64_t run) : run_(run) {}

  const v1::ShardRecord& record() const { return record_; }
  // Empty unless the last request has failed.
  const std::string& error() const { return error_; }
  // A swap's outcome is unknown, or a read has differed. Only another swap tells what holds.
  bool in_doubt() const { return in_doubt_; }

  // Whether etcd has answered so recently that something may begin which cannot be undone without it.
  bool IsFresh(Clock::time_point now) const;
  // It is not fresh until the next answer.
  void Expire() { answered_ = Clock::time_point::min(); }
  // Another member knows a later record, so a read is due at once.
  void OnOutpaced() { outpaced_ = true; }

  // Whether a request has failed too recently for another.
  bool IsBackingOff(Clock::time_point now) const;
  // Makes `next` the successor of record(). The swap must be sent.
  void BeginSwap(v1::ShardRecord& next, Clock::time_point now);
  // Returns whether a read is due, which must then be sent.
  bool BeginRead(Pace pace, Clock::time_point now);
  // Returns whether record() has changed. If so, every swap that expects the former one has failed or will.
  bool OnReply(const absl::StatusOr<v1::ShardRecord>& reply, Clock::time_point now);

 private:
  const uint64_t run_;
  v1::ShardRecord record_;
  std::string error_;
  bool swapping_ = false;
  bool in_doubt_ = false;
  bool outpaced_ = false;
  Clock::time_point answered_ = Clock::time_point::min();
  Clock::time_point asked_ = Clock::time_point::min();
};

}  // namespace emberps::server
