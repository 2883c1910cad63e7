#pragma once

#include "common/background_task.h"
#include "server/database/replica.h"
#include "server/replication/copy.h"

namespace emberps::server {

// Keeps a replica up to date with the server that --follow names, on a thread of its own. Thread-safe.
class Follower {
 public:
  Follower(Replica& replica, Connector connector);
  ~Follower() { stop_.request_stop(); }

  // Makes a starting replica a follower. With an empty data directory, it waits for the source and copies it first.
  absl::Status Start();
  void Describe(v1::FollowerStatus& status);

 private:
  absl::Status CopyAtStart();
  BackgroundTask::Pause Poll();
  absl::StatusOr<v1::FollowReply> NextRecords(const v1::FollowRequest& request);
  absl::Status ReplayNextRecords();
  void UpdateLag(uint64_t source_sequence, uint64_t applied, Clock::time_point answered);
  absl::Status CopyAfresh(const absl::Status& cause);
  absl::Status CheckRelated(const v1::RecoveryPoint& point);

  Replica& replica_;
  const std::stop_source stop_;
  Source source_;
  // Only one thread at a time uses these three. There is a spool from a copy until this server has caught up.
  std::unique_ptr<Spool> spool_;
  uint64_t next_offset_ = 0;
  DamageWatch damage_;

  Mutex mutex_;
  v1::FollowerStatus status_ ABSL_GUARDED_BY(mutex_);
  // Whether the source has answered since the last copy, and when this server last knew that it lacked no record.
  bool contacted_ ABSL_GUARDED_BY(mutex_) = false;
  Clock::time_point last_current_ ABSL_GUARDED_BY(mutex_);
  BackgroundTask task_{std::nullopt, [this] { return Poll(); }};
};

}  // namespace emberps::server
