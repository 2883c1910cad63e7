#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/storage/row.h"
#include "server/storage/store/compactor.h"
#include "server/storage/store/point_read.h"
#include "server/storage/store/store_scan.h"

namespace rocksdb {
class Cache;
class ColumnFamilyHandle;
class CompactionFilter;
class DB;
class SstFileWriter;
}  // namespace rocksdb

namespace emberps::v1 {
class ServerStatus;
}

namespace emberps::server {

// Rows in RocksDB, and a few keys of metadata beside them. Everything arrives as sorted files that RocksDB ingests, so
// it keeps no memtable and no log of its own. Point reads go past RocksDB, from an index of each file straight to one
// block. The indexes keep to a budget of memory. Thread-safe.
class RowStore {
 public:
  using Metadata = std::map<std::string, std::string>;

  // The indexes' own budget of memory. IndexBudget may add to it from the row cache's.
  static constexpr size_t kIndexBytes = size_t{192} << 20;

  // Changes that become visible and durable together, or not at all.
  class Batch {
   public:
    explicit Batch(RowStore& store);
    ~Batch();

    // Rows come in ascending order of their keys. A batch that has failed is only destroyed.
    absl::Status Put(const RowKey& key, absl::string_view row);

    // Deletes every row of a table that this batch does not otherwise touch. Call it before the first Put. The space
    // comes back soon after.
    void DeleteTable(uint32_t table) { tables_to_delete_.insert(table); }

    // Sets these keys of the metadata too.
    absl::Status Commit(const Metadata& metadata);

   private:
    absl::Status WriteDeletionsBelow(StoreKey key);
    // Starts a new file of rows if `key` does not belong in the present one.
    absl::Status PrepareFor(StoreKey key, bool deletion);
    absl::Status StartFile(rocksdb::ColumnFamilyHandle* family);
    absl::Status FinishFile();
    // `metadata_file` is empty if there is none.
    absl::Status Ingest(std::vector<std::string> row_files, const std::string& metadata_file);

    RowStore& store_;
    const IndexFolder::Writing writing_;
    const Slices slices_;
    std::unique_ptr<rocksdb::SstFileWriter> writer_;
    StoreKey slice_end_ = 0;
    uint32_t last_table_ = 0;
    bool last_was_deletion_ = false;
    uint64_t rows_ = 0;
    std::vector<std::string> files_;
    std::set<uint32_t> tables_to_delete_;
    std::vector<uint32_t> deleted_tables_;
  };

  // The rows as they were when it was made. It keeps their files on the disk, and must not outlive the store.
  class Snapshot {
   public:
    explicit Snapshot(const RowStore& store) : Snapshot(store, size_t{256} << 10, std::nullopt) {}
    // As for StoreScan.
    Snapshot(const RowStore& store, size_t readahead_bytes, std::optional<StoreKey> only_from);
    ~Snapshot();

    // Visits the rows and tombstones of `first`'s table from its hash to `last_hash`, in order. It ends with
    // DAMAGED before any row that a damaged block might hide.
    absl::Status Scan(const RowKey& first, uint64_t last_hash, RowVisitor visit);

   private:
    const RowStore& store_;
    std::optional<StoreScan> scan_;
  };

  // Compaction works on one slice of the keys at a time, and divides none that is smaller than `slice_bytes`.
  static absl::StatusOr<std::unique_ptr<RowStore>> Open(const std::filesystem::path& path,
                                                        uint64_t slice_bytes = uint64_t{256} << 20);
  ~RowStore();

  using OnFound = absl::FunctionRef<void(size_t position, absl::string_view row)>;
  // Calls `found` with the position and the bytes of each of `keys` that is stored. The keys are in ascending order.
  // The calls come in any order. A damaged block is DAMAGED.
  absl::Status Read(std::span<const RowKey> keys, OnFound found) const;

  // Visits rows and tombstones as Snapshot::Scan does, but only about `bytes` of them. Returns the hash to go on from,
  // or nothing at the end.
  absl::StatusOr<std::optional<uint64_t>> ReadPage(const RowKey& first, size_t bytes,
                                                   absl::FunctionRef<void(uint64_t hash, absl::string_view row)> visit,
                                                   uint64_t last_hash = UINT64_MAX) const;

  // Empty if it was never set.
  absl::StatusOr<std::string> ReadMetadata(const std::string& name) const;

  Compactor& compactor() { return *compactor_; }
  LiveFiles& files() { return *files_; }

  // Call it before any read. Only reads and Describe call `names`, to say whose rows are damaged.
  void NameTablesBy(TableNames names) { names_ = std::move(names); }

  // Whether rows of deleted tables may still be on the disk.
  bool HasDeletedTables() const;
  // Removes the files that hold only such rows, and lets merges past their damaged blocks. It needs hardly any disk
  // space. `is_stored` must hold for every table that has rows. No batch may commit meanwhile.
  void Reclaim(absl::FunctionRef<bool(uint32_t table)> is_stored);

  // Lets compaction drop the tombstones up to this sequence number.
  void ReleaseTombstones(uint64_t sequence) { tombstones_released_ = sequence; }

  void Describe(v1::ServerStatus& status) const;

 private:
  RowStore();

  absl::Status ReadThroughRocksDb(std::span<const RowKey> keys, std::span<const uint32_t> positions,
                                  OnStoredValue found) const;

  // Compaction takes whatever this fails to remove.
  void RemoveFilesOf(uint32_t deleted_table);

  TableNames names_ = [] { return std::map<uint32_t, std::string>(); };
  mutable std::atomic<size_t> snapshots_ = 0;
  mutable std::atomic<uint64_t> multi_gets_ = 0;
  std::atomic<uint64_t> tombstones_released_ = 0;
  std::unique_ptr<rocksdb::CompactionFilter> tombstone_filter_;
  std::filesystem::path staging_;
  std::atomic<uint64_t> next_file_ = 0;
  std::atomic<uint64_t> rows_written_ = 0;

  // Each uses only those above it.
  std::unique_ptr<IndexFolder> indexes_;
  std::shared_ptr<rocksdb::Cache> block_cache_;
  std::shared_ptr<FallbackFilters> filters_;
  std::optional<StoreEnv> env_;
  std::unique_ptr<rocksdb::DB> db_;
  std::unique_ptr<rocksdb::ColumnFamilyHandle> rows_;
  std::unique_ptr<rocksdb::ColumnFamilyHandle> metadata_;
  std::optional<LiveFiles> files_;
  std::optional<Compactor> compactor_;
};

}  // namespace emberps::server
