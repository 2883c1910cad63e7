#include "server/log/commit_log.h"

#include <glog/logging.h>

#include "common/status.h"

namespace emberps::server {
namespace {

// How far the records that lead to a drop may exceed the journal's capacity.
constexpr size_t kOverdraftBytes = size_t{256} << 10;

// Whether a record may be needed to drop a table: a start, the end of a pause, a client's arrival, or a change to the
// catalog. These must find room when write-back has stopped and the disk is full, since a drop is the way out.
bool LeadsToDrop(const v1::Record& record) {
  if (record.has_job()) return !record.job().members().empty() && !record.job().has_progress();
  return record.epoch() != 0 || record.identity() != 0 || record.has_transit() ||
         (record.has_request() && !record.request().has_rows());
}

}  // namespace

CommitLog::CommitLog(std::unique_ptr<Journal> journal, DiskReserve& reserve, const ServerOptions& options,
                     Ledger& ledger, std::function<void()> request_flush)
    : journal_(std::move(journal)),
      reserve_(reserve),
      durability_(options.durability),
      capacity_bytes_(options.journal_bytes),
      ledger_(ledger),
      request_flush_(std::move(request_flush)),
      own_copy_(options.cluster && syncs_each_record() ? &Watermarks::synced : &Watermarks::appended),
      replication_limit_(options.cluster ? 0 : UINT64_MAX) {
  const uint64_t last = ledger.position().sequence();
  watermarks_ = {last, last, last, last, last};
}

absl::Status CommitLog::AwaitAppendable(const LogEntry& entry, Deadline deadline) {
  while (entry.sequence != 0 && entry.sequence > watermarks().appended + 1) {
    if (entry.cancelled.stop_requested()) return absl::CancelledError("an earlier record has failed");
    // The earlier record has a deadline of its own. Its append wakes this thread, but its failure must be polled for.
    order_changed_.WaitUntil(order_mutex, Clock::now() + Milliseconds(20));
  }
  // A cut keeps write-back out, so records of cuts, which are small and rare, may overdraw the journal.
  if (!WritesRecords() || !entry.record.cuts().empty() || entry.record.check() != 0) return absl::OkStatus();
  const size_t bytes = entry.header.frame_bytes();
  if (bytes > capacity_bytes_) {
    return absl::ResourceExhaustedError(absl::StrCat("a change of ", bytes, " bytes is larger than --journal_mb"));
  }
  const size_t limit = capacity_bytes_ + (LeadsToDrop(entry.record) ? kOverdraftBytes : 0);
  while (journal_->bytes() + bytes > limit) {
    waited_for_room_ = true;
    request_flush_();
    if (!order_changed_.WaitUntil(order_mutex, deadline)) {
      return absl::UnavailableError("the journal is full of changes that are not written back yet");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Catalog::Effects> CommitLog::Append(LogEntry& entry, absl::Span<const absl::string_view> bytes) {
  const uint64_t sequence = watermarks().appended + 1;
  CHECK(entry.sequence == 0 || entry.sequence == sequence) << "record " << entry.sequence << " comes as " << sequence;
  if (WritesRecords()) {
    // In small segments, what is kept for followers goes a little at a time.
    journal_->StartSegment(capacity_bytes_ / 16);
    const absl::Status written = WriteRecord(sequence, entry, bytes);
    // A round frees only the records from before its start, and needs disk space itself, so it starts early.
    bytes_since_round_ += entry.header.frame_bytes();
    if (!written.ok() || bytes_since_round_ > std::min(capacity_bytes_ / 2, free_disk_bytes_ / 4)) request_flush_();
    EMBER_RETURN_IF_ERROR(written);
  }
  if (std::exchange(entry.sequence, sequence) != 0) order_changed_.NotifyAll();
  before_pieces_ = entry.in_pieces ? std::optional(ledger_.Save()) : std::nullopt;
  Catalog::Effects effects = ledger_.Apply(sequence, entry.record);

  const MutexLock lock(watermarks_mutex_);
  applying_.insert(sequence);
  if (replication_limit_ < sequence && !entry.shared.expired()) {
    recent_.Add(sequence, entry.shared.lock(), entry.header.frame_bytes());
  }
  Advance(&Watermarks::appended, sequence);
  AdvanceReplicated();
  return effects;
}

void CommitLog::LimitReplicated(uint64_t limit) {
  MutexLock lock(watermarks_mutex_);
  if (std::exchange(replication_limit_, limit) == limit) return;
  AdvanceReplicated();
  const uint64_t replicated = watermarks_.replicated;
  lock.Unlock();
  recent_.DropThrough(replicated);
}

absl::Status CommitLog::WriteRecord(uint64_t sequence, const LogEntry& entry,
                                    absl::Span<const absl::string_view> bytes) {
  // Rows would take whatever space the reserve gives up.
  if (entry.record.request().has_rows()) EMBER_RETURN_IF_ERROR(reserve_.Fill());
  absl::Status written = journal_->Append(sequence, entry.header, bytes);
  if (written.ok() || !LeadsToDrop(entry.record) || !reserve_.Draw()) return written;
  return journal_->Append(sequence, entry.header, bytes);
}

void CommitLog::MarkApplied(uint64_t sequence) {
  const MutexLock lock(watermarks_mutex_);
  CHECK(applying_.erase(sequence) == 1) << "record " << sequence << " is applied twice, or was never appended";
  Advance(&Watermarks::applied, applying_.empty() ? watermarks_.appended : *applying_.begin() - 1);
}

absl::Status CommitLog::MakeDurable(uint64_t sequence) {
  return syncs_each_record() ? Sync(sequence).status() : absl::OkStatus();
}

absl::StatusOr<v1::Position> CommitLog::AwaitCommitted() {
  v1::Position position = ledger_.position();
  AwaitApplied(position.sequence());
  EMBER_RETURN_IF_ERROR(MakeDurable(position.sequence()));
  return position;
}

absl::StatusOr<uint64_t> CommitLog::Sync(uint64_t sequence) {
  sequence = std::min(sequence, watermarks().appended);
  EMBER_RETURN_IF_ERROR(journal_->Sync(sequence));
  const MutexLock lock(watermarks_mutex_);
  Advance(&Watermarks::synced, sequence);
  AdvanceReplicated();
  return sequence;
}

void CommitLog::SkipTo(uint64_t sequence) {
  const MutexLock order(order_mutex);
  ledger_.SkipTo(sequence);
  const MutexLock lock(watermarks_mutex_);
  CHECK(applying_.empty()) << "the history cannot skip while a record is applied";
  for (const auto watermark : {&Watermarks::appended, &Watermarks::applied, &Watermarks::replicated}) {
    Advance(watermark, sequence);
  }
}

v1::RecoveryPoint CommitLog::BeginRound() {
  MutexLock order(order_mutex);
  // A record in pieces may be waiting for this very round, so the round's point lies before it.
  const Watermarks now = watermarks();
  v1::RecoveryPoint point = before_pieces_ && now.applied < now.appended ? *before_pieces_ : ledger_.Save();
  journal_->StartSegment();
  bytes_since_round_ = 0;
  order.Unlock();
  AwaitApplied(point.sequence());
  return point;
}

void CommitLog::MarkStored(uint64_t sequence) {
  const MutexLock order(order_mutex);
  order_changed_.NotifyAll();
  const MutexLock lock(watermarks_mutex_);
  Advance(&Watermarks::stored, sequence);
}

void CommitLog::Advance(uint64_t Watermarks::* watermark, uint64_t sequence) {
  // Two syncs, or two releases, may report in either order.
  if (sequence <= watermarks_.*watermark) return;
  watermarks_.*watermark = sequence;
  const auto [appended, applied, synced, replicated, stored] = watermarks_;
  CHECK(stored <= std::min({applied, synced, replicated}) && std::max({applied, synced, replicated}) <= appended)
      << "the watermarks are out of order: appended " << appended << ", applied " << applied << ", synced " << synced
      << ", replicated " << replicated << ", stored " << stored;
  advanced_.NotifyAll();
}

void CommitLog::AdvanceReplicated() {
  Advance(&Watermarks::replicated, std::min(watermarks_.*own_copy_, replication_limit_));
}

Watermarks CommitLog::watermarks() const {
  const MutexLock lock(watermarks_mutex_);
  return watermarks_;
}

bool CommitLog::Await(uint64_t Watermarks::* watermark, uint64_t sequence, Deadline deadline) const {
  const MutexLock lock(watermarks_mutex_);
  while (watermarks_.*watermark < sequence && advanced_.WaitUntil(watermarks_mutex_, deadline)) {
  }
  return watermarks_.*watermark >= sequence;
}

}  // namespace emberps::server
