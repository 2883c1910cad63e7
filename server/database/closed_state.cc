#include "server/database/closed_state.h"

#include "common/status.h"
#include "server/log/replayer.h"
#include "server/storage/data_dir.h"

namespace emberps::server {
namespace {

absl::StatusOr<WriteBack::Stored> ReadStored(const std::filesystem::path& folder) {
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<RowStore> store, RowStore::Open(folder / DataDir::kRowsFolder));
  return WriteBack::Read(*store);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Ledger>> ReadFinalLedger(const std::filesystem::path& folder) {
  EMBER_ASSIGN_OR_RETURN(const WriteBack::Stored stored, ReadStored(folder));
  EMBER_ASSIGN_OR_RETURN(const v1::RecoveryPoint point, ParseRecoveryPoint(stored.recovery_point));
  auto ledger = std::make_unique<Ledger>(point, stored.rows);
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<Journal> journal, Journal::Open(folder / DataDir::kJournalFolder));
  const auto apply = [&](uint64_t sequence, std::string payload) -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(const LogEntry entry, ParseEntry(sequence, std::move(payload)));
    EMBER_RETURN_IF_ERROR(ledger->CheckReplayable(entry.record));
    ledger->Apply(sequence, entry.record);
    return absl::OkStatus();
  };
  EMBER_RETURN_IF_ERROR(WithContext(journal->Replay(point.sequence(), apply), "cannot replay the journal"));
  return ledger;
}

absl::StatusOr<bool> CutStateAfter(const std::filesystem::path& folder, uint64_t last) {
  EMBER_ASSIGN_OR_RETURN(const WriteBack::Stored stored, ReadStored(folder));
  EMBER_ASSIGN_OR_RETURN(const v1::RecoveryPoint point, ParseRecoveryPoint(stored.recovery_point));
  if (std::max(stored.highest_sequence, point.sequence()) > last) return false;
  EMBER_ASSIGN_OR_RETURN(const std::unique_ptr<Journal> journal, Journal::Open(folder / DataDir::kJournalFolder));
  EMBER_RETURN_IF_ERROR(journal->CutAfter(last));
  return true;
}

}  // namespace emberps::server
