#pragma once

#include <memory>

namespace rocksdb {
class Env;
class FileSystem;
struct DBOptions;
}  // namespace rocksdb

namespace emberps::server {

// Makes RocksDB outlive a full or failing disk: an I/O error fails the ingestion or compaction that met it, goes to the
// server's log, and stops nothing else. The result works through `files`, and must outlive the database.
[[nodiscard]] std::shared_ptr<rocksdb::Env> SurviveDiskErrors(const std::shared_ptr<rocksdb::FileSystem>& files,
                                                              rocksdb::DBOptions& options);

}  // namespace emberps::server
