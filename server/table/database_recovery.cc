// How a Database starts.
#include <glog/logging.h>

#include "common/random_id.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "server/table/database.h"
#include "server/table/row_edit.h"

namespace emberps {
namespace {

// For write-back to make room. It logs why it cannot.
Deadline RecoveryDeadline() { return Clock::now() + std::chrono::minutes(10); }

// Every server must arrive at the same id on its own.
uint64_t DeclaredId(const v1::TableSpec& spec) { return HashBytes(spec.name()) | 1; }

}  // namespace

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::filesystem::path& folder,
                                                         const ServerOptions& options) {
  std::unique_ptr<Database> database(new Database(folder, options));
  EMBER_RETURN_IF_ERROR(database->Load());
  EMBER_RETURN_IF_ERROR(WithContext(database->ReplayJournal(), "cannot replay the journal"));
  // A follower's history is its source's, and it adds nothing of its own.
  if (options.follow.empty()) {
    EMBER_RETURN_IF_ERROR(database->BeginEpoch());
    EMBER_RETURN_IF_ERROR(database->DeclareTables());
  }
  // Under `periodic` this also starts the timer.
  if (database->replayed_ > 0 || !database->journaled()) database->write_back_task_->Request();
  database->sync_task_.emplace(Milliseconds(0), [raw = database.get()] { return raw->RunJournalSync(); });
  database->sweeper_.emplace(*database);
  return database;
}

absl::Status Database::DeclareTables() {
  for (const v1::TableSpec& spec : options_.tables) {
    v1::TableRef ref;
    ref.set_name(spec.name());
    // What a job or a restore has put in its place must not keep the server from starting after a crash.
    if (const auto table = ledger_->FindTable(ref); table.ok() && (*table)->id != DeclaredId(spec)) {
      const absl::Status same = CheckSameDefinition((*table)->spec, spec);
      LOG_IF(WARNING, !same.ok()) << "--config is not applied: " << same.message();
      continue;
    }
    v1::Record record;
    v1::CreateTable& create = *record.mutable_request()->mutable_create_table();
    *create.mutable_spec() = spec;
    create.set_id(DeclaredId(spec));
    EMBER_RETURN_IF_ERROR(WithContext(Commit(record, RecoveryDeadline()).status(), "--config"));
  }
  return absl::OkStatus();
}

absl::Status Database::Load() {
  EMBER_ASSIGN_OR_RETURN(store_, RowStore::Open(folder_ / kRowsFolder));
  EMBER_ASSIGN_OR_RETURN(journal_, Journal::Open(folder_ / "journal"));
  EMBER_ASSIGN_OR_RETURN(
      cache_, RowCache::Create(options_.cache_bytes, options_.shard, *store_, [this] { write_back_task_->Request(); }));
  write_back_ = std::make_unique<WriteBack>(*cache_, *store_);
  EMBER_ASSIGN_OR_RETURN(const std::string bytes, write_back_->Load());
  if (!stored_point_.ParseFromString(bytes)) return absl::DataLossError("the stored recovery point is damaged");
  stored_sequence_ = stored_point_.sequence();
  ledger_ = std::make_unique<Ledger>(stored_point_, write_back_->stored_rows());
  for (const std::shared_ptr<Table>& table : ledger_->tables()) {
    if (!table->was_stored) cache_->AddEmptyTable(table->key_prefix);
  }
  write_back_task_.emplace(std::nullopt, [this] { return RunWriteBack(); });
  return absl::OkStatus();
}

absl::Status Database::ReplayJournal() {
  const Clock::time_point start = Clock::now();
  Clock::time_point reported = start;
  const uint64_t total_bytes = journal_->bytes();
  uint64_t bytes = 0;
  std::set<uint32_t> tables_met;
  // One record is applied while the next is read and checked.
  std::future<void> aside;
  const auto replay = [&](uint64_t sequence, std::unique_ptr<v1::Record> record) -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(RowEdit edit, CheckReplayable(*record));
    for (int block = 0; block < record->request().rows().blocks_size(); ++block) {
      if (tables_met.insert(edit.table(block).key_prefix).second) EMBER_RETURN_IF_ERROR(WarmUp(edit.table(block)));
    }
    // Fewer rows take less time than starting a thread.
    constexpr size_t kFewestAside = 64;
    size_t row_bytes = 0;
    for (const RowKey& key : edit.keys()) row_bytes += Slot::BytesFor(key.floats);
    if (edit.keys().size() < kFewestAside || row_bytes > cache_->max_change_bytes()) {
      return Replay(sequence, *record, edit, RecoveryDeadline());
    }
    // Assigning waits for the one before.
    EMBER_ASSIGN_OR_RETURN(aside, ReplayAside(sequence, std::move(record), std::move(edit)));
    return absl::OkStatus();
  };
  const auto visit = [&](uint64_t sequence, const std::string& payload) {
    auto record = std::make_unique<v1::Record>();
    if (!record->ParseFromString(payload))
      return absl::DataLossError(absl::StrCat("record ", sequence, " is malformed"));
    bytes += sizeof(FrameHeader) + payload.size();
    if (++replayed_ == 1 || SecondsSince(reported) >= 2) {
      LOG(INFO) << "replaying the journal: " << (bytes >> 20) << " of " << (total_bytes >> 20) << " MB";
      reported = Clock::now();
    }
    return WithContext(replay(sequence, std::move(record)), absl::StrCat("record ", sequence));
  };
  EMBER_RETURN_IF_ERROR(journal_->Replay(ledger_->position().sequence(), visit));
  if (aside.valid()) aside.wait();
  LOG_IF(INFO, replayed_ > 0) << "replayed " << replayed_ << " records in " << SecondsSince(start) << " s";
  const std::scoped_lock lock(round_mutex_, order_mutex_);
  replaying_ = false;
  return absl::OkStatus();
}

