#pragma once

#include <memory>
#include <vector>

#include "server/checkpoint/long_operation.h"
#include "server/database/database.h"
#include "server/storage/cache/row_spill.h"

namespace emberps::server {

// A shard exactly as it was after one record: what RocksDB held then, under the rows that were not written back yet.
struct Cut {
  struct TableAtCut {
    v1::StoredTable stored;
    uint32_t row_floats;
    RowCounts counts;
  };

  // Cuts a primary's history for `save`, once the jobs have reached `steps`. Changes go on meanwhile. `base` is the
  // last of the ledger's cuts whose save was completed. The cut must not outlive the database.
  static absl::StatusOr<Cut> ForSave(Database& database, const v1::StoredCut& save,
                                     const std::optional<v1::StoredCut>& base, const JobSteps& steps);
  // Cuts at a new record that changes no rows. `on_cut` runs as soon as that is committed.
  static absl::StatusOr<Cut> At(Database& database, const v1::Record& record, absl::FunctionRef<void()> on_cut = [] {});

  // Visits each table's rows in ascending order and with its key prefix, tombstones included.
  absl::Status ForEachRow(Progress& progress, TableRowVisitor visit, HashRange range = {}) const;

  // Whether it has a tombstone for every row that was deleted since `base`.
  bool follows_base = false;
  // In seconds since 1970.
  uint32_t time = 0;
  uint64_t sequence = 0;
  // In order of name.
  std::vector<TableAtCut> tables;
  std::shared_ptr<RowSpill> spill;
  std::unique_ptr<RowStore::Snapshot> stored;
};

}  // namespace emberps::server
