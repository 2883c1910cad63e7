#pragma once

#include <memory>

namespace rocksdb {
class Env;
struct DBOptions;
}  // namespace rocksdb

namespace emberps::server {

// Gives RocksDB its environment, which must outlive the database. The kernel hears of all the blocks of a MultiGet
// before the first is read. An I/O error fails the ingestion or compaction that met it, goes to the server's log, and
// stops nothing else.
[[nodiscard]] std::shared_ptr<rocksdb::Env> InstallStoreEnv(rocksdb::DBOptions& options);

}  // namespace emberps::server