absl::Status Database::WarmUp(const Table& table) {
  // A miss costs about as much as scanning this many rows, so a short journal does better without.
  constexpr uint64_t kRowsPerMiss = 30;
  const uint64_t journal_rows = journal_->bytes() / (sizeof(uint64_t) + table.dim * sizeof(float));
  if (journal_rows * kRowsPerMiss < static_cast<uint64_t>(table.rows)) return absl::OkStatus();
  return cache_->Preload(table.key_prefix, table.row_floats, table.rows, /*stop=*/false);
}

absl::StatusOr<RowEdit> Database::CheckReplayable(const v1::Record& record) const {
  EMBER_RETURN_IF_ERROR(ledger_->CheckReplayable(record));
  EMBER_ASSIGN_OR_RETURN(RowEdit edit, RowEdit::Check(*ledger_, options_.shard, record.request().rows()));
  EMBER_RETURN_IF_ERROR(edit.Bind());
  return edit;
}

absl::Status Database::Replay(uint64_t sequence, const v1::Record& record, RowEdit& edit, Deadline deadline) {
  // The cache may be smaller than it was, so the rows go through in pieces. They go before the record is numbered,
  // since write-back waits for a numbered record, and a piece may have to wait for write-back.
  const std::span<const RowKey> keys = edit.keys();
  for (size_t begin = 0, end = 0; begin < keys.size(); begin = end) {
    for (size_t bytes = 0; end < keys.size() && bytes < cache_->max_change_bytes(); ++end) {
      bytes += Slot::BytesFor(keys[end].floats);
    }
    PinnedRows pinned(*cache_, keys.subspan(begin, end - begin));
    EMBER_RETURN_IF_ERROR(pinned.Pin(deadline));
    pinned.TakeTurns();
    edit.Apply(Stamp::Of(sequence, record), pinned, begin);
  }
  const std::lock_guard order(order_mutex_);
  Number(sequence, record);
  MarkApplied(sequence);
  return absl::OkStatus();
}

absl::StatusOr<std::future<void>> Database::ReplayAside(uint64_t sequence, std::unique_ptr<v1::Record> record,
                                                        RowEdit edit) {
  auto pinned = std::make_unique<PinnedRows>(*cache_, edit.keys());
  EMBER_RETURN_IF_ERROR(pinned->Pin(RecoveryDeadline()));
  {
    const std::lock_guard order(order_mutex_);
    Number(sequence, *record);
    pinned->TakeTurns();
  }
  return std::async(std::launch::async, [this, sequence, record = std::move(record), edit = std::move(edit),
                                         pinned = std::move(pinned)]() mutable {
    edit.Apply(Stamp::Of(sequence, *record), *pinned);
    // The future keeps this function, and the next record may need the room that is reserved.
    pinned.reset();
    MarkApplied(sequence);
  });
}

absl::Status Database::BeginEpoch() {
  bool lost = false;
  {
    const std::scoped_lock lock(round_mutex_);
    const std::scoped_lock order(order_mutex_);
    const uint64_t last = ledger_->position().sequence();
    lost = write_back_->highest_sequence() > last;
    if (lost) {
      LOG(ERROR) << "changes " << last + 1 << " to " << write_back_->highest_sequence()
                 << " are in no journal, and reached only some rows. Every row is whole, and workers will be told";
      ledger_->SkipTo(write_back_->highest_sequence());
    }
  }
  // The journal can go on only from a recovery point, not across a gap.
  if (lost) EMBER_RETURN_IF_ERROR(WriteBackRound());
  v1::Record record;
  record.set_epoch(RandomId());
  return Commit(record, RecoveryDeadline()).status();
}

}  // namespace emberps
