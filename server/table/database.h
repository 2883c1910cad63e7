#pragma once

#include <atomic>
#include <condition_variable>
#include <filesystem>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "absl/status/statusor.h"
#include "common/background_task.h"
#include "config/server_options.h"
#include "server/storage/cache/row_cache.h"
#include "server/storage/journal.h"
#include "server/storage/write_back.h"
#include "server/table/cut.h"
#include "server/table/ledger.h"
#include "server/table/sweeper.h"

namespace emberps {
namespace v1 {
class FollowReply;
class FollowRequest;
class ServerStatus;
}  // namespace v1

class RowEdit;

// One shard's tables, and the one path that every change takes: validate, pin, number and append, apply, acknowledge.
// Thread-safe. A call that fails has changed nothing, unless it is UNAVAILABLE: then its request may have been applied,
// and may be sent again.
class Database {
 public:
  static constexpr const char* kRowsFolder = "rows";
  using JobSteps = std::map<std::string, uint64_t>;

  // Recovers whatever `folder` holds. Unless it is a follower, it then creates the declared tables.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::filesystem::path& folder,
                                                        const ServerOptions& options);

  // Without Close() this is like a crash: the journal has whatever is not written back.
  ~Database();

  // Writes everything back, and leaves nothing to replay. No call may be running, and none may follow.
  absl::Status Close();

  // Numbers, journals and applies `record`, unless it is a repeat or changes nothing. The reply has a position that
  // holds it.
  absl::StatusOr<v1::WriteReply> Commit(v1::Record& record, Deadline deadline);

  // Commits a client's request.
  absl::Status Write(v1::WriteRequest request, v1::WriteReply& reply, Deadline deadline);
  absl::Status Read(const v1::ReadRequest& request, v1::ReadReply& reply);
  absl::Status Scan(const v1::ScanRequest& request, v1::ScanReply& reply, Deadline deadline);
  void Describe(v1::ServerStatus& status);

  // Answers a follower.
  absl::Status Lead(const v1::FollowRequest& request, v1::FollowReply& reply, Deadline deadline);
  // For a follower, from one thread: journals and applies its source's next record. After a failure, call it again with
  // the same one.
  absl::Status Follow(const std::string& payload, Deadline deadline);

  // Keeps these sync jobs from beginning another step, until a cut or for a few seconds. Returns the step of each.
  JobSteps HoldSteps(const std::vector<std::string>& jobs);
  void ReleaseSteps() { SetHold({}, {}); }
  bool HoldsStep(const std::string& job, uint64_t step);

  // Cuts the history for a save, once the jobs have reached `steps`. Changes go on meanwhile. `base` is the last of the
  // ledger's cuts whose save was completed, and an incremental cut holds only what has changed since. It must not
  // outlive the database. NOT_FOUND if the ledger has just forgotten `base`.
  absl::StatusOr<std::unique_ptr<Cut>> MakeCut(const v1::StoredCut& save, const std::optional<v1::StoredCut>& base,
                                               bool incremental, const JobSteps& steps);

  bool NeedsRestart() const { return journal_->broken(); }
  const Ledger& ledger() const { return *ledger_; }
  Shard shard() const { return options_.shard; }
  // What one record can always hold, in Slot::BytesFor each row.
  size_t max_write_bytes() const { return std::min(cache_->max_change_bytes(), options_.journal_bytes / 4); }

 private:
  friend class Sweeper;

  Database(std::filesystem::path folder, ServerOptions options)
      : folder_(std::move(folder)), options_(std::move(options)) {}

  bool journaled() const { return options_.durability != Durability::kPeriodic; }

  // In database_recovery.cc.
  absl::Status Load();
  absl::Status ReplayJournal();
  absl::StatusOr<RowEdit> CheckReplayable(const v1::Record& record) const;
  absl::Status Replay(uint64_t sequence, const v1::Record& record, RowEdit& edit, Deadline deadline);
  // Numbers a record whose rows fit the cache at once, and applies it on another thread.
  absl::StatusOr<std::future<void>> ReplayAside(uint64_t sequence, std::unique_ptr<v1::Record> record, RowEdit edit);
  absl::Status WarmUp(const Table& table);
  absl::Status BeginEpoch();
  absl::Status DeclareTables();

  // The reply has no position if the record turns out not to be news.
  absl::StatusOr<v1::WriteReply> CommitNews(const v1::Record& record, Deadline deadline);
  absl::Status AwaitTurn(std::unique_lock<std::mutex>& order, const v1::Record& record, size_t bytes,
                         Deadline deadline);
  absl::Status Append(uint64_t sequence, const FrameHeader& header, absl::string_view payload);
  void Number(uint64_t sequence, const v1::Record& record);
  void MarkApplied(uint64_t sequence);
  void AwaitApplied(uint64_t sequence);

  // In database_cut.cc.
  bool IsHeld(const v1::Record& record) const;
  bool IsHeld(const std::string& job, uint64_t step) const;
  void SetHold(const JobSteps& steps, Deadline until);
  absl::Status AwaitSteps(const JobSteps& steps);

  // In database_follow.cc.
  absl::Status NoteFollower();
  bool followed() const;

  // In database_upkeep.cc.
  // Whether the store has every row as of `as_of`, which is set to the present if it is 0. If not, it soon will.
  absl::StatusOr<bool> AwaitStored(uint64_t& as_of, Deadline deadline);
  absl::Status TrimJournal();
  absl::Status WriteBackRound();
  BackgroundTask::Pause RunWriteBack();
  BackgroundTask::Pause RunJournalSync();
  absl::Status write_back_error();

  const std::filesystem::path folder_;
  const ServerOptions options_;
  std::unique_ptr<RowStore> store_;
  std::unique_ptr<RowCache> cache_;
  std::unique_ptr<Journal> journal_;
  std::unique_ptr<Ledger> ledger_;

  // Numbers the changes. Held for an append, never for work on rows, and taken before the stripes' locks.
  std::mutex order_mutex_;
  // The journal has more room, a hold has changed, or a held job has stepped.
  std::condition_variable order_changed_;
  uint64_t bytes_since_round_ = 0;
  // The last step that each held job may apply, and until when.
  JobSteps held_steps_;
  Deadline held_until_;
  bool replaying_ = true;
  // A change waits for room in the journal.
  std::atomic<bool> journal_full_ = false;
  uint64_t replayed_ = 0;

  std::mutex applying_mutex_;
  std::condition_variable applied_;
  // Numbered, but not yet through every stripe.
  std::set<uint64_t> applying_;

  // Held through a round, and taken before `order_mutex_`.
  std::mutex round_mutex_;
  std::unique_ptr<WriteBack> write_back_;

  // Guards the next two, and is taken before `order_mutex_`.
  std::mutex point_mutex_;
  // The last that write-back has stored.
  v1::RecoveryPoint stored_point_;
  Deadline next_follower_note_;
  // Its sequence number, once the markers that it frees have been released.
  std::atomic<uint64_t> stored_sequence_ = 0;

  std::mutex error_mutex_;
  absl::Status write_back_error_;

  // The write-back task keeps this.
  Deadline next_attempt_;

  // The journal's sync task keeps these.
  Clock::time_point rate_measured_at_ = Clock::now();
  uint64_t rate_measured_bytes_ = 0;
  std::atomic<uint64_t> journal_bytes_per_s_ = 0;
  std::atomic<uint64_t> free_disk_bytes_ = UINT64_MAX;

  // Last, so that they stop first.
  std::optional<BackgroundTask> write_back_task_;
  std::optional<BackgroundTask> sync_task_;
  std::optional<Sweeper> sweeper_;
};

}  // namespace emberps
