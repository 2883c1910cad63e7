#pragma once

#include <memory>
#include <stop_token>

#include "server/database/database.h"
#include "server/replication/spool.h"
#include "server/storage/data_dir.h"
#include "server/storage/store_builder.h"

namespace emberps::server {

// Where a copy's pages come from. `spool` has taken the source's records since the copy's `point`.
struct PageSource {
  Source& source;
  const v1::RecoveryPoint& point;
  const Spool& spool;
  const std::stop_token& stop;
};

// Adds a table's rows to `builder`, under the key prefix that `table` has. `on_page` gets each page's count of rows and
// last hash. Returns a sequence number that no page is ahead of.
absl::StatusOr<uint64_t> CopyTable(const PageSource& from, const v1::StoredTable& table, StoreBuilder& builder,
                                   absl::FunctionRef<void(uint64_t rows, uint64_t hash)> on_page);

// Builds a copy of the source in `data_dir.incoming()`, while the source goes on changing. `point` is a recovery point
// that the source has just given. The copy is a store and a journal, which recover to exactly what the source held
// after one record. The result holds the records after that one, and goes on taking them. A failure leaves no files.
absl::StatusOr<std::unique_ptr<Spool>> CopySource(Source& source, const v1::RecoveryPoint& point,
                                                  const DataDir& data_dir, const std::stop_token& stop);

// Applies the records of a source's or a spool's reply, which follow record `after`. Each waits up to `room_wait` for
// room in the cache and the journal.
absl::Status ReplayReply(Database& database, uint64_t after, v1::FollowReply& reply, Milliseconds room_wait);

// Says when a replica should be copied afresh because its own files are damaged. Not thread-safe.
class DamageWatch {
 public:
  // DAMAGED, now and then, if a read or a merge has met damage.
  absl::Status Check(Database& database);

 private:
  Deadline next_check_;
};

}  // namespace emberps::server
