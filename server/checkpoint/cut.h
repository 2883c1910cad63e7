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
  // last of the ledger's cuts whose save was completed, and an incremental cut holds only what has changed since,
  // unless the ledger has just forgotten `base`. The cut must not outlive the database.
  static absl::StatusOr<Cut> Make(Database& database, const v1::StoredCut& save,
                                  const std::optional<v1::StoredCut>& base, bool incremental, const JobSteps& steps);

  // Visits the rows changed after `after`, each table's in ascending order and with its key prefix. Unless `after` is
  // 0, deleted rows come as tombstones.
  absl::Status ForEachRow(Progress& progress, TableRowVisitor visit) const;

  uint64_t after = 0;
  uint64_t sequence = 0;
  // In order of name.
  std::vector<TableAtCut> tables;
  std::shared_ptr<RowSpill> spill;
  std::unique_ptr<RowStore::Snapshot> stored;
};

}  // namespace emberps::server
