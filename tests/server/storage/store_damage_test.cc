// A store with a damaged table file.
#include <fcntl.h>
#include <rocksdb/cache.h>
#include <rocksdb/db.h>

#include "common/refusal.h"
#include "server/storage/store/fallback_filters.h"
#include "server/storage/store/rocksdb_releases.h"
#include "tests/server/storage/row_store_fixture.h"

namespace emberps::server {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class StoreDamageTest : public RowStoreTest {
 protected:
  StoreDamageTest() { Restart(); }

  void Restart(uint64_t slice_bytes = uint64_t{1} << 30) {
    Reopen(slice_bytes);
    store_->NameTablesBy([] { return std::map<uint32_t, std::string>{{4, "four"}, {8, "eight"}, {12, "twelve"}}; });
  }

  std::shared_ptr<TableFile> FileAt(size_t run, size_t number = 0) const {
    return store_->files().layout()->runs.at(run).at(number).file;
  }

  static uint32_t OffsetOf(const TableFile& file, const RowKey& key) {
    FileIndex::Search search(*file.index);
    return Must(search.Finish(*search.Begin(KeyOf(key)), KeyOf(key))).value().offset;
  }

  // Whatever it visits before it fails must be the newest rows, with none left out.
  absl::Status ScanExactly(uint32_t table) const {
    auto next = model_.lower_bound(StoredKey(table, 20));
    bool exact = true;
    const auto compare = [&](uint64_t hash, absl::string_view row) {
      exact = exact && next != model_.end() && KeyOf(next->first) == KeyOf(table, hash) && next->second == row;
      if (exact) ++next;
    };
    absl::Status status = store_->ReadPage(StoredKey(table, 20), SIZE_MAX, compare).status();
    EXPECT_TRUE(exact) << "a scan shows other rows than the newest";
    EXPECT_TRUE(!status.ok() || next == model_.end() || next->first.table != table) << "a scan ends early";
    return status;
  }

  // Returns how many reads fail.
  size_t ReadEachExactly(uint32_t table) const {
    size_t failed = 0;
    for (const auto& row : model_) {
      if (row.first.table != table) continue;
      const absl::StatusOr<Rows> read = Read({row});
      EXPECT_TRUE(read.ok() ? Same(*read, {row}) : ReasonOf(read.status()) == v1::Refusal::DAMAGED) << read.status();
      failed += read.ok() ? 0 : 1;
    }
    return failed;
  }

