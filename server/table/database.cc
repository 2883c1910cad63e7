#include "server/table/database.h"

#include <ctime>

#include "common/status.h"
#include "emberps_v1/status.pb.h"
#include "server/table/row_edit.h"
#include "server/table/row_reads.h"

namespace emberps {

Database::~Database() = default;

absl::StatusOr<v1::WriteReply> Database::Commit(v1::Record& record, Deadline deadline) {
  // Asked again when the record is numbered. Asking now spares a repeat the work, and the checks that it may no longer
  // pass.
  EMBER_ASSIGN_OR_RETURN(const bool news, ledger_->IsNews(record));
  v1::WriteReply reply;
  if (news) {
    record.set_time(static_cast<uint32_t>(std::time(nullptr)));
    if (record.request().has_create_table()) record.set_key_prefix(ledger_->TakeKeyPrefix());
    absl::StatusOr<v1::WriteReply> committed = CommitNews(record, deadline);
    if (const absl::Status cause = absl::IsUnavailable(committed.status()) ? write_back_error() : absl::OkStatus();
        !cause.ok()) {
      return absl::UnavailableError(absl::StrCat(committed.status().message(), "; write-back: ", cause.message()));
    }
    EMBER_ASSIGN_OR_RETURN(reply, std::move(committed));
  }
  if (!reply.has_position()) {
    // The request that this one repeats may still be on its way through the stripes.
    *reply.mutable_position() = ledger_->position();
    AwaitApplied(reply.position().sequence());
  }
  if (options_.durability == Durability::kFsync) EMBER_RETURN_IF_ERROR(journal_->Sync(reply.position().sequence()));
  return reply;
}

absl::StatusOr<v1::WriteReply> Database::CommitNews(const v1::Record& record, Deadline deadline) {
  EMBER_ASSIGN_OR_RETURN(RowEdit edit, RowEdit::Check(*ledger_, options_.shard, record.request().rows()));
  PinnedRows pinned(*cache_, edit.keys());
  EMBER_RETURN_IF_ERROR(pinned.Pin(deadline));
  const std::string payload = journaled() ? record.SerializeAsString() : "";
  const FrameHeader header = FrameHeader::For(payload);

  std::unique_lock order(order_mutex_);
  EMBER_RETURN_IF_ERROR(AwaitTurn(order, record, journaled() ? header.frame_bytes() : 0, deadline));
  EMBER_ASSIGN_OR_RETURN(const bool news, ledger_->IsNews(record));
  v1::WriteReply reply;
  if (!news) return reply;
  EMBER_RETURN_IF_ERROR(edit.Bind());
  const uint64_t sequence = ledger_->position().sequence() + 1;
  EMBER_RETURN_IF_ERROR(Append(sequence, header, payload));
  Number(sequence, record);
  pinned.TakeTurns();
  *reply.mutable_position() = ledger_->position();
  order.unlock();

  reply.set_removed(edit.Apply(Stamp::Of(sequence, record), pinned));
  MarkApplied(sequence);
  return reply;
}

absl::Status Database::AwaitTurn(std::unique_lock<std::mutex>& order, const v1::Record& record, size_t bytes,
                                 Deadline deadline) {
  if (bytes > options_.journal_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat("a change of ", bytes, " bytes is larger than --journal_mb"));
  }
  while (true) {
    const bool full = bytes > 0 && journal_->bytes() + bytes > options_.journal_bytes;
    if (!full && !IsHeld(record)) return absl::OkStatus();
    if (full) {
      journal_full_ = true;
      write_back_task_->Request();
    }
    if (order_changed_.wait_until(order, deadline) == std::cv_status::timeout) {
      return absl::UnavailableError(full ? "the journal is full of changes that are not written back yet"
                                         : "the step is held back while a save begins");
    }
  }
}

