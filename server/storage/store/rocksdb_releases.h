#pragma once

#include <rocksdb/db.h>
#include <rocksdb/version.h>

#include <memory>

// Cache's methods are there from release 8 on.
#if ROCKSDB_MAJOR >= 8
#include <rocksdb/advanced_cache.h>
#endif

// What differs between the releases of RocksDB from 7.8 on.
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

// Newer releases fail a merge that finds fewer rows than its files had, as it does after EraseDamage.
template <class DbOptions>
void AllowErasedBlocks(DbOptions& options) {
  if constexpr (requires { options.compaction_verify_record_count; }) options.compaction_verify_record_count = false;
}

// Newer releases would leave each new file's first block in the cache that is meant for indexes and filters.
template <class IngestOptions>
void IngestPastTheCache(IngestOptions& options) {
  if constexpr (requires { options.fill_cache; }) options.fill_cache = false;
}

// Makes an ingestion of overlapping files go to level 0 if its first file holds `unused_key`. From release 9.8 on, they
// go there only if the first must. So this leaves a deletion of that key in memory, which the ingestion flushes first.
inline rocksdb::Status DrawIntoLevelZero(rocksdb::DB& db, rocksdb::ColumnFamilyHandle& family,
                                         const rocksdb::Slice& unused_key) {
  if (ROCKSDB_MAJOR * 100 + ROCKSDB_MINOR < 908) return rocksdb::Status::OK();
  rocksdb::WriteOptions options;
  options.disableWAL = true;
  return db.Delete(options, &family, unused_key);
}

}  // namespace emberps::server
