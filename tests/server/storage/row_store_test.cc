#include "server/storage/row_store.h"

#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <functional>
#include <random>
#include <set>
#include <thread>

#include "server/storage/store/rocksdb_releases.h"
#include "tests/server/storage/row_store_fixture.h"

namespace emberps::server {
namespace {

class RandomRowStoreTest : public RowStoreTest, public testing::WithParamInterface<int> {};

TEST_P(RandomRowStoreTest, ReadsAgreeWithRocksDbAndAMapThroughIngestionCompactionDropsAndReopening) {
  std::mt19937_64 random(GetParam());
  std::vector<uint32_t> live = {1, 2, 3, 4};
  uint32_t next_table = 5;
  const auto ids_of = [](uint32_t table) -> uint64_t { return table % 4 == 3 ? 120 : 4000; };
  size_t most_runs = 0;
  bool read_a_deletion = false;
  for (uint64_t sequence = 1; sequence <= 150; ++sequence) {
    std::set<uint32_t> dropped;
    while (random() % 15 == 0) dropped.insert(std::exchange(live[random() % live.size()], next_table++));
    Rows rows;
    for (const uint32_t table : live) {
      const uint64_t most = random() % 30 == 0 ? ids_of(table) : ids_of(table) / 100;
      for (uint64_t count = random() % (most + 1); count > 0; --count) {
        const RowKey key = StoredKey(table, random() % ids_of(table));
        rows[key] = RowBytes(key, sequence, static_cast<RowKind>(random() % 4 == 0 ? random() % 3 : 1));
      }
    }
    Write(rows, dropped);
    most_runs = std::max(most_runs, store_->files().layout()->runs.size());
    read_a_deletion |= !AllDirect();

    const uint32_t table = dropped.empty() ? 1 + random() % (next_table - 1) : *dropped.begin();
    const Rows whole_table = TableRows(table, 0, ids_of(table) + 100, 0);
    ASSERT_TRUE(Same(Must(Read(whole_table)), ScannedByRocksDb(table))) << "batch " << sequence;
    rows.insert(whole_table.begin(), whole_table.end());
    ASSERT_TRUE(ReadsAsModelled(rows)) << "batch " << sequence;

    if (random() % 5 == 0) store_->ReleaseTombstones(sequence);
    if (random() % 10 == 0) store_->files().SetBudget(random() % 2 == 0 ? 0 : RowStore::kIndexBytes);
    if (random() % 40 == 0) store_->compactor().RequestTable(table);
    if (random() % 25 == 0) Reopen();
  }
  ASSERT_TRUE(Eventually([&] { return AllDirect(); }));
  EXPECT_TRUE(ReadsAsModelled(model_));
  // The cases that this is about have come up.
  EXPECT_GT(most_runs, 8);
  EXPECT_TRUE(read_a_deletion);
  EXPECT_NE(store_->files().layout()->slices.EndOf(0), kEndOfKeys);
  EXPECT_TRUE(Eventually([&] { return FilesEndingIn(".index").size() == Shapes().size(); }));
}

INSTANTIATE_TEST_SUITE_P(, RandomRowStoreTest, testing::Values(1, 2, 3));

TEST_F(RowStoreTest, AReaderNeverSeesARowGoOrGoBackWhileFilesChange) {
  constexpr uint64_t kGroups = 10;
  constexpr uint64_t kGroupRows = 300;
  Write(TableRows(4, 0, kGroups * kGroupRows, 0));
  std::atomic<uint64_t> committed = 0;
  std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const uint64_t sequence = committed;
      const Rows rows = Must(Read(TableRows(4, sequence % kGroups * kGroupRows, kGroupRows, 0)));
      ASSERT_EQ(rows.size(), kGroupRows);
      for (const auto& [key, row] : rows) {
        ASSERT_GE(HeaderOf(row).sequence, sequence);
        ASSERT_EQ(row, RowBytes(key, HeaderOf(row).sequence));
      }
    }
  });
  for (uint64_t sequence = 1; sequence <= 60; ++sequence) {
    Write(TableRows(4, sequence % kGroups * kGroupRows, kGroupRows, sequence));
    committed = sequence;
    store_->files().SetBudget(sequence % 3 == 0 ? 0 : RowStore::kIndexBytes);
  }
}

