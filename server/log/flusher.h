#pragma once

#include <atomic>
#include <filesystem>
#include <optional>

#include "common/background_task.h"
#include "server/log/commit_log.h"
#include "server/storage/write_back.h"

namespace emberps::server {

// Runs the rounds of write-back, syncs the journal every second, and decides how much of it is kept for followers and
// how many tombstones for saves. Thread-safe.
class Flusher {
 public:
  // `stored_point` is what `write_back` has loaded. From here on a request brings a round, in recovery too.
  Flusher(std::filesystem::path folder, CommitLog& log, const Catalog& catalog, RowStore& store,
          std::unique_ptr<WriteBack> write_back, v1::RecoveryPoint stored_point);
  ~Flusher() { closing_ = true; }
  // Begins the timed work, after recovery.
  void Start();
  // Ends the background work, and writes everything back. If a record is not replicated, it only syncs the journal.
  absl::Status Close();

  // Asks for a round in the background.
  void Request() { round_task_.Request(); }
  // The same, and returns the last record that the round will store.
  uint64_t RequestAll();
  bool HasStored(uint64_t sequence) const { return log_.watermarks().stored >= sequence; }
  // Asks for the round that gives a dropped table's memory and disk space back, even if the disk is full.
  void OnTableDropped();
  absl::Status RunRound();
  // Removes what dropped tables have left on the disk. It waits for a round, unless `stop` is set.
  void Reclaim(const std::atomic<bool>& stop);
  // Held through a round. While a cut holds it, the store takes no rows and no changed row leaves the cache.
  Mutex round_mutex ABSL_ACQUIRED_BEFORE(mutex_);

  // Whether the store has every row as of `as_of`, which is set to the present if it is 0. If not, it soon will.
  absl::StatusOr<bool> AwaitStored(uint64_t& as_of, Deadline deadline);
  v1::RecoveryPoint stored_point();
  // For a day, keeps records that are written back for as long as no change needs their room.
  absl::Status KeepJournalForFollowers();

  // Why the last round failed, if it did.
  absl::Status error();
  uint64_t journal_bytes_per_s() const { return journal_bytes_per_s_; }

 private:
  WriteBack::Round RoundFor(std::string recovery_point, bool recovered);
  absl::StatusOr<uint64_t> SyncAndAwaitReplicated();
  // A round after one that has failed, perhaps for the space that a dropped table takes.
  absl::Status RunRoundAfterDrop();
  absl::Status RunRoundUnlessBehind();
  bool HasFollowers() const;
  absl::Status TrimJournal();
  BackgroundTask::Pause RunRequestedRound();
  BackgroundTask::Pause Tick();

  const std::filesystem::path folder_;
  CommitLog& log_;
  const Catalog& catalog_;
  RowStore& store_;
  const std::unique_ptr<WriteBack> write_back_ ABSL_PT_GUARDED_BY(round_mutex);

  // A table has been dropped since the last complete round began.
  std::atomic<bool> dropped_ = false;
  std::atomic<bool> closing_ = false;

  Mutex mutex_;
  v1::RecoveryPoint stored_point_ ABSL_GUARDED_BY(mutex_);
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
  // Held while the file that remembers followers is written.
  Mutex followers_mutex_;
  Deadline next_followers_write_ ABSL_GUARDED_BY(followers_mutex_);

  // Only `round_task_` uses this, and only `tick_task_` the next four.
  Deadline next_attempt_;
  uint64_t appended_at_tick_ = 0;
  uint64_t quiet_ticks_ = 0;
  Clock::time_point rate_measured_at_ = Clock::now();
  uint64_t rate_measured_bytes_ = 0;
  std::atomic<uint64_t> journal_bytes_per_s_ = 0;

  // Last, so that they stop first.
  BackgroundTask round_task_{std::nullopt, [this] { return RunRequestedRound(); }};
  BackgroundTask tick_task_{std::nullopt, [this] { return Tick(); }};
};

}  // namespace emberps::server
