#pragma once

#include <deque>
#include <set>
#include <stop_token>

#include "server/rescale/feed.h"
#include "server/rescale/record_importer.h"
#include "server/rescale/row_comparison.h"
#include "server/storage/data_dir.h"

namespace emberps::server {

// Fills a new shard from the old shards that overlap it, on its primary and within one term. It copies their rows,
// imports their changes, compares the rows, and seals the shard whenever they have all paused. Only Describe is
// thread-safe.
class ShardImport {
 public:
  // `old_set` has the map of the current set. The new shard continues the checkpoints that were saved under
  // `old_identities`, if there are any. A request of `stop` ends any call.
  ShardImport(const Directory& old_set, std::vector<uint64_t> old_identities, Shard shard, const std::stop_token& stop);

  // Builds the first state in `data_dir.incoming()`. `replaced` is the ledger that this member has, and the state
  // numbers on from above that and all the sources. A failure leaves no files.
  absl::Status CopyRows(const DataDir& data_dir, uint64_t identity, const Ledger::Outline& replaced);

  // Keeps that state up to date, once it is a primary's. Returns why it has ended, which after a switch is RESCALED.
  absl::Status Follow(Database& database);

  void Describe(v1::ImportStatus& status) const;

 private:
  // What the threads of one source share.
  struct SourceState {
    Feed& feed;
    RowComparison& comparison;
    // The ids of the tables whose rows are left out, since the first source has dropped them.
    std::set<uint64_t> dropped_tables;
  };

  absl::Status BuildState(const DataDir& data_dir, v1::RecoveryPoint point);
  absl::Status ImportChanges(SourceState source, RecordImporter& importer);
  // Waits until the first source has made the tables of these rows, or is known to have dropped them.
  absl::Status AwaitTables(SourceState& source, const v1::RowChange& change, const RecordImporter& importer);
  absl::Status SealIfPaused(RecordImporter& importer);

  const uint64_t old_set_;
  const std::vector<uint64_t> old_identities_;
  const Shard shard_;
  std::stop_source stop_;
  const std::stop_callback<std::function<void()>> on_stop_;
  // In the order of the old shards.
  std::deque<Feed> feeds_;
  uint64_t last_copied_stamp_ = 0;

  std::atomic<bool> copied_ = false;
  std::atomic<size_t> checked_sources_ = 0;
  std::atomic<uint64_t> copied_rows_ = 0;
  std::atomic<uint64_t> checked_rows_ = 0;

  Mutex seal_mutex_;
  uint64_t sealed_pause_ ABSL_GUARDED_BY(seal_mutex_) = 0;
};

}  // namespace emberps::server
