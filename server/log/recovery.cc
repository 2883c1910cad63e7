#include "server/log/recovery.h"

#include <glog/logging.h>

#include "common/status.h"

namespace emberps::server {
namespace {

// Reads a table into the cache in one pass, if that costs less than the misses that it saves.
absl::Status WarmUp(const Table& table, uint64_t journal_bytes, RowCache& cache) {
  // A miss costs about as much as scanning this many rows.
  constexpr uint64_t kRowsPerMiss = 30;
  const uint64_t journal_rows = journal_bytes / (sizeof(uint64_t) + table.dim * sizeof(float));
  if (journal_rows * kRowsPerMiss < static_cast<uint64_t>(table.rows)) return absl::OkStatus();
  return cache.Preload(table.key_prefix, table.row_floats, table.rows, /*stop=*/false);
}

}  // namespace

absl::Status ReplayJournal(CommitLog& log, Replayer& replayer, const Catalog& catalog, RowCache& cache) {
  const Clock::time_point start = Clock::now();
  Clock::time_point reported = start;
  const uint64_t total_bytes = log.journal().bytes();
  uint64_t bytes = 0;
  uint64_t records = 0;
  std::set<uint32_t> tables_met;
  const auto replay = [&](uint64_t sequence, std::string payload) -> absl::Status {
    bytes += sizeof(FrameHeader) + payload.size();
    if (++records == 1 || SecondsSince(reported) >= 2) {
      LOG(INFO) << "replaying the journal: " << (bytes >> 20) << " of " << (total_bytes >> 20) << " MB";
      reported = Clock::now();
    }
    EMBER_ASSIGN_OR_RETURN(LogEntry entry, ParseEntry(sequence, std::move(payload)));
    for (const v1::RowBlock& block : entry.record.request().rows().blocks()) {
      // The applier reports a table that is missing.
      const absl::StatusOr<std::shared_ptr<Table>> table = catalog.Find(block.table());
      if (!table.ok() || !tables_met.insert((*table)->key_prefix).second) continue;
      EMBER_RETURN_IF_ERROR(WarmUp(**table, total_bytes, cache));
    }
    return replayer.Add(std::move(entry), RecoveryDeadline());
  };
  EMBER_RETURN_IF_ERROR(log.journal().Replay(log.watermarks().appended, replay));
  EMBER_RETURN_IF_ERROR(replayer.Finish(RecoveryDeadline()));
  LOG_IF(INFO, records > 0) << "replayed " << records << " records in " << SecondsSince(start) << " s";
  log.EndRecovery();
  return absl::OkStatus();
}

}  // namespace emberps::server
