#include "server/storage/row_store.h"

#include <glog/logging.h>
#include <rocksdb/cache.h>
#include <rocksdb/compaction_filter.h>
#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <future>

#include "common/status.h"
#include "server/storage/file.h"
#include "server/storage/store_env.h"

namespace emberps::server {
namespace {

constexpr size_t kBlockCacheBytes = size_t{128} << 20;
constexpr uint64_t kFileBytes = uint64_t{64} << 20;
constexpr uint64_t kMostUnmergedFiles = 24;
// Each value of a MultiGet pins its block until it is released.
constexpr size_t kKeysInRun = 128;

// The table's prefix and the hash, both big-endian, so that a range of hashes is a range of keys.
class EncodedKey {
 public:
  EncodedKey() = default;
  EncodedKey(uint32_t table, uint64_t hash) {
    table = __builtin_bswap32(table);
    hash = __builtin_bswap64(hash);
    std::memcpy(bytes_.data(), &table, sizeof table);
    std::memcpy(bytes_.data() + sizeof table, &hash, sizeof hash);
  }
  static uint64_t HashIn(const rocksdb::Slice& key) {
    uint64_t hash = 0;
    std::memcpy(&hash, key.data() + key.size() - sizeof hash, sizeof hash);
    return __builtin_bswap64(hash);
  }
  rocksdb::Slice slice() const { return {bytes_.data(), bytes_.size()}; }

 private:
  std::array<char, 12> bytes_;
};

// A table's first and last key.
struct TableRange {
  explicit TableRange(uint32_t table) : first(table, 0), last(table, UINT64_MAX) {}
  TableRange(const TableRange&) = delete;

  const EncodedKey first;
  const EncodedKey last;
  const rocksdb::Slice begin = first.slice();
  const rocksdb::Slice end = last.slice();
};

absl::Status Converted(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  const std::string message = "RocksDB: " + status.ToString();
  return status.IsCorruption() ? absl::InternalError(message) : absl::UnavailableError(message);
}

absl::Status CheckSize(const RowKey& key, const rocksdb::Slice& value) {
  if (value.size() >= sizeof(Row) && value.size() == StoredSize(HeaderOf({value.data(), value.size()}), key))
    return absl::OkStatus();
  return absl::InternalError(absl::StrCat("a stored row has ", value.size(), " bytes instead of ", key.row_bytes()));
}

class TombstoneFilter final : public rocksdb::CompactionFilter {
 public:
  explicit TombstoneFilter(const std::atomic<uint64_t>& released) : released_(released) {}

  const char* Name() const override { return "emberps.MarkerFilter"; }
  bool Filter(int, const rocksdb::Slice&, const rocksdb::Slice& value, std::string*, bool*) const override {
    return value.size() == sizeof(Row) && HeaderOf({value.data(), value.size()}).sequence <= released_;
  }

