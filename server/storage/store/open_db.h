#pragma once

#include <rocksdb/db.h>
#include <rocksdb/version.h>

#include <memory>

namespace emberps::server {

// Calls `open` with the last argument that this RocksDB's DB::Open takes, and leaves the database in `db`.
template <class Open>
rocksdb::Status OpenDb(std::unique_ptr<rocksdb::DB>& db, Open open) {
#if ROCKSDB_MAJOR >= 10
  return open(&db);
#else
  rocksdb::DB* opened = nullptr;
  rocksdb::Status status = open(&opened);
  db.reset(opened);
  return status;
#endif
}

}  // namespace emberps::server