TEST_F(RowStoreTest, AnIdThatIsNotStoredCostsNoReadAndOneThatIsCostsOne) {
  Write(TableRows(4, 0, 50'000, 1));
  for (uint64_t run = 0; run < 5; ++run) Write(TableRows(4, run * 1000, 1000, 2));
  ASSERT_TRUE(Eventually([&] { return IndexesLoaded(); }));
  // Six filters are each wrong about once in 180.
  EXPECT_LT(BlocksRead(TableRows(4, 100'000, 2000, 0)), 100);
  EXPECT_THAT(BlocksRead(TableRows(4, 20'000, 100, 0)), testing::AllOf(testing::Gt(90), testing::Lt(115)));
}

TEST_F(RowStoreTest, IndexesBeyondTheirBudgetAreReadFromTheDiskOldestFirst) {
  Write(TableRows(4, 0, 100'000, 1));
  Write(TableRows(4, 0, 5000, 2));
  ASSERT_TRUE(Eventually([&] { return IndexesLoaded() && Described().store().wanted_index_bytes() > 250'000; }));
  const uint64_t budget = Described().store().wanted_index_bytes() - 100'000;
  store_->files().SetBudget(budget);
  ASSERT_TRUE(Eventually([&] { return Described().store().index_bytes() <= budget; }));
  for (const Layout::Entry& entry : store_->files().layout()->runs.front()) EXPECT_TRUE(entry.file->index->loaded());
  EXPECT_GT(BlocksRead(TableRows(4, 200'000, 2000, 0)), 40);
  EXPECT_TRUE(ReadsAsModelled(model_));
  store_->files().SetBudget(RowStore::kIndexBytes);
  EXPECT_TRUE(Eventually([&] { return IndexesLoaded(); }));
}

TEST_F(RowStoreTest, CompactionIsLazyUntilTheServerIsIdle) {
  Reopen(/*slice_bytes=*/1 << 30);
  Write(TableRows(4, 0, 500, 1));
  const uint64_t settled = Described().store_bytes();
  Write(TableRows(4, 0, 200, 2));
  EXPECT_FALSE(PickMerge(Shapes(), store_->files().layout()->slices, {}));
  EXPECT_GT(Described().store_bytes(), settled * 1.3);
  store_->compactor().set_idle(true);
  EXPECT_TRUE(Eventually([&] { return Described().store_bytes() < settled * 1.05; }));
  EXPECT_TRUE(ReadsAsModelled(model_));
}

TEST_F(RowStoreTest, ARequestDropsReleasedTombstonesFromEverySliceOfItsTable) {
  Write(TableRows(4, 0, 10'000, 1));
  store_->compactor().RequestTable(4);
  ASSERT_TRUE(Eventually([&] { return Shapes().size() > 10; }));
  Rows tombstones = TableRows(4, 100, 9900, 0);
  for (auto& [key, row] : tombstones) row = RowBytes(key, 2, RowKind::kAbsent);
  Write(tombstones);
  store_->ReleaseTombstones(2);
  store_->compactor().RequestTable(4);
  EXPECT_TRUE(Eventually([&] {
    size_t entries = 0;
    Must(store_->ReadPage(StoredKey(4, 20), SIZE_MAX, [&](uint64_t, absl::string_view) { ++entries; }));
    return entries == 100;
  }));
  EXPECT_TRUE(ReadsAsModelled(model_));
}

TEST_F(RowStoreTest, ADamagedBlockFailsTheReadsThatNeedItAndNoOthers) {
  Write(TableRows(4, 100, 300, 1));
  const fs::path path = FilesEndingIn(".sst").at(0);
  const uint64_t block_bytes = 300 * StoredKey(4, 0).row_bytes();
  for (uint64_t offset = 0; offset < block_bytes; offset += offset < 2200 ? 1 : 97) {
    FlipBit(path, offset);
    ASSERT_THAT(Read(model_).status().message(), testing::HasSubstr(path.filename().string() + "\" is damaged"));
    FlipBit(path, offset);
  }
  FlipBit(path, 10);
  EXPECT_ERROR(Read({*model_.begin()}), kDataLoss, "at offset 0: a block fails its checksum");
  EXPECT_TRUE(ReadsAsModelled({*model_.rbegin()}));
  fs::resize_file(path, block_bytes / 2);
  EXPECT_ERROR(Read({*model_.rbegin()}), kDataLoss, "ends early");
}

TEST_F(RowStoreTest, ASoundBlockInTheWrongPlaceIsAnError) {
  // Each of these rows is a block, and all are of one size.
  Write(TableRows(3, 100, 4, 1));
  const fs::path path = FilesEndingIn(".sst").at(0);
  FileIndex::Search search(*store_->files().layout()->runs[0][0].file->index);
  const StoreKey first = KeyOf(model_.begin()->first);
  const uint32_t block_bytes = Must(search.Finish(*search.Begin(first), first)).value().bytes;
  std::string bytes = Must(ReadFile(path));
  std::ofstream(path, std::ios::in) << bytes.replace(0, block_bytes, bytes.substr(block_bytes, block_bytes));
  EXPECT_ERROR(Read(model_), kDataLoss, "not the one that belongs in its place");
}

TEST_F(RowStoreTest, AnIndexThatIsDamagedOrLostIsNotBelievedAndIsWrittenAgain) {
  const std::vector<std::function<void(const fs::path&)>> harms = {
      [](const fs::path& path) { FlipBit(path, 0); },
      [](const fs::path& path) { FlipBit(path, fs::file_size(path) / 2); },
      [](const fs::path& path) { FlipBit(path, fs::file_size(path) - 1); },
      [](const fs::path& path) { fs::resize_file(path, fs::file_size(path) / 2); },
      [](const fs::path& path) { fs::resize_file(path, 0); },
      [](const fs::path& path) { fs::remove(path); },
  };
  Write(TableRows(4, 0, 3000, 1));
  Write(TableRows(4, 0, 500, 2));
  for (const auto& harm : harms) {
    store_.reset();
    const std::vector<fs::path> harmed = FilesEndingIn(".index");
    std::ranges::for_each(harmed, harm);
    Reopen();
    ASSERT_TRUE(ReadsAsModelled(model_));
    store_->compactor().Wake();
    ASSERT_TRUE(Eventually(
        [&] { return AllDirect() && IndexesLoaded() && FilesEndingIn(".index").size() == Shapes().size(); }));
    ASSERT_TRUE(ReadsAsModelled(model_));
  }
}

TEST_F(RowStoreTest, APageThatIsDamagedWhileItIsOnlyOnTheDiskIsNotBelieved) {
  store_->files().SetBudget(0);
  Write(TableRows(4, 0, 10'000, 1));
  const fs::path index = FilesEndingIn(".index").at(0);
  // An empty filter would say that no key is stored.
  std::ofstream(index, std::ios::in).seekp(8192) << std::string(8192, '\0');
  EXPECT_TRUE(ReadsAsModelled(model_));
  EXPECT_TRUE(Eventually([&] { return AllDirect() && !fs::exists(index); }));
  EXPECT_TRUE(ReadsAsModelled(model_));
}

TEST_F(RowStoreTest, NeverAppendsToTheManifestInUse) {
  for (uint64_t sequence = 1; sequence < 4; ++sequence) {
    const std::string before = Must(ReadFile(folder_.path() / "CURRENT"));
    Write(TableRows(4, 0, 10, sequence));
    EXPECT_NE(Must(ReadFile(folder_.path() / "CURRENT")), before);
  }
}

TEST_F(RowStoreTest, LevelsOfFormatVersion1AreReadAtOnceAndBecomeIndexedStacks) {
  store_.reset();
  fs::remove_all(folder_.path());
  rocksdb::BlockBasedTableOptions table;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;
  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.create_if_missing = true;
  options.disable_auto_compactions = true;
  std::unique_ptr<rocksdb::DB> old;
  ASSERT_TRUE(OpenDb(old, [&](auto* out) { return rocksdb::DB::Open(options, folder_.path(), out); }).ok());
  uint64_t sequence = 0;
  for (const auto& [level, count] : {std::pair(6, 8000), {5, 2000}, {4, 500}, {1, 100}, {0, 200}, {0, 50}}) {
    Rows rows = TableRows(4, 0, count, ++sequence);
    rows.merge(TableRows(5, 0, sequence < 3 ? count : 0, sequence));
    for (const auto& [key, row] : rows) ASSERT_TRUE(old->Put({}, EncodedKey(KeyOf(key)).bytes(), row).ok());
    for (const auto& [key, row] : rows) model_[key] = row;
    if (level == 4) {
      const EncodedKey begin(KeyOf(5, 0));
      ASSERT_TRUE(
          old->DeleteRange({}, old->DefaultColumnFamily(), begin.bytes(), EncodedKey(KeyOf(6, 0)).bytes()).ok());
      model_.erase(model_.lower_bound(StoredKey(5, 20)), model_.end());
    }
    ASSERT_TRUE(old->Flush({}).ok());
    rocksdb::ColumnFamilyMetaData files;
    old->GetColumnFamilyMetaData(&files);
    rocksdb::CompactionOptions small_files;
    small_files.output_file_size_limit = 16 << 10;
    ASSERT_TRUE(level == 0 || old->CompactFiles(small_files, {files.levels[0].files[0].name}, level).ok());
  }
  old.reset();

  Reopen();
  ASSERT_FALSE(AllDirect());
  Rows wanted = TableRows(4, 0, 9000, 0);
  wanted.merge(TableRows(5, 0, 500, 0));
  ASSERT_TRUE(Eventually([&] {
    EXPECT_TRUE(ReadsAsModelled(wanted));
    if (++sequence < 40) Write(TableRows(4, sequence * 200, 50, sequence));
    const std::vector<FileShape> shapes = Shapes();
    return AllDirect() && shapes.front().level > kStoreLevels / 4;
  }));
  EXPECT_TRUE(ReadsAsModelled(wanted));
  EXPECT_TRUE(Same(ScannedByRocksDb(4), Modelled(wanted)));
}

}  // namespace
}  // namespace emberps::server