absl::Status Database::Append(uint64_t sequence, const FrameHeader& header, absl::string_view payload) {
  if (!journaled()) return absl::OkStatus();
  // In small segments, what is kept for followers goes a little at a time.
  if (journal_->open_segment_bytes() >= options_.journal_bytes / 16) journal_->StartSegment();
  absl::Status appended = journal_->Append(sequence, header, payload);
  // A round releases what came before it began. It must come while the disk still has room for it.
  bytes_since_round_ += header.frame_bytes();
  if (!appended.ok() || bytes_since_round_ > std::min<uint64_t>(options_.journal_bytes / 2, free_disk_bytes_ / 4)) {
    write_back_task_->Request();
  }
  return appended;
}

void Database::Number(uint64_t sequence, const v1::Record& record) {
  {
    const std::lock_guard lock(applying_mutex_);
    applying_.insert(sequence);
  }
  const Catalog::Effects effects = ledger_->Apply(sequence, record);
  // No change to the new table can be numbered before this, so it cannot have lost a row to eviction yet.
  if (effects.created && !effects.created->was_stored) cache_->AddEmptyTable(effects.created->key_prefix);
  if (effects.dropped) {
    cache_->ForgetTable(effects.dropped->key_prefix);
    // To give its memory and disk space back.
    if (effects.dropped->rows > 0 && !replaying_) write_back_task_->Request();
  }
  if (record.has_job() && !held_steps_.empty()) order_changed_.notify_all();
}

void Database::MarkApplied(uint64_t sequence) {
  const std::lock_guard lock(applying_mutex_);
  applying_.erase(sequence);
  applied_.notify_all();
}

void Database::AwaitApplied(uint64_t sequence) {
  std::unique_lock lock(applying_mutex_);
  // Needs no deadline: a numbered change has its rows pinned, and only computes.
  applied_.wait(lock, [&] { return applying_.empty() || *applying_.begin() > sequence; });
}

absl::Status Database::Write(v1::WriteRequest request, v1::WriteReply& reply, Deadline deadline) {
  v1::Record record;
  *record.mutable_request() = std::move(request);
  EMBER_ASSIGN_OR_RETURN(reply, Commit(record, deadline));
  if (!record.request().has_create_table()) return absl::OkStatus();
  v1::TableRef ref;
  ref.set_name(record.request().create_table().spec().name());
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, ledger_->FindTable(ref));
  *reply.mutable_table() = table->Describe();
  return absl::OkStatus();
}

absl::Status Database::Read(const v1::ReadRequest& request, v1::ReadReply& reply) {
  return ReadRows(*ledger_, options_.shard, *cache_, request, reply);
}

absl::Status Database::Scan(const v1::ScanRequest& request, v1::ScanReply& reply, Deadline deadline) {
  EMBER_RETURN_IF_ERROR(ledger_->FindTable(request.table()).status());
  uint64_t as_of = request.as_of();
  EMBER_ASSIGN_OR_RETURN(const bool stored, AwaitStored(as_of, deadline));
  reply.set_as_of(as_of);
  reply.set_origin(ledger_->origin());
  reply.set_next_hash(request.first_hash());
  return stored ? ScanRows(*ledger_, *store_, request, reply) : absl::OkStatus();
}

void Database::Describe(v1::ServerStatus& status) {
  status.set_shard(options_.shard.index);
  status.set_num_shards(options_.shard.count);
  status.set_origin(ledger_->origin());
  status.set_max_write_bytes(max_write_bytes());
  cache_->Describe(*status.mutable_cache());
  v1::JournalStatus& journal = *status.mutable_journal();
  journal.set_durability(std::string(DurabilityName(options_.durability)));
  journal.set_capacity_bytes(options_.journal_bytes);
  journal.set_bytes(journal_->bytes());
  journal.set_bytes_per_s(journal_bytes_per_s_);
  journal.set_sequence(ledger_->position().sequence());
  status.set_store_bytes(store_->DiskBytes());
  status.set_write_back_error(std::string(write_back_error().message()));
}

}  // namespace emberps
