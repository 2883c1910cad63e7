#pragma once

#include <atomic>
#include <functional>
#include <set>
#include <stop_token>

#include "config/server_options.h"
#include "server/log/ledger.h"
#include "server/log/recent_records.h"
#include "server/storage/disk_reserve.h"
#include "server/storage/journal.h"

namespace emberps::server {

// How far the history has come. Each is a sequence number, speaks of every record up to it, and only grows. None is
// above `appended`, and `stored` is above no other.
struct Watermarks {
  uint64_t appended;    // Numbered, in the ledger, and in the journal if there is one.
  uint64_t applied;     // In the cached rows too.
  uint64_t synced;      // On the disk, if it is in the journal.
  uint64_t replicated;  // With every server that must have it, so it may go to the store and to followers.
  uint64_t stored;      // In RocksDB, under a recovery point.
};

struct LogEntry {
  v1::Record record;
  // A replayed record's bytes, if they came with it.
  std::string payload;
  // For a new record: `record`, so that the log can keep it for the standbys.
  std::weak_ptr<const v1::Record> shared;
  // Of the record's bytes, if the log WritesRecords.
  FrameHeader header;
  // A replayed record comes with its number. A new one has 0 until it is appended.
  uint64_t sequence = 0;
  // Its rows outnumber what the cache can pin, so applying it may have to wait for write-back.
  bool in_pieces = false;
  // For a replayed record: an earlier one has failed, so this one can never be next.
  std::stop_token cancelled;
};

// Puts a shard's records in one order: it numbers them, finds them room in the journal, feeds them to the ledger, and
// keeps the watermarks. Thread-safe.
class CommitLog {
 public:
  // It begins in recovery, where records come from the journal. It calls `request_flush` when write-back is due.
  CommitLog(std::unique_ptr<Journal> journal, DiskReserve& reserve, const ServerOptions& options, Ledger& ledger,
            std::function<void()> request_flush);
  void EndRecovery() { recovering_ = false; }
  bool recovering() const { return recovering_; }
  bool journaled() const { return durability_ != Durability::kPeriodic; }
  bool syncs_each_record() const { return durability_ == Durability::kFsync; }
  bool WritesRecords() const { return journaled() && !recovering_; }

  // Held while a record is appended, and never for work on rows.
  Mutex order_mutex ABSL_ACQUIRED_BEFORE(watermarks_mutex_);
  // Waits until the entry is next, if it has a number, and until the journal has room for it.
  absl::Status AwaitAppendable(const LogEntry& entry, Deadline deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_mutex);
  // `bytes` are the record's, in pieces. A failure changes nothing. After a success, MarkApplied must follow.
  absl::StatusOr<Catalog::Effects> Append(LogEntry& entry, absl::Span<const absl::string_view> bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_mutex);
  void MarkApplied(uint64_t sequence);
  // Makes an applied record as durable as the options promise.
  absl::Status MakeDurable(uint64_t sequence);
  // Returns the present position, once everything up to it is applied and durable.
  absl::StatusOr<v1::Position> AwaitCommitted();
  // Syncs the journal up to `sequence`, or as far as it goes, and returns the last record that this is sure to cover.
  absl::StatusOr<uint64_t> Sync(uint64_t sequence = UINT64_MAX);

  // From now on `replicated` follows `appended` up to this record. At first the limit is 0 under etcd, and otherwise
  // none.
  void LimitReplicated(uint64_t limit);
  // The new records that are not replicated yet.
  const RecentRecords& recent() const { return recent_; }

  // Goes on after `sequence` although records before it are lost. A round of write-back must come before any Append.
  void SkipTo(uint64_t sequence);

  // Returns the point that a round of write-back will store, once the cache holds every change up to it.
  v1::RecoveryPoint BeginRound();
  // Call it after the journal has been released up to `sequence`, or as far as followers allow.
  void MarkStored(uint64_t sequence);
  // Whether a record has waited for room since the last call, or the disk is nearly full.
  bool NeedsRoom() { return waited_for_room_.exchange(false) || free_disk_bytes_ <= journal_->bytes(); }
  void set_free_disk_bytes(uint64_t bytes) { free_disk_bytes_ = bytes; }

  Watermarks watermarks() const;
  // Whether a watermark has reached `sequence` by the deadline.
  bool Await(uint64_t Watermarks::* watermark, uint64_t sequence, Deadline deadline) const;
  // Needs no deadline on a primary, where an appended record has its rows pinned and only computes.
  void AwaitApplied(uint64_t sequence) const { Await(&Watermarks::applied, sequence, Deadline::max()); }

  Journal& journal() const { return *journal_; }
  DiskReserve& reserve() const { return reserve_; }
  size_t capacity_bytes() const { return capacity_bytes_; }

 private:
  absl::Status WriteRecord(uint64_t sequence, const LogEntry& entry, absl::Span<const absl::string_view> bytes);
  void Advance(uint64_t Watermarks::* watermark, uint64_t sequence) ABSL_EXCLUSIVE_LOCKS_REQUIRED(watermarks_mutex_);
  void AdvanceReplicated() ABSL_EXCLUSIVE_LOCKS_REQUIRED(watermarks_mutex_);

  const std::unique_ptr<Journal> journal_;
  DiskReserve& reserve_;
  const Durability durability_;
  const size_t capacity_bytes_;
  Ledger& ledger_;
  const std::function<void()> request_flush_;
  // What this server itself counts as having. A member under fsync is trusted after a power cut, and may then lead
  // without the records that it had not synced.
  uint64_t Watermarks::* const own_copy_;
  std::atomic<bool> recovering_ = true;
  std::atomic<bool> waited_for_room_ = false;
  std::atomic<uint64_t> free_disk_bytes_ = UINT64_MAX;

  // A replayed record has been appended, or the journal has more room.
  CondVar order_changed_;
  uint64_t bytes_since_round_ ABSL_GUARDED_BY(order_mutex) = 0;
  // The ledger just before the last record, if that came in pieces.
  std::optional<v1::RecoveryPoint> before_pieces_ ABSL_GUARDED_BY(order_mutex);

  RecentRecords recent_;

  mutable Mutex watermarks_mutex_;
  mutable CondVar advanced_;
  uint64_t replication_limit_ ABSL_GUARDED_BY(watermarks_mutex_);
  Watermarks watermarks_ ABSL_GUARDED_BY(watermarks_mutex_);
  // The records that are appended, and not yet through every stripe.
  std::set<uint64_t> applying_ ABSL_GUARDED_BY(watermarks_mutex_);
};

}  // namespace emberps::server
