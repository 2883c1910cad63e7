#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/deadline.h"
#include "server/table/catalog.h"
#include "server/table/client_numbers.h"

namespace emberps {

// Everything that records change besides rows: the catalog, the clients' numbers, the jobs, and the history of starts
// and saves. It is a function of the records applied so far. Thread-safe, and never locked during I/O.
class Ledger {
 public:
  Ledger(const v1::RecoveryPoint& point, std::map<uint32_t, RowCounts> stored_rows);
  v1::RecoveryPoint Save() const;

  // Whether `record` would change anything, or why it must be refused. The answer holds until the next Apply.
  absl::StatusOr<bool> IsNews(const v1::Record& record) const;
  // Whether a record from a journal can be applied at all. Its rows are not looked at.
  absl::Status CheckReplayable(const v1::Record& record) const;
  // Takes news, in sequence order.
  Catalog::Effects Apply(uint64_t sequence, const v1::Record& record);

  // Goes on after `sequence` although records before it are lost. No earlier position is valid any more.
  void SkipTo(uint64_t sequence);

  // Of the last record.
  v1::Position position() const;
  // DATA_LOSS unless this server holds everything up to `seen`.
  absl::Status CheckPosition(const v1::Position& seen) const;

  absl::StatusOr<std::shared_ptr<Table>> FindTable(const v1::TableRef& ref) const;
  std::vector<std::shared_ptr<Table>> tables() const;
  // Returns when the table is filled or dropped, or at the deadline.
  void AwaitFilled(const Table& table, Deadline deadline) const;
  uint32_t TakeKeyPrefix();

  std::vector<v1::StoredJob> jobs() const;
  // Nothing if there is no such job.
  std::optional<v1::JobProgress> ProgressOf(const std::string& job) const;

  std::vector<v1::StoredEpoch> epochs() const;
  std::vector<v1::StoredCut> cuts() const;
  uint64_t origin() const { return origin_; }

 private:
  const uint64_t origin_;
  mutable std::mutex mutex_;
  mutable std::condition_variable catalog_changed_;
  uint64_t sequence_;
  Catalog catalog_;
  ClientNumbers clients_;
  std::deque<v1::StoredEpoch> epochs_;
  std::map<std::string, v1::StoredJob> jobs_;
  std::vector<v1::StoredCut> cuts_;
};

}  // namespace emberps
