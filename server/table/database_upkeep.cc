// What a Database does in the background: write-back, and syncing the journal.
#include <glog/logging.h>

#include "common/status.h"
#include "server/table/database.h"

namespace emberps {
namespace {

constexpr Milliseconds kPeriodicWriteBack(10'000);
constexpr Milliseconds kRetryPause(200);
// Bounds what power loss takes under the `journal` durability, and how much of the journal counts as its tail.
constexpr Milliseconds kSyncPeriod(1000);

}  // namespace

absl::Status Database::WriteBackRound() {
  const std::lock_guard round_lock(round_mutex_);
  std::unique_lock order(order_mutex_);
  const v1::RecoveryPoint point = ledger_->Save();
  // During replay the journal is still being read, and the catalog lacks tables that it has yet to create.
  const bool recovered = !replaying_;
  journal_->StartSegment();
  bytes_since_round_ = 0;
  order.unlock();
  if (recovered && stored_sequence_ == point.sequence() && journal_->appended() <= point.sequence())
    return TrimJournal();

  AwaitApplied(point.sequence());
  EMBER_RETURN_IF_ERROR(write_back_->Run({
      .recovery_point = point.SerializeAsString(),
      .live_tables =
          [this] {
            absl::flat_hash_set<uint32_t> prefixes;
            for (const std::shared_ptr<Table>& table : ledger_->tables()) prefixes.insert(table->key_prefix);
            return prefixes;
          },
      .purge = recovered,
      .sync_journal = [this]() -> absl::StatusOr<uint64_t> {
        // A follower's rows may be one record ahead of its ledger. In replay the journal is synced already.
        const uint64_t sequence = std::max(ledger_->position().sequence(), journal_->appended());
        EMBER_RETURN_IF_ERROR(journal_->Sync(sequence));
        return sequence;
      },
  }));
  if (!recovered) return absl::OkStatus();
  {
    const std::lock_guard lock(point_mutex_);
    stored_point_ = point;
  }
  return TrimJournal();
}

absl::Status Database::TrimJournal() {
  std::unique_lock lock(point_mutex_);
  // For followers, what is written back stays for as long as no change needs its room.
  const bool keep = !journal_full_.exchange(false) && free_disk_bytes_ > journal_->bytes() && followed();
  const uint64_t stored = stored_point_.sequence();
  // Only now can no crash bring back an earlier cut that needs them.
  const uint64_t first_cut = stored_point_.cuts().empty() ? stored : stored_point_.cuts(0).sequence();
  lock.unlock();
  absl::Status released = journal_->Release(stored, keep ? options_.journal_bytes / 8 * 5 : 0);
  // A follower that is copying relies on the markers for as long as it can have the records.
  store_->ReleaseMarkers(keep ? std::min(first_cut, journal_->released()) : first_cut);
  const std::lock_guard order(order_mutex_);
  stored_sequence_ = std::max<uint64_t>(stored_sequence_, stored);
  order_changed_.notify_all();
  return released;
}

absl::StatusOr<bool> Database::AwaitStored(uint64_t& as_of, Deadline deadline) {
  const uint64_t present = ledger_->position().sequence();
  as_of = as_of == 0 ? present : std::min(as_of, present);
  if (stored_sequence_ >= as_of) return true;
  write_back_task_->Request();
  std::unique_lock order(order_mutex_);
  if (order_changed_.wait_until(order, deadline, [&] { return stored_sequence_ >= as_of; })) return true;
  order.unlock();
  const absl::Status cause = write_back_error();
  if (cause.ok()) return false;
  return absl::UnavailableError(absl::StrCat("write-back has stopped: ", cause.message()));
}

BackgroundTask::Pause Database::RunWriteBack() {
  // Pushes that wait for room keep asking, and must not turn a full disk into a busy loop.
  std::this_thread::sleep_until(next_attempt_);
  absl::Status status = store_->CheckReadyForMore();
  if (status.ok()) status = WriteBackRound();
  const std::lock_guard lock(error_mutex_);
  LOG_IF(WARNING, !status.ok() && write_back_error_.ok()) << "write-back has stopped: " << status.message();
  LOG_IF(INFO, status.ok() && !write_back_error_.ok()) << "write-back has resumed";
  write_back_error_ = status;
  if (!status.ok()) {
    next_attempt_ = Clock::now() + kRetryPause;
    return kRetryPause;
  }
  return journaled() ? std::nullopt : BackgroundTask::Pause(kPeriodicWriteBack);
}

BackgroundTask::Pause Database::RunJournalSync() {
  std::error_code unknown;  // Then it reads as endless.
  free_disk_bytes_ = std::filesystem::space(folder_, unknown).available;
  const uint64_t bytes = journal_->bytes_ever_appended();
  const double seconds = SecondsSince(std::exchange(rate_measured_at_, Clock::now()));
  journal_bytes_per_s_ =
      static_cast<uint64_t>(static_cast<double>(bytes - std::exchange(rate_measured_bytes_, bytes)) / seconds);
  if (const absl::Status synced = journal_->Sync(ledger_->position().sequence()); !synced.ok()) {
    LOG(ERROR) << synced.message();
    journal_bytes_per_s_ = 0;
    return std::nullopt;
  }
  if (journal_->released() < stored_sequence_) {
    const absl::Status trimmed = TrimJournal();
    LOG_IF(WARNING, !trimmed.ok()) << trimmed.message();
  }
  return kSyncPeriod;
}

absl::Status Database::write_back_error() {
  const std::lock_guard lock(error_mutex_);
  return write_back_error_;
}

absl::Status Database::Close() {
  sweeper_.reset();
  sync_task_->Stop();
  write_back_task_->Stop();
  // An error here is one that the round will meet again, or compaction's backlog, which must not hold up a stop.
  store_->CheckReadyForMore().IgnoreError();
  return WriteBackRound();
}

}  // namespace emberps