 private:
  const std::atomic<uint64_t>& released_;
};

rocksdb::ColumnFamilyOptions RowOptions(const rocksdb::CompactionFilter* filter) {
  rocksdb::BlockBasedTableOptions table;
  rocksdb::LRUCacheOptions cache;
  cache.capacity = kBlockCacheBytes;
  cache.high_pri_pool_ratio = 0.95;  // For indexes and filters, which every read needs.
  table.block_cache = rocksdb::NewLRUCache(cache);
  // Rows are read one at a time from all over the table, and a read costs its whole block.
  table.block_size = 2048;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.checksum = rocksdb::kXXH3;
  // Indexes and filters are cut into pieces that live in the block cache, so that they cannot outgrow it.
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;
  table.cache_index_and_filter_blocks = true;
  table.index_block_restart_interval = 8;  // Shares keys' prefixes, so that more of the index is cached.

  rocksdb::ColumnFamilyOptions options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kNoCompression;  // Trained floats hardly compress.
  options.level_compaction_dynamic_level_bytes = true;
  options.target_file_size_base = kFileBytes;
  options.compaction_filter = filter;
  return options;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RowStore>> RowStore::Open(const std::filesystem::path& path) {
  std::unique_ptr<RowStore> store(new RowStore);
  store->staging_ = path / "staging";
  EMBER_RETURN_IF_ERROR(RemoveAll(store->staging_));
  EMBER_RETURN_IF_ERROR(MakeDirectory(store->staging_));

  rocksdb::DBOptions options;
  options.create_if_missing = true;
  options.create_missing_column_families = true;
  options.max_open_files = 4096;
  store->env_ = InstallStoreEnv(options);
  options.max_manifest_file_size = uint64_t{16} << 20;
  options.stats_dump_period_sec = 0;
  options.allow_fallocate = false;
  // The metadata's column family is named "notes" on disk.
  std::vector<rocksdb::ColumnFamilyHandle*> families;
  rocksdb::DB* db = nullptr;
  EMBER_RETURN_IF_ERROR(Converted(rocksdb::DB::Open(
      options, path, {{rocksdb::kDefaultColumnFamilyName, RowOptions(store->tombstone_filter_.get())}, {"notes", {}}},
      &families, &db)));
  store->db_.reset(db);
  store->rows_.reset(families[0]);
  store->metadata_.reset(families[1]);
  return store;
}

RowStore::RowStore() : tombstone_filter_(std::make_unique<TombstoneFilter>(tombstones_released_)) {}
RowStore::~RowStore() { closing_ = true; }

absl::Status RowStore::Read(std::span<const RowKey> keys, OnFound found) const {
  std::atomic<size_t> next = 0;
  Mutex found_mutex;
  const auto read_runs = [&]() -> absl::Status {
    for (size_t start = 0; (start = next.fetch_add(kKeysInRun)) < keys.size();) {
      const auto found_in_run = [&](size_t position, absl::string_view row) {
        const MutexLock lock(found_mutex);
        found(start + position, row);
      };
      EMBER_RETURN_IF_ERROR(ReadRun(keys.subspan(start, std::min(kKeysInRun, keys.size() - start)), found_in_run));
    }
    return absl::OkStatus();
  };
  std::vector<std::future<absl::Status>> helpers;
  while ((helpers.size() + 1) * kKeysInRun < keys.size() && spare_readers_.try_acquire()) {
    helpers.push_back(std::async(std::launch::async, read_runs));
  }
  absl::Status status = read_runs();
  for (std::future<absl::Status>& helper : helpers) {
    status.Update(helper.get());
    spare_readers_.release();
  }
  return status;
}

absl::Status RowStore::ReadRun(std::span<const RowKey> keys, OnFound found) const {
  std::array<EncodedKey, kKeysInRun> encoded;
  std::array<rocksdb::Slice, kKeysInRun> slices;
  for (size_t i = 0; i < keys.size(); ++i) {
    encoded[i] = EncodedKey(keys[i].table, keys[i].hash);
    slices[i] = encoded[i].slice();
  }
  // Caching a block of rows costs time and is seldom repaid, since the row cache keeps the row. But RocksDB has one
  // switch for those and for the indexes and filters, which must be cached. Now and then is enough for them.
  rocksdb::ReadOptions options;
  options.fill_cache = runs_read_++ % 8 == 0;
  std::vector<rocksdb::PinnableSlice> values(keys.size());
  std::vector<rocksdb::Status> statuses(keys.size());
  db_->MultiGet(options, rows_.get(), keys.size(), slices.data(), values.data(), statuses.data(),
                /*sorted_input=*/true);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (statuses[i].IsNotFound()) continue;
    EMBER_RETURN_IF_ERROR(Converted(statuses[i]));
    EMBER_RETURN_IF_ERROR(CheckSize(keys[i], values[i]));
    found(i, {values[i].data(), values[i].size()});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<uint64_t>> RowStore::ReadPage(
    const RowKey& first, size_t bytes, absl::FunctionRef<void(uint64_t, absl::string_view)> visit) const {
  std::optional<uint64_t> next;
  size_t visited = 0;
  const absl::Status status = Snapshot(*this).Scan(first, UINT64_MAX, [&](uint64_t hash, absl::string_view row) {
    if (visited >= bytes) next = hash;
    if (next) return absl::CancelledError();
    visited += sizeof hash + row.size();
    visit(hash, row);
    return absl::OkStatus();
  });
  if (!next) EMBER_RETURN_IF_ERROR(status);
  return next;
}

absl::Status RowStore::Compact(uint32_t table, std::atomic<bool>& stop) {
  rocksdb::CompactRangeOptions options;
  options.exclusive_manual_compaction = false;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
  options.canceled = &stop;
  const TableRange range(table);
  const rocksdb::Status status = db_->CompactRange(options, rows_.get(), &range.begin, &range.end);
  return status.IsManualCompactionPaused() ? absl::OkStatus() : Converted(status);
}

BackgroundTask::Pause RowStore::CompactDeletedTables() {
  MutexLock lock(deleted_mutex_);
  for (; !deleted_tables_.empty() && !closing_; deleted_tables_.pop_front()) {
    const uint32_t table = deleted_tables_.front();
    lock.Unlock();
    if (const absl::Status status = Compact(table, closing_); !status.ok()) {
      LOG(WARNING) << "a deleted table keeps its disk space for now: " << status.message();
      return std::chrono::minutes(1);
    }
    lock.Lock();
  }
  return std::nullopt;
}

absl::StatusOr<std::string> RowStore::ReadMetadata(const std::string& name) const {
  std::string value;
  const rocksdb::Status status = db_->Get({}, metadata_.get(), name, &value);
  if (!status.IsNotFound()) EMBER_RETURN_IF_ERROR(Converted(status));
  return value;
}

absl::Status RowStore::CheckReadyForMore() {
  std::string text;
  uint64_t files = 0;
  if (db_->GetProperty(rows_.get(), rocksdb::DB::Properties::kNumFilesAtLevelPrefix + "0", &text) &&
      absl::SimpleAtoi(text, &files) && files > kMostUnmergedFiles) {
    return absl::UnavailableError("RocksDB's compaction is behind");
  }
  return absl::OkStatus();
}

uint64_t RowStore::DiskBytes() const {
  uint64_t bytes = 0;
  return db_->GetAggregatedIntProperty(rocksdb::DB::Properties::kTotalSstFilesSize, &bytes) ? bytes : 0;
}

RowStore::Snapshot::Snapshot(const RowStore& store) {
  rocksdb::ReadOptions options;
  options.fill_cache = false;
  options.readahead_size = size_t{256} << 10;
  iterator_.reset(store.db_->NewIterator(options, store.rows_.get()));
}

RowStore::Snapshot::~Snapshot() = default;

absl::Status RowStore::Snapshot::Scan(const RowKey& first, uint64_t last_hash, RowVisitor visit) {
  const EncodedKey last(first.table, last_hash);
  for (iterator_->Seek(EncodedKey(first.table, first.hash).slice());
       iterator_->Valid() && iterator_->key().compare(last.slice()) <= 0; iterator_->Next()) {
    const rocksdb::Slice row = iterator_->value();
    EMBER_RETURN_IF_ERROR(CheckSize(first, row));
    EMBER_RETURN_IF_ERROR(visit(EncodedKey::HashIn(iterator_->key()), {row.data(), row.size()}));
  }
  return Converted(iterator_->status());
}

RowStore::Batch::Batch(RowStore& store) : store_(store) {}

RowStore::Batch::~Batch() {
  // Whatever cannot be removed now goes at the next start.
  std::error_code ignored;
  for (const std::string& file : files_) std::filesystem::remove(file, ignored);
}

absl::Status RowStore::Batch::StartFile(rocksdb::ColumnFamilyHandle* family) {
  EMBER_RETURN_IF_ERROR(FinishFile());
  const rocksdb::Options options = store_.db_->GetOptions(family);
  writer_ = std::make_unique<rocksdb::SstFileWriter>(rocksdb::EnvOptions(options), options, family,
                                                     /*invalidate_page_cache=*/false);
  files_.push_back(store_.staging_ / absl::StrCat(store_.next_file_++, ".sst"));
  return Converted(writer_->Open(files_.back()));
}

absl::Status RowStore::Batch::FinishFile() {
  const std::unique_ptr<rocksdb::SstFileWriter> writer = std::move(writer_);
  return writer ? Converted(writer->Finish()) : absl::OkStatus();
}

absl::Status RowStore::Batch::Put(const RowKey& key, absl::string_view row) {
  // A file that ends with its table overlaps fewer others, so compaction rewrites less.
  const uint64_t limit = std::exchange(last_table_, key.table) == key.table ? kFileBytes : kFileBytes / 16;
  if (!writer_ || writer_->FileSize() >= limit) EMBER_RETURN_IF_ERROR(StartFile(store_.rows_.get()));
  return Converted(writer_->Put(EncodedKey(key.table, key.hash).slice(), {row.data(), row.size()}));
}

absl::Status RowStore::Batch::Commit(const Metadata& metadata) {
  if (!deleted_tables_.empty()) EMBER_RETURN_IF_ERROR(StartFile(store_.rows_.get()));
  for (const uint32_t table : deleted_tables_) {
    EMBER_RETURN_IF_ERROR(
        Converted(writer_->DeleteRange(EncodedKey(table, 0).slice(), EncodedKey(table + 1, 0).slice())));
  }
  rocksdb::IngestExternalFileOptions options;
  options.move_files = true;
  options.write_global_seqno = false;
  std::vector<rocksdb::IngestExternalFileArg> families;
  if (!files_.empty()) families.push_back({store_.rows_.get(), files_, options});

  if (!metadata.empty()) {
    EMBER_RETURN_IF_ERROR(StartFile(store_.metadata_.get()));
    for (const auto& [name, value] : metadata) EMBER_RETURN_IF_ERROR(Converted(writer_->Put(name, value)));
    families.push_back({store_.metadata_.get(), {files_.back()}, options});
  }
  if (families.empty()) return absl::OkStatus();
  EMBER_RETURN_IF_ERROR(FinishFile());
  EMBER_RETURN_IF_ERROR(Converted(store_.db_->IngestExternalFiles(families)));

  for (const uint32_t table : deleted_tables_) {
    const TableRange range(table);
    // This only spares compaction the files that hold nothing else.
    rocksdb::DeleteFilesInRange(store_.db_.get(), store_.rows_.get(), &range.begin, &range.end).PermitUncheckedError();
    const MutexLock lock(store_.deleted_mutex_);
    store_.deleted_tables_.push_back(table);
    store_.reclaimer_.Request();
  }
  return absl::OkStatus();
}

}  // namespace emberps::server
