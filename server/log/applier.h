#pragma once

#include <functional>
#include <memory>

#include "server/log/commit_log.h"
#include "server/log/flusher.h"
#include "server/table/row_edit.h"

namespace emberps::server {

// The one path that every record takes, on a primary, on a follower and in recovery. Thread-safe.
//
// Prepare checks the record, slows it if expiry is behind, and pins its rows in the cache. AppendAndApply loads the
// rows that were not cached. Then, under the log's order lock, it appends the record and takes a turn in each of its
// stripes. With the lock released, it changes the rows stripe by stripe.
//
// Records therefore pass each stripe in the order of their numbers, while different stripes work in parallel. A record
// waits for a turn only behind appended records, which have their rows and only compute, so that wait always ends.
// Whatever may fail or wait for write-back comes before the append, and leaves nothing changed.
//
// There is one exception. A replayed record may have more rows than this server's cache can pin. It is applied in
// pieces, and pinning a later piece can fail after the append. Its Replayer then holds back every later record, and
// calls AppendAndApply again.
class Applier {
 public:
  // One record on its way. It must not move, since its edit points into its record.
  struct Operation {
    explicit Operation(LogEntry given) : entry(std::move(given)), replayed(entry.sequence != 0) {}

    LogEntry entry;
    const bool replayed;
    // If it is set, it runs right after the append, while the rows are exactly as of this record.
    std::function<void(uint64_t sequence)> on_appended;
    RowEdit edit;
    // The rows after the first `rows_done`, or a piece of them.
    std::unique_ptr<PinnedRows> pinned;
    size_t rows_done = 0;
    bool appended = false;
    v1::WriteReply reply;
  };

  // No row of the store has a stamp above `newest_stored`.
  Applier(Shard shard, Ledger& ledger, CommitLog& log, RowCache& cache, Flusher& flusher, uint64_t newest_stored)
      : shard_(shard), ledger_(ledger), log_(log), cache_(cache), flusher_(flusher), newest_stored_(newest_stored) {}

  // On a primary: takes a new record along the whole path, unless it is a duplicate, and returns a position that holds
  // it. A failure has changed nothing, unless it is UNAVAILABLE: then the record may be applied, and may be sent again.
  // It does not wait for standbys.
  absl::StatusOr<v1::WriteReply> Commit(v1::Record record, Deadline deadline,
                                        std::function<void(uint64_t sequence)> on_appended = nullptr);
  // Commit calls it when a record is applied, before the journal is synced, and under the locks of its own caller.
  // Set it before the first Commit.
  void set_on_commit(std::function<void()> on_commit) { on_commit_ = std::move(on_commit); }

  absl::Status Prepare(Operation& operation, Deadline deadline);
  // It leaves a new record that turns out to be a duplicate unappended.
  absl::Status AppendAndApply(Operation& operation, Deadline deadline);

  // What one new record can always hold, counting Slot::BytesFor per row.
  size_t max_write_bytes() const { return std::min(cache_.max_change_bytes(), log_.capacity_bytes() / 4); }

 private:
  absl::Status PinNextRows(Operation& operation, Deadline deadline);
  absl::Status AppendInOrder(Operation& operation, Deadline deadline);
  void EditPinnedRows(Operation& operation) const;

  const Shard shard_;
  Ledger& ledger_;
  CommitLog& log_;
  RowCache& cache_;
  Flusher& flusher_;
  const uint64_t newest_stored_;
  std::function<void()> on_commit_ = [] {};
};

}  // namespace emberps::server
