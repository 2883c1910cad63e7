#include "server/storage/row_store.h"

#include <rocksdb/cache.h>
#include <rocksdb/compaction_filter.h>
#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "emberps_v1/status.pb.h"
#include "server/storage/file.h"
#include "server/storage/store/data_block.h"
#include "server/storage/store/fallback_filters.h"
#include "server/storage/store/rocksdb_releases.h"

namespace emberps::server {
namespace {

constexpr uint64_t kFileBytes = uint64_t{64} << 20;

absl::Status CheckSize(const RowKey& key, absl::string_view value) {
  if (value.size() >= sizeof(Row) && value.size() == StoredSize(HeaderOf(value), key)) return absl::OkStatus();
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

rocksdb::ColumnFamilyOptions RowOptions(const rocksdb::CompactionFilter* filter, IndexFolder& indexes,
                                        std::shared_ptr<rocksdb::Cache> block_cache,
                                        std::shared_ptr<FallbackFilters> filters) {
  rocksdb::BlockBasedTableOptions table;
  PinBlockFormat(table);
  // Rows are read one at a time from all over the table, and a read costs its whole block.
  table.block_size = 2048;
  table.filter_policy = std::move(filters);
  // RocksDB's indexes and filters are cut into pieces that live in the block cache, so that they cannot outgrow it.
  table.block_cache = std::move(block_cache);
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;
  table.cache_index_and_filter_blocks = true;
  table.index_block_restart_interval = 8;  // Shares keys' prefixes, so that more of the index is cached.

  rocksdb::ColumnFamilyOptions options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.table_properties_collector_factories = {indexes.NewCollectors()};
  options.compression = rocksdb::kNoCompression;  // Trained floats hardly compress.
  options.disable_auto_compactions = true;
  options.num_levels = kStoreLevels;
  // From release 8.4 on, RocksDB would otherwise move files to other levels when it opens.
  options.level_compaction_dynamic_level_bytes = false;
  options.sst_partitioner_factory = Compactor::NewPartitioners();
  options.compaction_filter = filter;
  return options;
}

// A newer RocksDB's defaults would write files that an older one cannot read.
rocksdb::ColumnFamilyOptions MetadataOptions() {
  rocksdb::BlockBasedTableOptions table;
  PinBlockFormat(table);
  rocksdb::ColumnFamilyOptions options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kSnappyCompression;
  options.level_compaction_dynamic_level_bytes = false;
  return options;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RowStore>> RowStore::Open(const std::filesystem::path& path, uint64_t slice_bytes) {
  std::unique_ptr<RowStore> store(new RowStore);
  store->staging_ = path / "staging";
  EMBER_RETURN_IF_ERROR(RemoveAll(store->staging_));
  EMBER_RETURN_IF_ERROR(MakeDirectory(store->staging_));
  EMBER_ASSIGN_OR_RETURN(store->indexes_, IndexFolder::Open(path / "indexes"));
  // LiveFiles sets its size. Nearly all of it is kept for indexes and filters, which every read needs.
  store->block_cache_ = rocksdb::NewLRUCache(0, /*num_shard_bits=*/4, /*strict_capacity_limit=*/false, 0.95);
  store->filters_ = std::make_shared<FallbackFilters>();

  rocksdb::DBOptions options;
  options.create_if_missing = true;
  options.create_missing_column_families = true;
  options.max_open_files = 4096;
  store->env_.emplace(options);
  // An append that a power cut tore would be taken for damage, and stop the next start.
  NeverAppendToManifests(options);
  AllowErasedBlocks(options);
  options.stats_dump_period_sec = 0;
  options.allow_fallocate = false;
  // A sync of the journal would otherwise wait behind a whole file of a merge.
  options.bytes_per_sync = uint64_t{4} << 20;
  // Large writes leave large folios in the page cache, where a read finds its block with fewer misses of the CPU's
  // cache.
  options.writable_file_max_buffer_size = size_t{8} << 20;
  options.compaction_readahead_size = size_t{256} << 10;
  const rocksdb::ColumnFamilyOptions row_options =
      RowOptions(store->tombstone_filter_.get(), *store->indexes_, store->block_cache_, store->filters_);
  // The metadata's column family is named "notes" on disk.
  std::vector<rocksdb::ColumnFamilyHandle*> families;
  EMBER_RETURN_IF_ERROR(FromRocksDb(OpenDb(store->db_, [&](auto* db) {
    return rocksdb::DB::Open(
        options, path, {{rocksdb::kDefaultColumnFamilyName, row_options}, {"notes", MetadataOptions()}}, &families, db);
  })));
  rocksdb::DB& db = *store->db_;
  store->rows_.reset(families[0]);
  store->metadata_.reset(families[1]);
  store->files_.emplace(db, *store->rows_, *store->block_cache_, *store->filters_, *store->indexes_, slice_bytes,
                        kIndexBytes);
  store->compactor_.emplace(*store->env_, db, *store->rows_, *store->indexes_, *store->files_);
  return store;
}

RowStore::RowStore() : tombstone_filter_(std::make_unique<TombstoneFilter>(tombstones_released_)) {}
RowStore::~RowStore() = default;

absl::Status RowStore::Read(std::span<const RowKey> keys, OnFound found) const {
  const auto check = [&](size_t position, absl::string_view row) -> absl::Status {
    EMBER_RETURN_IF_ERROR(CheckSize(keys[position], row));
    found(position, row);
    return absl::OkStatus();
  };
  EMBER_ASSIGN_OR_RETURN(const std::vector<uint32_t> rest, ReadDirectly(*files_->layout(), keys, names_, check));
  // Each value of a MultiGet pins its block until it is released.
  constexpr size_t kKeysInMultiGet = 128;
  for (size_t begin = 0; begin < rest.size(); begin += kKeysInMultiGet) {
    const size_t count = std::min(kKeysInMultiGet, rest.size() - begin);
    EMBER_RETURN_IF_ERROR(ReadThroughRocksDb(keys, std::span(rest).subspan(begin, count), check));
  }
  return absl::OkStatus();
}

absl::Status RowStore::ReadThroughRocksDb(std::span<const RowKey> keys, std::span<const uint32_t> positions,
                                          OnStoredValue found) const {
  std::vector<EncodedKey> encoded(positions.size());
  std::vector<rocksdb::Slice> slices(positions.size());
  for (size_t i = 0; i < positions.size(); ++i) {
    encoded[i] = EncodedKey(KeyOf(keys[positions[i]]));
    slices[i] = encoded[i].bytes();
  }
  // Caching a block of rows costs time and is seldom repaid, since the row cache keeps the row. But RocksDB has one
  // switch for those and for the indexes and filters, which must be cached. Now and then is enough for them.
  rocksdb::ReadOptions options;
  options.fill_cache = multi_gets_++ % 8 == 0;
  std::vector<rocksdb::PinnableSlice> values(positions.size());
  std::vector<rocksdb::Status> statuses(positions.size());
  db_->MultiGet(options, rows_.get(), positions.size(), slices.data(), values.data(), statuses.data(),
                /*sorted_input=*/true);
  for (size_t i = 0; i < positions.size(); ++i) {
    if (statuses[i].IsNotFound()) continue;
    EMBER_RETURN_IF_ERROR(ReadOutcome(statuses[i], *files_, names_));
    EMBER_RETURN_IF_ERROR(found(positions[i], {values[i].data(), values[i].size()}));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<uint64_t>> RowStore::ReadPage(const RowKey& first, size_t bytes,
                                                           absl::FunctionRef<void(uint64_t, absl::string_view)> visit,
                                                           uint64_t last_hash) const {
  std::optional<uint64_t> next;
  size_t visited = 0;
  // Most runs have little of one page.
  constexpr size_t kReadaheadBytes = size_t{32} << 10;
  const absl::Status status =
      Snapshot(*this, kReadaheadBytes, KeyOf(first)).Scan(first, last_hash, [&](uint64_t hash, absl::string_view row) {
        if (visited >= bytes) next = hash;
        if (next) return absl::CancelledError();
        visited += sizeof hash + row.size();
        visit(hash, row);
        return absl::OkStatus();
      });
  if (!next) EMBER_RETURN_IF_ERROR(status);
  return next;
}

absl::StatusOr<std::string> RowStore::ReadMetadata(const std::string& name) const {
  std::string value;
  const rocksdb::Status status = db_->Get({}, metadata_.get(), name, &value);
  if (!status.IsNotFound()) EMBER_RETURN_IF_ERROR(FromRocksDb(status));
  return value;
}

void RowStore::Describe(v1::ServerStatus& status) const {
  uint64_t table_bytes = 0;
  if (db_->GetAggregatedIntProperty(rocksdb::DB::Properties::kTotalSstFilesSize, &table_bytes)) {
    status.set_store_bytes(table_bytes + files_->index_file_bytes());
  }
  v1::StoreStatus& store = *status.mutable_store();
  store.set_index_bytes(files_->used_bytes());
  store.set_wanted_index_bytes(files_->wanted_bytes());
  store.set_written_rows(rows_written_);
  store.set_written_bytes(files_->written_bytes());
  for (const std::shared_ptr<const Layout> now = files_->layout(); const std::vector<Layout::Entry>& run : now->runs) {
    for (const Layout::Entry& entry : run) {
      if (const std::optional<std::string> damage = DescribeDamage(entry, names_)) store.add_damage(*damage);
    }
  }
}

bool RowStore::HasDeletedTables() const {
  return std::ranges::count(files_->layout()->Shapes(), FileShape::Access::kDeletesTables, &FileShape::access) > 0;
}

void RowStore::RemoveFilesOf(uint32_t deleted_table) {
  const EncodedKey first(KeyOf(deleted_table, 0));
  const EncodedKey last(KeyOf(deleted_table, UINT64_MAX));
  const std::array<rocksdb::Slice, 2> range = {first.bytes(), last.bytes()};
  rocksdb::DeleteFilesInRange(db_.get(), rows_.get(), &range[0], &range[1]).PermitUncheckedError();
}

void RowStore::Reclaim(absl::FunctionRef<bool(uint32_t table)> is_stored) {
  const std::shared_ptr<const Layout> layout = files_->layout();
  std::vector<FileShape> deleting = layout->Shapes();
  std::erase_if(deleting, [](const FileShape& file) { return file.access != FileShape::Access::kDeletesTables; });
  if (deleting.empty()) return;
  const auto is_deleted = [&](uint32_t table) {
    const auto covers = [&](const FileShape& file) {
      return file.first <= KeyOf(table, 0) && KeyOf(table, 0) < file.last;
    };
    return !is_stored(table) && std::ranges::any_of(deleting, covers);
  };
  std::set<uint32_t> with_own_files;
  for (const std::vector<Layout::Entry>& run : layout->runs) {
    for (const auto& [shape, file] : run) {
      if (const uint32_t table = TableOf(shape.first); table == TableOf(shape.last) && is_deleted(table)) {
        with_own_files.insert(table);
      } else if (snapshots_ == 0) {
        const absl::Status erased = EraseDamage(*file, is_deleted);
        LOG_IF_EVERY_N(WARNING, !erased.ok(), 60) << erased.message();
      }
    }
  }
  for (const uint32_t table : with_own_files) RemoveFilesOf(table);
  if (!with_own_files.empty()) files_->Refresh();
}

RowStore::Snapshot::Snapshot(const RowStore& store, size_t readahead_bytes, std::optional<StoreKey> only_from)
    : store_(store) {
  // Counted first, so that Reclaim knows of every snapshot that may see a deleted table.
  ++store_.snapshots_;
  scan_.emplace(*store.db_, *store.rows_, *store.files_, store.names_, readahead_bytes, only_from);
}

RowStore::Snapshot::~Snapshot() { --store_.snapshots_; }

absl::Status RowStore::Snapshot::Scan(const RowKey& first, uint64_t last_hash, RowVisitor visit) {
  return scan_->Scan(KeyOf(first), KeyOf(first.table, last_hash), [&](StoreKey key, absl::string_view row) {
    EMBER_RETURN_IF_ERROR(CheckSize(first, row));
    return visit(HashOf(key), row);
  });
}

RowStore::Batch::Batch(RowStore& store)
    : store_(store), writing_(*store.indexes_), slices_(store.files_->layout()->slices) {}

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
  return FromRocksDb(writer_->Open(files_.back()));
}

absl::Status RowStore::Batch::FinishFile() {
  const std::unique_ptr<rocksdb::SstFileWriter> writer = std::move(writer_);
  return writer ? FromRocksDb(writer->Finish()) : absl::OkStatus();
}

absl::Status RowStore::Batch::PrepareFor(StoreKey key, bool deletion) {
  // A file that ends with its table overlaps fewer others, so there are fewer runs.
  const uint64_t limit = std::exchange(last_table_, TableOf(key)) == TableOf(key) ? kFileBytes : kFileBytes / 16;
  // Rows in a file with a deletion could not be read directly.
  const bool same_kind = std::exchange(last_was_deletion_, deletion) == deletion;
  if (writer_ && same_kind && key < slice_end_ && writer_->FileSize() < limit) return absl::OkStatus();
  slice_end_ = slices_.EndOf(key);
  return StartFile(store_.rows_.get());
}

// In the order of the keys, because RocksDB would put files of a batch that overlap into level 0, above every slice.
absl::Status RowStore::Batch::WriteDeletionsBelow(StoreKey key) {
  while (!tables_to_delete_.empty() && KeyOf(*tables_to_delete_.begin(), 0) < key) {
    const uint32_t table = deleted_tables_.emplace_back(tables_to_delete_.extract(tables_to_delete_.begin()).value());
    EMBER_RETURN_IF_ERROR(PrepareFor(KeyOf(table, 0), /*deletion=*/true));
    EMBER_RETURN_IF_ERROR(FromRocksDb(
        writer_->DeleteRange(EncodedKey(KeyOf(table, 0)).bytes(), EncodedKey(KeyOf(table + 1, 0)).bytes())));
  }
  return absl::OkStatus();
}

absl::Status RowStore::Batch::Put(const RowKey& key, absl::string_view row) {
  EMBER_RETURN_IF_ERROR(WriteDeletionsBelow(KeyOf(key)));
  EMBER_RETURN_IF_ERROR(PrepareFor(KeyOf(key), /*deletion=*/false));
  ++rows_;
  return FromRocksDb(writer_->Put(EncodedKey(KeyOf(key)).bytes(), {row.data(), row.size()}));
}

absl::Status RowStore::Batch::Ingest(std::vector<std::string> row_files, const std::string& metadata_file) {
  rocksdb::DB& db = *store_.db_;
  const auto ingest = [&] {
    rocksdb::IngestExternalFileOptions options;
    options.move_files = true;
    options.write_global_seqno = false;
    IngestPastTheCache(options);
    std::vector<rocksdb::IngestExternalFileArg> families;
    if (!row_files.empty()) families.push_back({store_.rows_.get(), row_files, options});
    if (!metadata_file.empty()) families.push_back({store_.metadata_.get(), {metadata_file}, options});
    return store_.env_->ChangeFiles(db, [&] { return db.IngestExternalFiles(families); });
  };
  const rocksdb::Status status = ingest();
  if (BlameFile(*store_.files_->layout(), status) == nullptr) return FromRocksDb(status);

  // RocksDB reads a block of each run to choose a file's level, and has met a damaged one. It reads none if the files
  // overlap and a snapshot exists: it then puts them into level 0. So two files go first that delete a key of no table.
  const EncodedKey unused(kEndOfKeys - 1);
  for (int copy = 0; copy < 2; ++copy) {
    EMBER_RETURN_IF_ERROR(StartFile(store_.rows_.get()));
    EMBER_RETURN_IF_ERROR(FromRocksDb(writer_->Delete(unused.bytes())));
    row_files.insert(row_files.begin(), files_.back());
  }
  EMBER_RETURN_IF_ERROR(FinishFile());
  if (kIngestionNeedsLevelZeroFile) EMBER_RETURN_IF_ERROR(FlushDeletion(db, unused.bytes()));
  const rocksdb::ManagedSnapshot snapshot(&db);
  return FromRocksDb(ingest());
}

absl::Status RowStore::Batch::Commit(const Metadata& metadata) {
  EMBER_RETURN_IF_ERROR(WriteDeletionsBelow(kEndOfKeys));
  std::vector<std::string> row_files = files_;
  if (!metadata.empty()) {
    EMBER_RETURN_IF_ERROR(StartFile(store_.metadata_.get()));
    for (const auto& [name, value] : metadata) EMBER_RETURN_IF_ERROR(FromRocksDb(writer_->Put(name, value)));
  }
  if (files_.empty()) return absl::OkStatus();
  EMBER_RETURN_IF_ERROR(FinishFile());
  EMBER_RETURN_IF_ERROR(Ingest(std::move(row_files), metadata.empty() ? "" : std::string(files_.back())));

  for (const uint32_t table : deleted_tables_) store_.RemoveFilesOf(table);
  store_.rows_written_ += rows_;
  store_.files_->Refresh();
  store_.compactor_->Wake();
  return absl::OkStatus();
}

}  // namespace emberps::server
