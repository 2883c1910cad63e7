#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "server/table/table.h"

namespace emberps::server {

// The tables by name. Thread-safe.
class Catalog {
 public:
  // `stored_rows` are the store's row counts by key prefix. They may name tables that replay has yet to create.
  Catalog(const v1::RecoveryPoint& point, std::map<uint32_t, RowCounts> stored_rows);
  void Save(v1::RecoveryPoint& point) const;

  absl::StatusOr<std::shared_ptr<Table>> Find(const v1::TableRef& ref) const;
  std::vector<std::shared_ptr<Table>> tables() const;
  bool empty() const;
  // Returns when the table is filled or dropped, or at the deadline.
  void AwaitFilled(const Table& table, Deadline deadline) const;

  // Whether a request that changes no rows would change the catalog, or why it must be refused.
  absl::StatusOr<bool> WouldChange(const v1::WriteRequest& request) const;

  // A prefix under which the store holds nothing.
  uint32_t TakeKeyPrefix();

  struct Effects {
    std::shared_ptr<Table> created;
    std::shared_ptr<Table> dropped;
  };
  // Applies a record that WouldChange has passed.
  Effects Apply(const v1::Record& record);

 private:
  absl::StatusOr<bool> WouldCreate(const v1::CreateTable& create) const;
  std::shared_ptr<Table> Add(const v1::StoredTable& stored) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::shared_ptr<Table> Drop(const std::string& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::map<uint32_t, RowCounts> stored_rows_at_start_;
  mutable Mutex mutex_;
  mutable CondVar changed_;
  std::map<std::string, std::shared_ptr<Table>> tables_ ABSL_GUARDED_BY(mutex_);
  uint32_t next_key_prefix_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace emberps::server
