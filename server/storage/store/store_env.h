#pragma once

#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace rocksdb {
class DB;
class Env;
class Status;
struct DBOptions;
}  // namespace rocksdb

namespace emberps::server {

// RocksDB's environment, which must outlive the database. The kernel hears of all the blocks of a MultiGet before the
// first is read. An I/O error or a damaged file fails the ingestion or compaction that met it, goes to the server's
// log, and stops nothing else. Thread-safe.
class StoreEnv {
 public:
  // Installs itself in `options`.
  explicit StoreEnv(rocksdb::DBOptions& options);
  ~StoreEnv();

  // Runs an ingestion or a merge. After a failed write to the manifest no table file is deleted, until a change that
  // began later has succeeded here.
  rocksdb::Status ChangeFiles(rocksdb::DB& db, absl::FunctionRef<rocksdb::Status()> change);

 private:
  class Files;

  const std::shared_ptr<Files> files_;
  const std::unique_ptr<rocksdb::Env> env_;
};

// Leaves a file in level 0 of the default column family that deletes `unused_key`, in a database of a StoreEnv. It may
// be called again after it fails.
absl::Status FlushDeletion(rocksdb::DB& db, std::string_view unused_key);

// Damage is DAMAGED, and any other failure UNAVAILABLE.
absl::Status FromRocksDb(const rocksdb::Status& status);

}  // namespace emberps::server
