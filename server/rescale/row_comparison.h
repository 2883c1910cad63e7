#pragma once

#include <future>
#include <map>

#include "common/random_id.h"
#include "server/database/database.h"
#include "server/rescale/feed.h"

namespace emberps::server {

// Checks that a new shard holds what one of its sources does, while both go on changing. The source cuts its history
// with a record, the new shard cuts its own on importing that record, and both digest their rows. That is
// needless if no row has changed during the copy, since its pages had checksums. Thread-safe.
class RowComparison {
 public:
  RowComparison(Database& database, Feed& feed, std::atomic<uint64_t>& checked_rows, std::stop_token stop)
      : database_(database), feed_(feed), checked_rows_(checked_rows), stop_(std::move(stop)) {}

  // Returns when the rows are known to be equal. DATA_LOSS, naming the table, if they differ.
  absl::Status Run();

  // Call it before each of the feed's records is imported.
  absl::Status OnRecord(const LogEntry& entry);

 private:
  absl::Status AwaitWhile(absl::FunctionRef<bool()> waits) const;
  // Returns false if the source's cut has been lost in a failover.
  absl::StatusOr<bool> Compare();
  absl::Status CheckEqual(const v1::FollowReply& ours, const v1::FollowReply& theirs) const;

  Database& database_;
  Feed& feed_;
  std::atomic<uint64_t>& checked_rows_;
  const std::stop_token stop_;
  std::atomic<uint64_t> id_ = RandomId();
  std::atomic<bool> rows_changed_ = false;
  std::atomic<bool> passed_ = false;

  Mutex mutex_;
  // By the number of the source's record. A source that restarts cuts again.
  std::map<uint64_t, std::future<absl::StatusOr<v1::FollowReply>>> digests_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace emberps::server
