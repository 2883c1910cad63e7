#include "server/rescale/record_importer.h"

#include <glog/logging.h>

#include <numeric>
#include <thread>

#include "common/refusal.h"
#include "common/row_blocks.h"
#include "common/status.h"
#include "server/table/block_edit.h"

namespace emberps::server {
namespace {

// So long may it take to notice a stop.
constexpr Milliseconds kCommitWait(300);
constexpr Milliseconds kCommitRetryPause(20);
// Write-back has stopped for good by then, as on a full disk.
constexpr std::chrono::minutes kLongestCommitWait(2);

}  // namespace

bool RecordImporter::Has(const Table& table) const { return database_.catalog().Find(table.Ref()).ok(); }

absl::Status RecordImporter::Commit(const v1::Record& record) {
  const Deadline deadline = Clock::now() + kLongestCommitWait;
  while (!stop_.stop_requested()) {
    // An imported change that is refused has not been applied, and the other records do no harm twice.
    absl::Status status = database_.applier().Commit(record, Clock::now() + kCommitWait).status();
    if (!absl::IsUnavailable(status) || Clock::now() >= deadline) return status;
    std::this_thread::sleep_for(kCommitRetryPause);
  }
  return absl::CancelledError("the import has ended");
}

absl::Status RecordImporter::Import(LogEntry entry, Ledger& source, bool is_first_source) {
  const v1::WriteRequest& request = entry.record.request();
  EMBER_RETURN_IF_ERROR(source.CheckReplayable(entry.record));
  if (request.has_rows()) EMBER_RETURN_IF_ERROR(ImportRows(entry, source.catalog()));
  if (const std::shared_ptr<Table> dropped = source.Apply(entry.sequence, entry.record).dropped) {
    v1::WriteRequest drop;
    *drop.mutable_drop_table() = dropped->Ref();
    EMBER_RETURN_IF_ERROR(ImportCatalogChange(drop));
  }
  if (is_first_source && (request.has_create_table() || request.has_set_learning_rate() || request.has_mark_filled())) {
    EMBER_RETURN_IF_ERROR(ImportCatalogChange(request));
  }
  // Random rounding depends on a record's number, which must not come twice for a row.
  v1::Record filler;
  filler.mutable_imported();
  return database_.log().watermarks().appended < entry.sequence ? Commit(filler) : absl::OkStatus();
}

absl::Status RecordImporter::ImportCatalogChange(v1::WriteRequest request) {
  request.clear_id();
  request.clear_seen();
  v1::Record record;
  record.mutable_imported();
  *record.mutable_request() = std::move(request);
  const WriterLock lock(catalog_mutex_);
  const absl::Status status = Commit(record);
  // Another source has dropped the table already.
  return ReasonOf(status) == v1::Refusal::NO_SUCH_TABLE ? absl::OkStatus() : status;
}

absl::Status RecordImporter::ImportRows(LogEntry& entry, const Catalog& source) {
  v1::RowChange& change = *entry.record.mutable_request()->mutable_rows();
  v1::Record record;
  record.set_time(entry.record.time());
  v1::Import& imported = *record.mutable_imported();
  imported.set_source_sequence(entry.sequence);
  imported.set_last_copied_stamp(last_copied_stamp_);
  imported.set_seed(Stamp::Of(entry.sequence, entry.record, 0).seed);
  v1::RowChange& own = *record.mutable_request()->mutable_rows();
  own.set_operation(change.operation());
  if (change.has_shrink()) *own.mutable_shrink() = change.shrink();

  // This server's cache or journal may be smaller than the source's.
  const size_t most_bytes = database_.applier().max_write_bytes();
  size_t bytes = 0;
  const auto flush = [&] {
    absl::Status status = own.blocks().empty() ? absl::OkStatus() : Commit(record);
    own.clear_blocks();
    imported.clear_lr();
    bytes = 0;
    return status;
  };
  const ReaderLock lock(catalog_mutex_);
  for (v1::RowBlock& block : *change.mutable_blocks()) {
    EMBER_ASSIGN_OR_RETURN(const std::shared_ptr<Table> table, source.Find(block.table()));
    if (!Has(*table)) continue;
    const size_t rows = NumRows(block);
    const size_t row_bytes = Slot::BytesFor(table->row_floats);
    for (size_t first = 0, count = 0; first < rows; first += count) {
      if (bytes + row_bytes > most_bytes) EMBER_RETURN_IF_ERROR(flush());
      count = std::clamp<size_t>((most_bytes - bytes) / row_bytes, 1, rows - first);
      bytes += count * row_bytes;
      imported.add_lr(table->lr);
      if (count == rows) {
        own.add_blocks()->Swap(&block);
        break;
      }
      std::vector<uint32_t> positions(count);
      std::iota(positions.begin(), positions.end(), first);
      *own.add_blocks() = SelectRows(block, positions);
    }
  }
  return flush();
}

}  // namespace emberps::server
