#include "server/storage/store_builder.h"

#include "emberps_v1/stored.pb.h"
#include "server/storage/data_dir.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace emberps::server {
namespace {

class StoreBuilderTest : public testing::Test {
 protected:
  // The rows have a head and no floats.
  static absl::Status Add(StoreBuilder& builder, uint32_t table, uint64_t hash, Row row = {1, RowKind::kWeights}) {
    const RowKey key{hash, table, 0};
    return builder.Add(key, StoredBytes(row, key));
  }

  static std::vector<uint64_t> Hashes(const RowStore& store, uint32_t table) {
    std::vector<uint64_t> hashes;
    Must(store.ReadPage({0, table, 0}, 1 << 20, [&](uint64_t hash, absl::string_view) { hashes.push_back(hash); }));
    return hashes;
  }

  TempDir folder_;
};

TEST_F(StoreBuilderTest, ASealedStateReplacesTheOldOneAndLoadsAsIfARoundHadWrittenIt) {
  const std::string stale = folder_.Write("stale", "x");
  const std::unique_ptr<StoreBuilder> builder = Must(StoreBuilder::ForNewState(folder_.path()));
  EXPECT_FALSE(std::filesystem::exists(stale));
  ASSERT_OK(Add(*builder, 1, 10, {5, RowKind::kWeights}));
  ASSERT_OK(Add(*builder, 1, 20, {9, RowKind::kAbsent}));
  ASSERT_OK(Add(*builder, 1, 30, {2, RowKind::kWaiting}));
  ASSERT_OK(Add(*builder, 2, 5));
  ASSERT_OK(builder->Commit({}));
  v1::RecoveryPoint point;
  point.set_sequence(7);
  ASSERT_OK(builder->Seal(point));

  const std::unique_ptr<RowStore> store = Must(RowStore::Open(folder_.path() / DataDir::kRowsFolder));
  const std::unique_ptr<RowCache> cache = Must(RowCache::Create(1 << 20, {}, *store, [] {}));
  WriteBack write_back(*cache, *store);
  EXPECT_EQ(Must(write_back.Load()), point.SerializeAsString());
  EXPECT_EQ(write_back.highest_sequence(), 9);
  EXPECT_EQ(write_back.stored_rows().at(1).present, 2);
  EXPECT_EQ(write_back.stored_rows().at(1).waiting, 1);
  EXPECT_THAT(Hashes(*store, 1), testing::ElementsAre(10, 20, 30));
  EXPECT_THAT(Hashes(*store, 2), testing::ElementsAre(5));
}

TEST_F(StoreBuilderTest, RowsAppearWithTheirMetadataAtTheCommitAndAFailedBuildLeavesNone) {
  const std::shared_ptr<RowStore> store = Must(RowStore::Open(folder_.path()));
  {
    StoreBuilder unordered(store);
    ASSERT_OK(Add(unordered, 1, 20));
    EXPECT_FALSE(Add(unordered, 1, 10).ok());
  }
  StoreBuilder builder(store);
  ASSERT_OK(Add(builder, 1, 30));
  EXPECT_THAT(Hashes(*store, 1), testing::IsEmpty());
  ASSERT_OK(builder.Commit({{"model", "v2"}}));
  EXPECT_THAT(Hashes(*store, 1), testing::ElementsAre(30));
  EXPECT_EQ(Must(store->ReadMetadata("model")), "v2");
  EXPECT_EQ(builder.CountsOf(1).present, 1);
}

}  // namespace
}  // namespace emberps::server