  void AwaitMerges() {
    store_->compactor().Wake();
    ASSERT_TRUE(Eventually([&] { return !PickMerge(Shapes(), store_->files().layout()->slices, {}); }));
  }
};

TEST_F(StoreDamageTest, WritingGoesOnForGoodWithFewRunsAndAcrossRestarts) {
  Rows rows = TableRows(4, 100, 2000, 1);
  rows.merge(TableRows(8, 100, 2000, 1));
  Write(rows);
  const std::string path = FileAt(0)->path;
  FlipBit(path, fs::file_size(path) / 4);
  for (uint64_t sequence = 2; sequence < 130; ++sequence) {
    if (sequence % 40 == 0) Restart();
    rows = TableRows(4, 10'000 + sequence % 7 * 100, 300, sequence);
    rows.merge(TableRows(8, sequence % 11 * 100, 300, sequence));
    Write(rows);
    AwaitMerges();
    ASSERT_LE(store_->files().layout()->runs.size(), 20);
  }
  EXPECT_THAT(ReadEachExactly(4), AllOf(testing::Gt(0), testing::Lt(30)));
  EXPECT_EQ(ReadEachExactly(8), 0);
  EXPECT_ERROR(ScanExactly(4), kDataLoss, "table \"four\": \"" + path);
  EXPECT_OK(ScanExactly(8));
  EXPECT_THAT(Described().store().damage(), ElementsAre(HasSubstr("table \"four\": \"" + path)));
  EXPECT_FALSE(store_->compactor().stuck());
}

// RocksDB reads a run's first block to place a new file, and to find that a table before it has no rows there.
TEST_F(StoreDamageTest, ADamagedFirstBlockStopsNeitherBatchesNorOtherTablesScans) {
  Write(TableRows(8, 100, 2000, 1));
  FlipBit(FileAt(0)->path, 10);
  EXPECT_OK(ScanExactly(4));
  for (uint64_t sequence = 2; sequence < 6; ++sequence) {
    Write(TableRows(4, 0, 100 * sequence, sequence));
    Write(TableRows(8, 0, 50 * sequence, sequence));
    EXPECT_OK(ScanExactly(4));
    AwaitMerges();
  }
  EXPECT_EQ(ReadEachExactly(4), 0);
  EXPECT_THAT(ReadEachExactly(8), AllOf(testing::Gt(0), testing::Lt(30)));
}

TEST_F(StoreDamageTest, NoFlippedBitBringsBackAnOlderRow) {
  // The newer run has several files, and is too small to be merged.
  Restart(kSliceBytes);
  Write(TableRows(4, 100, 3000, 1));
  store_->compactor().RequestTable(4);
  ASSERT_TRUE(Eventually([&] { return Shapes().size() > 10; }));
  AwaitMerges();
  Write(TableRows(4, 100, 400, 2));
  ASSERT_GT(store_->files().layout()->runs.at(0).size(), 2);
  const std::string path = FileAt(0, 1)->path;
  for (const bool beside_a_deletion : {false, true}) {
    // The scan then honours deleted ranges, since this file might hold one.
    if (beside_a_deletion) FileAt(1)->deletes_tables = true;
    FlipBit(path, 10);
    EXPECT_ERROR(ScanExactly(4), kDataLoss, path);
    FlipBit(path, 10);
  }
  for (uint64_t offset = 0; offset < fs::file_size(path); offset += 389) {
    store_.reset();
    FlipBit(path, offset);
    if (auto opened = RowStore::Open(folder_.path(), kSliceBytes); opened.ok()) {
      store_ = *std::move(opened);
      const absl::Status scanned = ScanExactly(4);
      EXPECT_TRUE(scanned.ok() || absl::IsDataLoss(scanned)) << scanned;
      const absl::StatusOr<Rows> read = Read(model_);
      EXPECT_TRUE(read.ok() ? Same(*read, model_) : absl::IsDataLoss(read.status())) << "at offset " << offset;
      store_.reset();
    }
    // A merge has replaced the file if that bit means nothing.
    if (!fs::exists(path)) break;
    FlipBit(path, offset);
  }
}

TEST_F(StoreDamageTest, AMergeDoesNotPassOverADamagedFirstBlockOfALaterFile) {
  Restart(kSliceBytes);
  Write(TableRows(4, 100, 3000, 1));
  store_->compactor().RequestTable(4);
  ASSERT_TRUE(Eventually([&] { return Shapes().size() > 10; }));
  AwaitMerges();
  Write(TableRows(4, 100, 400, 2));
  Restart();
  const std::string path = FileAt(0, 1)->path;
  FlipBit(path, 10);
  store_->compactor().RequestTable(4);
  ASSERT_TRUE(Eventually([&] { return Described().store().damage_size() == 1; }));
  EXPECT_GT(ReadEachExactly(4), 0);
  FlipBit(path, 10);
  EXPECT_TRUE(ReadsAsModelled(model_));
}

TEST_F(StoreDamageTest, AFileThatOnlyRocksDbCanReadFailsAlike) {
  Write(TableRows(4, 100, 2000, 1));
  Write(TableRows(4, 100, 200, 2));
  const std::string path = FileAt(0)->path;
  store_.reset();
  FlipBit(path, 5000);
  fs::remove_all(folder_.path() / "indexes");
  Restart();
  EXPECT_ERROR(Read(model_), kDataLoss, "table \"four\": \"" + path);
  AwaitMerges();
  EXPECT_GT(ReadEachExactly(4), 0);
}

TEST_F(StoreDamageTest, DeletingTheDamagedTableClearsAFileThatItShares) {
  Rows rows = TableRows(4, 100, 500, 1);
  rows.merge(TableRows(8, 100, 500, 1));
  rows.merge(TableRows(12, 100, 500, 1));
  Write(rows);
  const std::string path = FileAt(0)->path;
  for (const int row : {100, 300}) {
    FlipBit(path, OffsetOf(*FileAt(0), std::next(model_.lower_bound(StoredKey(8, 20)), row)->first));
  }
  std::optional<RowStore::Snapshot> save(std::in_place, *store_);
  Write({}, {8});
  ASSERT_TRUE(Eventually([&] { return Described().store().damage_size() == 1; }));
  const auto reclaim = [&] { store_->Reclaim([](uint32_t table) { return table != 8; }); };

  // An older snapshot must not find the block empty.
  reclaim();
  const auto ignore = [](uint64_t, absl::string_view) { return absl::OkStatus(); };
  EXPECT_ERROR(save->Scan(StoredKey(8, 20), UINT64_MAX, ignore), kDataLoss, path);
  save.reset();

  reclaim();
  EXPECT_TRUE(Eventually([&] { return AllDirect() && !fs::exists(path); }));
  EXPECT_EQ(Described().store().damage_size(), 0);
  EXPECT_TRUE(ReadsAsModelled(rows));
}

TEST_F(StoreDamageTest, ABlockThatALivingTableSharesIsNotErased) {
  Rows rows = TableRows(4, 100, 3, 1);
  rows.merge(TableRows(8, 100, 3, 1));
  Write(rows);
  FlipBit(FileAt(0)->path, 10);
  EXPECT_ERROR(ScanExactly(4), kDataLoss, "tables \"four\", \"eight\"");
  Write({}, {8});
  store_->Reclaim([](uint32_t table) { return table != 8; });
  EXPECT_ERROR(ScanExactly(4), kDataLoss, "is damaged");
  EXPECT_EQ(ReadEachExactly(4), 3);
}

TEST_F(StoreDamageTest, AFileThatTheDiskCannotReadIsLeftOutOfMerges) {
  Write(TableRows(4, 100, 2000, 1));
  const std::string path = FileAt(0)->path;
  // Every descriptor of the file becomes one of a folder, on which reads fail.
  const FileDescriptor folder(open(folder_.path().c_str(), O_RDONLY));
  for (const fs::path& descriptor : fs::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (fs::read_symlink(descriptor, closed) == path) dup2(folder.get(), std::stoi(descriptor.filename()));
  }
  for (uint64_t sequence = 2; sequence < 30; ++sequence) {
    Write(TableRows(4, 10'000, 300, sequence));
    AwaitMerges();
    ASSERT_LE(store_->files().layout()->runs.size(), 20);
  }
  EXPECT_TRUE(ReadsAsModelled(TableRows(4, 10'000, 300, 0)));
  EXPECT_ERROR(Read(model_), kUnavailable, path);
  EXPECT_THAT(Described().store().damage(), ElementsAre(HasSubstr(path + "\" cannot be read")));
}

TEST_F(StoreDamageTest, DamageInLevel0StopsWriteBackAndSaysSo) {
  // RocksDB flushes to level 0, as it did under format version 1.
  store_.reset();
  fs::remove_all(folder_.path());
  rocksdb::Options options;
  options.create_if_missing = true;
  options.compression = rocksdb::kNoCompression;
  std::unique_ptr<rocksdb::DB> old;
  ASSERT_TRUE(OpenDb(old, [&](auto* out) { return rocksdb::DB::Open(options, folder_.path(), out); }).ok());
  for (const auto& [key, row] : TableRows(4, 100, 500, 1))
    ASSERT_TRUE(old->Put({}, EncodedKey(KeyOf(key)).bytes(), row).ok());
  ASSERT_TRUE(old->Flush({}).ok());
  old.reset();
  FlipBit(FilesEndingIn(".sst").at(0), 20'000);
  Restart();
  for (uint64_t sequence = 2; sequence < 60; ++sequence) Write(TableRows(4, 1000, 20, sequence));
  EXPECT_TRUE(Eventually([&] { return store_->compactor().stuck(); }));
}

TEST_F(StoreDamageTest, AFileWhosePropertiesCannotBeReadCostsNoOtherItsIndex) {
  for (uint32_t table = 4; table < 4 * 40; table += 4) Write(TableRows(table, 100, 20, 1));
  const std::string path = FileAt(0, 20)->path;
  store_.reset();
  // RocksDB then keeps the properties of few files in memory, as it does in a store of thousands.
  rocksdb::Options options;
  options.num_levels = kStoreLevels;
  options.max_open_files = 20;
  options.table_cache_numshardbits = 0;
  std::unique_ptr<rocksdb::DB> db;
  ASSERT_TRUE(OpenDb(db, [&](auto* out) { return rocksdb::DB::OpenForReadOnly(options, folder_.path(), out); }).ok());
  FlipBit(path, Must(ReadFile(path)).rfind(IndexLink::kProperty));
  const std::shared_ptr<rocksdb::Cache> cache = rocksdb::NewLRUCache(0);
  FallbackFilters filters;
  const std::unique_ptr<IndexFolder> indexes = Must(IndexFolder::Open(folder_.path() / "indexes"));
  const LiveFiles files(*db, *db->DefaultColumnFamily(), *cache, filters, *indexes, kSliceBytes, 0);
  EXPECT_EQ(std::ranges::count(files.layout()->Shapes(), FileShape::Access::kNoIndex, &FileShape::access), 1);
}

}  // namespace
}  // namespace emberps::server
