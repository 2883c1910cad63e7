#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <semaphore>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/background_task.h"
#include "common/mutex.h"
#include "server/storage/row.h"

namespace rocksdb {
class ColumnFamilyHandle;
class CompactionFilter;
class DB;
class Env;
class Iterator;
class SstFileWriter;
}  // namespace rocksdb

namespace emberps::server {

// Rows in RocksDB, and a few keys of metadata beside them. Everything arrives as sorted files that RocksDB ingests, so
// it keeps no memtable and no log of its own. Its memory is bounded whatever the number of rows. Thread-safe.
class RowStore {
 public:
  using Metadata = std::map<std::string, std::string>;

  // Changes that become visible and durable together, or not at all.
  class Batch {
   public:
    explicit Batch(RowStore& store);
    ~Batch();

    // Rows come in ascending order of their keys. A batch that has failed is only destroyed.
    absl::Status Put(const RowKey& key, absl::string_view row);

    // Deletes every row of a table that this batch does not otherwise touch. The space comes back soon after.
    void DeleteTable(uint32_t table) { deleted_tables_.push_back(table); }

    // Sets these keys of the metadata too.
    absl::Status Commit(const Metadata& metadata);

   private:
    absl::Status StartFile(rocksdb::ColumnFamilyHandle* family);
    absl::Status FinishFile();

    RowStore& store_;
    std::unique_ptr<rocksdb::SstFileWriter> writer_;
    uint32_t last_table_ = 0;
    std::vector<std::string> files_;
    std::vector<uint32_t> deleted_tables_;
  };

  // The rows as they were when it was made. It keeps their files on the disk, and must not outlive the store.
  class Snapshot {
   public:
    explicit Snapshot(const RowStore& store);
    ~Snapshot();

    // Visits the rows and tombstones of `first`'s table from its hash to `last_hash`, in order.
    absl::Status Scan(const RowKey& first, uint64_t last_hash, RowVisitor visit);

   private:
    std::unique_ptr<rocksdb::Iterator> iterator_;
  };

  static absl::StatusOr<std::unique_ptr<RowStore>> Open(const std::filesystem::path& path);
  ~RowStore();

  // Calls `found` with the position and the bytes of each of `keys` that is stored. The keys are in ascending order.
  // The calls come one at a time, but in any order and from any thread.
  using OnFound = absl::FunctionRef<void(size_t position, absl::string_view row)>;
  absl::Status Read(std::span<const RowKey> keys, OnFound found) const;

  // Visits rows and tombstones as Snapshot::Scan does, but only about `bytes` of them. Returns the hash to go on from,
  // or nothing at the end.
  absl::StatusOr<std::optional<uint64_t>> ReadPage(
      const RowKey& first, size_t bytes, absl::FunctionRef<void(uint64_t hash, absl::string_view row)> visit) const;

  // Rewrites a table's files without what has been deleted or replaced. It ends early, and well, when `stop` is set.
  absl::Status Compact(uint32_t table, std::atomic<bool>& stop);

  // Empty if it was never set.
  absl::StatusOr<std::string> ReadMetadata(const std::string& name) const;

  // UNAVAILABLE while RocksDB has so many files to merge that more would slow every read.
  absl::Status CheckReadyForMore();

  // Lets compaction drop the tombstones up to this sequence number.
  void ReleaseTombstones(uint64_t sequence) { tombstones_released_ = sequence; }

  uint64_t DiskBytes() const;

 private:
  RowStore();

  // One MultiGet, for a run of Read's keys.
  absl::Status ReadRun(std::span<const RowKey> keys, OnFound found) const;
  BackgroundTask::Pause CompactDeletedTables();

  // Threads that large reads may start, so that one request keeps the disk and the cores busy.
  mutable std::counting_semaphore<> spare_readers_{3};
  mutable std::atomic<uint64_t> runs_read_ = 0;
  std::atomic<uint64_t> tombstones_released_ = 0;
  std::unique_ptr<rocksdb::CompactionFilter> tombstone_filter_;
  std::shared_ptr<rocksdb::Env> env_;
  std::unique_ptr<rocksdb::DB> db_;
  std::unique_ptr<rocksdb::ColumnFamilyHandle> rows_;
  std::unique_ptr<rocksdb::ColumnFamilyHandle> metadata_;
  std::filesystem::path staging_;
  std::atomic<uint64_t> next_file_ = 0;

  Mutex deleted_mutex_;
  // The deleted tables that have yet to be compacted. Only `reclaimer_` removes any.
  std::deque<uint32_t> deleted_tables_ ABSL_GUARDED_BY(deleted_mutex_);
  std::atomic<bool> closing_ = false;
  BackgroundTask reclaimer_{std::nullopt, [this] { return CompactDeletedTables(); }};
};

}  // namespace emberps::server
