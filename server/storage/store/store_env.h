#pragma once

#include <memory>

#include "absl/status/status.h"

namespace rocksdb {
class DB;
class Env;
class Status;
struct DBOptions;
}  // namespace rocksdb

namespace emberps::server {

// Gives RocksDB its environment, which must outlive the database. The kernel hears of all the blocks of a MultiGet
// before the first is read. An I/O error fails the ingestion or compaction that met it, goes to the server's log, and
// stops nothing else.
[[nodiscard]] std::shared_ptr<rocksdb::Env> InstallStoreEnv(rocksdb::DBOptions& options);

// Call it after a successful DB::CompactFiles, of which RocksDB does not tell its environment.
void NoteMerged(rocksdb::DB& db);

// Damage is INTERNAL, and any other failure UNAVAILABLE.
absl::Status FromRocksDb(const rocksdb::Status& status);

}  // namespace emberps::server
