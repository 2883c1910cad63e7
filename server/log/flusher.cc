#include "server/log/flusher.h"

#include <glog/logging.h>

#include "common/status.h"
#include "server/storage/file.h"

namespace emberps::server {
namespace {

constexpr Milliseconds kPeriodicWriteBack(10'000);
constexpr Milliseconds kRetryPause(200);
// Bounds what power loss takes under the `journal` durability, and how much of the journal counts as its tail.
constexpr Milliseconds kSyncPeriod(1000);
// Longer than it takes to remove a standby that has died.
constexpr Milliseconds kReplicationWait(3000);
constexpr uint64_t kTicksUntilIdle = 5;
// An empty file whose modification time is a follower's last call, so that a restart does not forget the followers.
constexpr const char* kFollowedFile = "FOLLOWED";
constexpr std::chrono::hours kFollowerMemory(24);

}  // namespace

Flusher::Flusher(std::filesystem::path folder, CommitLog& log, const Catalog& catalog, RowStore& store,
                 std::unique_ptr<WriteBack> write_back, v1::RecoveryPoint stored_point)
    : folder_(std::move(folder)),
      log_(log),
      catalog_(catalog),
      store_(store),
      write_back_(std::move(write_back)),
      stored_point_(std::move(stored_point)) {}

void Flusher::Start() {
  tick_task_.Request();
  // Under `periodic` the first round starts the timer.
  if (!log_.journaled()) Request();
}

absl::Status Flusher::Close() {
  closing_ = true;
  tick_task_.Stop();
  round_task_.Stop();
  if (const Watermarks now = log_.watermarks(); now.replicated < now.appended) {
    EMBER_ASSIGN_OR_RETURN(const uint64_t synced, log_.Sync());
    if (log_.watermarks().replicated < synced) return absl::OkStatus();
  }
  return RunRound();
}

uint64_t Flusher::RequestAll() {
  const Watermarks now = log_.watermarks();
  if (now.stored < now.appended) Request();
  return now.appended;
}

void Flusher::OnTableDropped() {
  dropped_ = true;
  if (!log_.recovering()) Request();
}

void Flusher::Reclaim(const std::atomic<bool>& stop) {
  if (!store_.HasDeletedTables()) return;
  // The round may be waiting for standbys, and they for the change of role that stops the caller.
  while (!round_mutex.TryLock()) {
    if (stop) return;
    std::this_thread::sleep_for(Milliseconds(1));
  }
  const MutexLock round(round_mutex, std::adopt_lock);
  write_back_->Reclaim();
}

WriteBack::Round Flusher::RoundFor(std::string recovery_point, bool recovered) {
  const auto live_tables = [this] {
    absl::flat_hash_set<uint32_t> prefixes;
    for (const std::shared_ptr<Table>& table : catalog_.tables()) prefixes.insert(table->key_prefix);
    return prefixes;
  };
  // Recovery cannot wait for other servers. If it stores a record that must be cut off later, that costs a fresh copy.
  const auto sync_journal = [this, recovered] { return recovered ? SyncAndAwaitReplicated() : log_.Sync(); };
  return {std::move(recovery_point), live_tables, /*purge=*/recovered, sync_journal};
}

// The journal's end can be cut off after a failover, but the store cannot be taken back.
absl::StatusOr<uint64_t> Flusher::SyncAndAwaitReplicated() {
  EMBER_ASSIGN_OR_RETURN(const uint64_t synced, log_.Sync());
  const Deadline deadline = Clock::now() + kReplicationWait;
  while (!log_.Await(&Watermarks::replicated, synced, Clock::now() + Milliseconds(20))) {
    if (closing_ || Clock::now() >= deadline)
      return absl::UnavailableError("the latest changes are not replicated yet");
  }
  return synced;
}

absl::Status Flusher::RunRound() {
  const MutexLock round(round_mutex);
  // In recovery the journal is still being read, and the catalog lacks tables that it has yet to create.
  const bool recovered = !log_.recovering();
  v1::RecoveryPoint point = log_.BeginRound();
  if (const Watermarks now = log_.watermarks(); recovered && now.stored == now.appended) return TrimJournal();
  EMBER_RETURN_IF_ERROR(write_back_->Run(RoundFor(point.SerializeAsString(), recovered)));
  if (!recovered) return absl::OkStatus();
  {
    const MutexLock lock(mutex_);
    stored_point_ = std::move(point);
  }
  return TrimJournal();
}

absl::Status Flusher::TrimJournal() {
  const bool keep = !log_.NeedsRoom() && HasFollowers();
  MutexLock lock(mutex_);
  const uint64_t stored = stored_point_.sequence();
  // An increment needs the tombstones since its base. The stored cuts count, since a crash can lose the later ones.
  const uint64_t first_cut = stored_point_.cuts().empty() ? stored : stored_point_.cuts(0).sequence();
  lock.Unlock();
  absl::Status released = log_.journal().Release(stored, keep ? log_.capacity_bytes() / 8 * 5 : 0);
  // A follower that is copying relies on the tombstones for as long as it can have the records.
  store_.ReleaseTombstones(keep ? std::min(first_cut, log_.journal().released()) : first_cut);
  log_.MarkStored(stored);
  return released;
}

absl::StatusOr<bool> Flusher::AwaitStored(uint64_t& as_of, Deadline deadline) {
  const Watermarks now = log_.watermarks();
  as_of = as_of == 0 ? now.appended : std::min(as_of, now.appended);
  if (now.stored >= as_of) return true;
  Request();
  if (log_.Await(&Watermarks::stored, as_of, deadline)) return true;
  const absl::Status cause = error();
  if (cause.ok()) return false;
  return absl::UnavailableError(absl::StrCat("write-back has stopped: ", cause.message()));
}

v1::RecoveryPoint Flusher::stored_point() {
  const MutexLock lock(mutex_);
  return stored_point_;
}

absl::Status Flusher::error() {
  const MutexLock lock(mutex_);
  return error_;
}

bool Flusher::HasFollowers() const {
  std::error_code absent;
  const auto written = std::filesystem::last_write_time(folder_ / kFollowedFile, absent);
  return !absent && std::filesystem::file_time_type::clock::now() - written < kFollowerMemory;
}

absl::Status Flusher::KeepJournalForFollowers() {
  const MutexLock lock(followers_mutex_);
  if (Clock::now() < next_followers_write_) return absl::OkStatus();
  // On a full disk the earlier file will do.
  if (absl::Status written = ReplaceFile(folder_ / kFollowedFile, ""); !written.ok() && !HasFollowers()) return written;
  next_followers_write_ = Clock::now() + std::chrono::minutes(10);
  return absl::OkStatus();
}

absl::Status Flusher::RunRoundUnlessBehind() {
  if (store_.compactor().backlog() == Backlog::kRuns) return absl::UnavailableError("RocksDB's compaction is behind");
  return RunRound();
}

absl::Status Flusher::RunRoundAfterDrop() {
  {
    const MutexLock round(round_mutex);
    const DiskReserve::ScopedRelease all(log_.reserve(), 0);
    EMBER_RETURN_IF_ERROR(write_back_->Purge(RoundFor("", /*recovered=*/!log_.recovering())));
  }
  // The table may take more of the journal than of the store. If this drop is not enough, the next needs room too.
  const DiskReserve::ScopedRelease half(log_.reserve(), DiskReserve::kBytes / 2);
  return RunRoundUnlessBehind();
}

BackgroundTask::Pause Flusher::RunRequestedRound() {
  // Pushes that wait for room keep asking, and must not turn a full disk into a busy loop.
  std::this_thread::sleep_until(next_attempt_);
  const bool recovering = log_.recovering();
  const bool dropped = dropped_.exchange(false);
  const absl::Status status = (dropped || recovering) && !error().ok() ? RunRoundAfterDrop() : RunRoundUnlessBehind();
  if (dropped && (recovering || !status.ok())) dropped_ = true;
  const MutexLock lock(mutex_);
  LOG_IF(WARNING, !status.ok() && error_.ok()) << "write-back has stopped: " << status.message();
  LOG_IF(INFO, status.ok() && !error_.ok()) << "write-back has resumed";
  error_ = status;
  if (!status.ok()) {
    next_attempt_ = Clock::now() + kRetryPause;
    return kRetryPause;
  }
  return log_.journaled() ? std::nullopt : BackgroundTask::Pause(kPeriodicWriteBack);
}

BackgroundTask::Pause Flusher::Tick() {
  log_.set_free_disk_bytes(FreeDiskBytes(folder_));
  // If there is no room for it, the next change to rows is told so.
  log_.reserve().Fill().IgnoreError();
  const uint64_t appended = log_.watermarks().appended;
  quiet_ticks_ = std::exchange(appended_at_tick_, appended) == appended ? quiet_ticks_ + 1 : 0;
  store_.compactor().set_idle(quiet_ticks_ >= kTicksUntilIdle);
  const uint64_t bytes = log_.journal().bytes_ever_appended();
  const double seconds = SecondsSince(std::exchange(rate_measured_at_, Clock::now()));
  journal_bytes_per_s_ =
      static_cast<uint64_t>(static_cast<double>(bytes - std::exchange(rate_measured_bytes_, bytes)) / seconds);
  if (const absl::Status synced = log_.Sync().status(); !synced.ok()) {
    LOG(ERROR) << synced.message();
    journal_bytes_per_s_ = 0;
    return std::nullopt;
  }
  if (log_.journal().released() < log_.watermarks().stored) {
    const absl::Status trimmed = TrimJournal();
    LOG_IF(WARNING, !trimmed.ok()) << trimmed.message();
  }
  return kSyncPeriod;
}

}  // namespace emberps::server
