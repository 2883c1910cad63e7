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

// Whether overlapping files go to level 0 only if the first of them overlaps a file there. Before, they always did.
inline constexpr bool kIngestionNeedsLevelZeroFile = ROCKSDB_MAJOR * 100 + ROCKSDB_MINOR >= 908;

// Has each change write a new manifest, and switch to it by a rename.
template <class DbOptions>
void NeverAppendToManifests(DbOptions& options) {
  options.max_manifest_file_size = 1;
  if constexpr (requires { options.max_manifest_space_amp_pct; }) options.max_manifest_space_amp_pct = 0;
}

}  // namespace emberps::server
