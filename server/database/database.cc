#include "server/database/database.h"

#include <glog/logging.h>

#include "common/random_id.h"
#include "common/refusal.h"
#include "common/status.h"
#include "common/table_spec.h"
#include "server/storage/data_dir.h"

namespace emberps::server {
namespace {

// For write-back to make room. It logs why it cannot.
Deadline RecoveryDeadline() { return Clock::now() + std::chrono::minutes(10); }

// Reads a table into the cache in one pass, if that costs less than the misses that it saves.
absl::Status WarmUp(const Table& table, uint64_t journal_bytes, RowCache& cache) {
  // A miss costs about as much as scanning this many rows.
  constexpr uint64_t kRowsPerMiss = 30;
  const uint64_t journal_rows = journal_bytes / (sizeof(uint64_t) + table.dim * sizeof(float));
  if (journal_rows * kRowsPerMiss < static_cast<uint64_t>(table.rows)) return absl::OkStatus();
  const absl::Status loaded = cache.Preload(table.key_prefix, table.row_floats, table.rows, /*stop=*/false);
  // The records may need none of the damaged rows.
  return absl::IsDataLoss(loaded) ? absl::OkStatus() : loaded;
}

absl::Status WithWaysOut(const absl::Status& status) {
  if (ReasonOf(status) != v1::Refusal::DAMAGED) return status;
  return absl::DataLossError(
      absl::StrCat(status.message(),
                   "; put a sound copy of the damaged file in place, or use an empty data directory and --restore"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::filesystem::path& folder,
                                                         const ServerOptions& options) {
  std::unique_ptr<Database> database(new Database(folder, options));
  EMBER_RETURN_IF_ERROR(WithWaysOut(database->Recover()));
  return database;
}

absl::Status Database::Recover() {
  const auto request_flush = [this] { flusher_->Request(); };
  EMBER_ASSIGN_OR_RETURN(store_, RowStore::Open(folder_ / DataDir::kRowsFolder));
  EMBER_ASSIGN_OR_RETURN(std::unique_ptr<Journal> journal, Journal::Open(folder_ / DataDir::kJournalFolder));
  EMBER_ASSIGN_OR_RETURN(cache_, RowCache::Create(options_.cache_bytes, shard(), *store_, request_flush));
  auto write_back = std::make_unique<WriteBack>(*cache_, *store_);
  EMBER_ASSIGN_OR_RETURN(const std::string bytes, write_back->Load());
  EMBER_ASSIGN_OR_RETURN(const v1::RecoveryPoint point, ParseRecoveryPoint(bytes));
  newest_stored_ = write_back->highest_sequence();
  ledger_.emplace(point, write_back->stored_rows());
  for (const std::shared_ptr<Table>& table : catalog().tables()) {
    if (!table->was_stored) cache_->AddEmptyTable(table->key_prefix);
  }
  store_->NameTablesBy([this] {
    std::map<uint32_t, std::string> names;
    for (const std::shared_ptr<Table>& table : catalog().tables()) names[table->key_prefix] = table->spec.name();
    return names;
  });
  log_.emplace(std::move(journal), reserve_, options_, *ledger_, request_flush);
  flusher_.emplace(folder_, *log_, catalog(), *store_, std::move(write_back), point);
  applier_.emplace(shard(), *ledger_, *log_, *cache_, *flusher_, newest_stored_);
  replayer_.emplace(*applier_);
  return WithContext(ReplayJournal(), "cannot replay the journal");
}

absl::Status Database::ReplayJournal() {
  const Clock::time_point start = Clock::now();
  Clock::time_point reported = start;
  const uint64_t total_bytes = log_->journal().bytes();
  uint64_t bytes = 0;
  std::set<uint32_t> tables_met;
  // Its threads end with the recovery.
  Replayer replayer(*applier_);
  const auto replay = [&](uint64_t sequence, std::string payload) -> absl::Status {
    bytes += sizeof(FrameHeader) + payload.size();
    if (++replayed_ == 1 || SecondsSince(reported) >= 2) {
      LOG(INFO) << "replaying the journal: " << (bytes >> 20) << " of " << (total_bytes >> 20) << " MB";
      reported = Clock::now();
    }
    EMBER_ASSIGN_OR_RETURN(LogEntry entry, ParseEntry(sequence, std::move(payload)));
    for (const v1::RowBlock& block : entry.record.request().rows().blocks()) {
      // The applier reports a table that is missing.
      const absl::StatusOr<std::shared_ptr<Table>> table = catalog().Find(block.table());
      if (!table.ok() || !tables_met.insert((*table)->key_prefix).second) continue;
      EMBER_RETURN_IF_ERROR(WarmUp(**table, total_bytes, *cache_));
    }
    return replayer.Add(std::move(entry), RecoveryDeadline());
  };
  EMBER_RETURN_IF_ERROR(log_->journal().Replay(log_->watermarks().appended, replay));
  EMBER_RETURN_IF_ERROR(replayer.Finish(RecoveryDeadline()));
  LOG_IF(INFO, replayed_ > 0) << "replayed " << replayed_ << " records in " << SecondsSince(start) << " s";
  log_->EndRecovery();
  return absl::OkStatus();
}

absl::Status Database::BecomePrimary(bool declares_tables) {
  if (const uint64_t last = log_->watermarks().appended; newest_stored_ > last) {
    LOG(ERROR) << "changes " << last + 1 << " to " << newest_stored_
               << " are in no journal, and reached only some rows. Every row is whole, and workers will be told";
    log_->SkipTo(newest_stored_);
    // The journal can go on only from a recovery point, not across a gap.
    EMBER_RETURN_IF_ERROR(flusher_->RunRound());
  }
  v1::Record record;
  record.set_epoch(RandomId());
  EMBER_RETURN_IF_ERROR(applier_->Commit(record, RecoveryDeadline()).status());
  if (declares_tables) EMBER_RETURN_IF_ERROR(DeclareTables());
  jobs_.emplace(shard(), *ledger_, *log_, *applier_);
  StartBackgroundWork(/*primary=*/true);
  return absl::OkStatus();
}

void Database::BecomeFollower() {
  StartBackgroundWork(/*primary=*/false);
  jobs_.reset();
  for (const std::shared_ptr<Table>& table : catalog().tables()) table->expiry.Forget();
}

absl::Status Database::DeclareTables() {
  for (const v1::TableSpec& spec : options_.tables) {
    // Every server must arrive at the same id on its own.
    const uint64_t id = HashBytes(spec.name()) | 1;
    v1::TableRef ref;
    ref.set_name(spec.name());
    // What a job or a restore has put in its place must not keep the server from starting after a crash.
    if (const auto table = catalog().Find(ref); table.ok() && (*table)->id != id) {
      const absl::Status same = CheckSameDefinition((*table)->spec, spec);
      LOG_IF(WARNING, !same.ok()) << "--config is not applied: " << same.message();
      continue;
    }
    v1::Record record;
    v1::CreateTable& create = *record.mutable_request()->mutable_create_table();
    *create.mutable_spec() = spec;
    create.set_id(id);
    EMBER_RETURN_IF_ERROR(WithContext(applier_->Commit(record, RecoveryDeadline()).status(), "--config"));
  }
  return absl::OkStatus();
}

void Database::StartBackgroundWork(bool primary) {
  if (!std::exchange(started_, true)) {
    if (replayed_ > 0) flusher_->Request();
    flusher_->Start();
  }
  primary_ = primary;
  sweeper_.emplace(*ledger_, *cache_, *store_, *flusher_, primary ? &*applier_ : nullptr);
}

absl::Status Database::Close() {
  sweeper_.reset();
  return flusher_->Close();
}

absl::Status Database::Write(v1::WriteRequest request, v1::WriteReply& reply, Deadline deadline) {
  v1::TableRef created;
  created.set_name(request.create_table().spec().name());
  const bool creates = request.has_create_table();
  v1::Record record;
  *record.mutable_request() = std::move(request);
  EMBER_ASSIGN_OR_RETURN(reply, applier_->Commit(std::move(record), deadline));
  if (!creates) return absl::OkStatus();
  EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, catalog().Find(created));
  *reply.mutable_table() = table->Describe();
  return absl::OkStatus();
}

void Database::Describe(bool brief, v1::ServerStatus& status) {
  status.set_origin(ledger_->origin());
  status.set_max_write_bytes(applier_->max_write_bytes());
  cache_->Describe(*status.mutable_cache());
  v1::JournalStatus& journal = *status.mutable_journal();
  journal.set_durability(std::string(DurabilityName(options_.durability)));
  journal.set_capacity_bytes(options_.journal_bytes);
  journal.set_bytes(log_->journal().bytes());
  journal.set_bytes_per_s(flusher_->journal_bytes_per_s());
  // A follower reports only what its reads show.
  journal.set_sequence(primary_ ? log_->watermarks().appended : log_->watermarks().applied);
  store_->Describe(status);
  status.set_write_back_error(std::string(flusher_->error().message()));
  if (brief) return;
  for (const std::shared_ptr<Table>& table : catalog().tables()) *status.add_tables() = table->Describe();
  if (primary_) ledger_->jobs().Describe(status);
}

}  // namespace emberps::server
