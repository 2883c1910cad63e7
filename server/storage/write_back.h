#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "server/storage/cache/row_cache.h"
#include "server/storage/row_store.h"

namespace emberps::v1 {
class RecoveryPoint;
}

namespace emberps::server {

// By table. One is listed for as long as the store may hold keys of it.
using StoredCounts = std::map<uint32_t, RowCounts>;

// Moves changed rows from the cache to the store, in sorted batches that each carry the tables' new row counts. Used by
// one thread at a time, while changes go on. A deleted row leaves a tombstone, so that replay does not bring it back.
class WriteBack {
 public:
  struct Round {
    // Stored with the last batch, when every row that was changed before the round is in the store.
    std::string recovery_point;
    // Changed rows of any other table are discarded.
    std::function<absl::flat_hash_set<uint32_t>()> live_tables;
    // Whether to delete the stored rows of those other tables too.
    bool purge;
    // Makes every change so far durable in the journal and final, and returns the number of the last.
    std::function<absl::StatusOr<uint64_t>()> sync_journal;
  };

  WriteBack(RowCache& cache, RowStore& store) : cache_(cache), store_(store) {}

  // Makes a store that a StoreBuilder has filled look as if a round had written it.
  static absl::Status Seed(RowStore& store, const StoredCounts& counts, uint64_t highest_sequence,
                           const v1::RecoveryPoint& point);

  // What earlier rounds have stored beside the rows. The recovery point is empty in a new store.
  struct Stored {
    StoredCounts rows;
    uint64_t highest_sequence;
    std::string recovery_point;
  };
  static absl::StatusOr<Stored> Read(const RowStore& store);
  // Takes up the stored counts and highest sequence number, and returns the recovery point.
  absl::StatusOr<std::string> Load();

  // After a failure the rows that were not stored are still changed rows, and the next round takes them.
  absl::Status Run(const Round& round);

  // Does only the round's purge, for when the disk has no room for more. It stores no recovery point.
  absl::Status Purge(const Round& round);
  // Removes what purges have left behind, as after a crash or while a merge held the files.
  void Reclaim();

  // Rows in the store by table, and a number that none of them is newer than.
  const StoredCounts& stored_rows() const { return stored_rows_; }
  uint64_t highest_sequence() const { return highest_sequence_; }

 private:
  absl::Status WriteBatch(const Round& round, std::vector<RowKey> keys, bool purges, bool last);
  // `keys` are sorted and of one table. Without a batch the rows are discarded.
  absl::Status CopyRows(std::span<const RowKey> keys, RowStore::Batch* batch, StoredCounts& counts);
  static void Settle(Stripe& stripe, bool stored);

  RowCache& cache_;
  RowStore& store_;
  StoredCounts stored_rows_;
  uint64_t highest_sequence_ = 0;
};

}  // namespace emberps::server
