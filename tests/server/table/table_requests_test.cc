// What a server does with requests that the worker library would never send, and with its cache's budget.
#include <cmath>
#include <numeric>

#include "common/limits.h"
#include "common/packed.h"
#include "emberps_v1/status.pb.h"
#include "tests/server/test_database.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {
namespace {

using Change = v1::RowChange;
using Floats = std::vector<float>;
using IdList = std::vector<uint64_t>;

v1::ServerStatus StatusOfServer(TestDatabase& database) {
  v1::ServerStatus status;
  database->Describe(/*brief=*/true, status);
  return status;
}

void Fill(TestDatabase& database, const std::string& table, size_t dim, uint64_t rows) {
  IdList ids(1000);
  for (uint64_t first = 0; first < rows; first += ids.size()) {
    std::iota(ids.begin(), ids.end(), first);
    RequireOk(database.Change(Change::PUSH, table, ids, Floats(ids.size() * dim, 1)));
  }
}

TEST(TableRequests, BadChangesAreRefusedWhole) {
  TestDatabase database;
  ASSERT_OK(database.Create(Spec("name: 't' dim: 2 sgd { lr: 1 }")));
  const IdList ids = {1, 2};
  EXPECT_ERROR(database.Change(Change::PUSH, "t", ids, Floats(3)), kInvalidArgument, "need 16 bytes of values");
  EXPECT_ERROR(database.Change(Change::REMOVE, "t", ids, Floats(4)), kInvalidArgument, "need 0 bytes");
  EXPECT_ERROR(database.Change(Change::PUSH, "t", ids, Floats{1, 1, 1, NAN}), kInvalidArgument, "NaN or infinite");
  EXPECT_ERROR(database.Change(Change::ASSIGN, "t", ids, Floats{1, 1, INFINITY, 1}), kInvalidArgument, "infinite");
  EXPECT_ERROR(database.Change(Change::PUSH, "t", IdList{7, 7}, Floats(4)), kInvalidArgument, "id 7 repeats");
  EXPECT_ERROR(database.Change(Change::PUSH, "other\n", ids, Floats(4)), kNotFound, "no table \"other\\n\"");
  EXPECT_ERROR(database.Change(static_cast<Change::Operation>(9), "t", ids, Floats(4)), kInvalidArgument, "operation");
  EXPECT_ERROR(database.Write({}), kInvalidArgument, "no change");

  v1::WriteRequest request;
  v1::RowBlock& good = *request.mutable_rows()->add_blocks();
  good.mutable_table()->set_name("t");
  AppendPacked<uint64_t>(*good.mutable_ids(), ids);
  AppendPacked<float>(*good.mutable_values(), Floats(4, 1));
  v1::RowBlock& second = *request.mutable_rows()->add_blocks() = good;
  EXPECT_ERROR(database.Write(request), kInvalidArgument, "two blocks");
  second.set_ids("123");
  EXPECT_ERROR(database.Write(request), kInvalidArgument, "8 bytes each");

  IdList many(100'000);
  std::iota(many.begin(), many.end(), 0);
  EXPECT_ERROR(database.Change(Change::PUSH, "t", many, Floats(many.size() * 2)), kResourceExhausted, "send at most");
  EXPECT_EQ(database.Info("t").rows(), 0);
}

TEST(TableRequests, IdsOfAnotherShardAreRefused) {
  TestDatabase database(1, {1, 2});
  ASSERT_OK(database.Create(Spec("name: 't' dim: 1 sgd {}")));
  IdList ids(20);
  std::iota(ids.begin(), ids.end(), 0);
  EXPECT_ERROR(database.Change(Change::PUSH, "t", ids, Floats(20)), kInvalidArgument, "this server is shard 1/2");
  EXPECT_ERROR(database.Read("t", ids), kInvalidArgument, "belongs to shard 0");
}

TEST(TableRequests, OversizedReadsAreRefused) {
  TestDatabase database;
  ASSERT_OK(database.Create(Spec("name: 't' dim: 8192 sgd {}")));
  EXPECT_ERROR(database.Read("t", IdList(10'000)), kInvalidArgument, "the reply would take");
  EXPECT_ERROR(database.Read("t", IdList(kMaxIdsPerRequest + 1)), kInvalidArgument, "at most");
}

TEST(TableRequests, BadDefinitionsAreRefused) {
  TestDatabase database;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"dim: 1 sgd {}", "name must be"},
      {"name: 't' dim: 0 sgd {}", "dim must be from 1 to 8192"},
      {"name: 't' dim: 1000000000000 sgd {}", "dim must be from 1 to 8192"},
      {"name: 't' dim: 1", "no optimizer"},
      {"name: 't' dim: 1 shape: 1 sgd {}", "not both"},
      {"name: 't' shape: [4294967296, 4294967296] sgd {}", "shape must hold"},
      {"name: 't' shape: [3, 0] sgd {}", "shape must hold"},
      {"name: 't' shape: 3 rowwise_adagrad {}", "sparse tables only"},
      {"name: 't' dim: 1 adagrad { eps: nan }", "adagrad.eps must be finite"},
      {"name: 't' dim: 1 sgd { lr: -1 }", "sgd.lr must be"},
      {"name: 't' dim: 1 adam { beta2: 1 }", "below 1"},
      {"name: 't' dim: 1 sgd {} normal { stddev: 3e38 }", "spread"},
  };
  for (const auto& [spec, cause] : cases) EXPECT_ERROR(database.Create(Spec(spec)), kInvalidArgument, cause);
  EXPECT_TRUE(database->catalog().tables().empty());
}

TEST(TableRequests, TheWidestRowsFitTheSmallestCache) {
  TestDatabase database;
  ASSERT_OK(database.Create(Spec("name: 'small' dim: 1 sgd { lr: 1 }")));
  ASSERT_OK(database.Create(Spec("name: 'wide' dim: 8192 adam { lr: 1 }")));
  for (uint64_t id = 0; id < 30; ++id) {
    if (id % 10 == 0) Fill(database, "small", 1, 40'000);
    ASSERT_OK(database.Change(Change::ASSIGN, "wide", {&id, 1}, Floats(8192, 3)));
  }
  ASSERT_OK_AND_ASSIGN(const Floats wide, database.Read("wide", IdList{0, 29}));
  EXPECT_TRUE(wide == Floats(2 * 8192, 3));
  ASSERT_OK_AND_ASSIGN(const Floats small, database.Read("small", IdList{0, 39'999}));
  EXPECT_EQ(small, Floats(2, -3));
}

TEST(RowCacheBudget, AStandardRowTakesAtMost170Bytes) {
  TestDatabase database(16);
  ASSERT_OK(database.Create(Spec("name: 't' dim: 16 adagrad {}")));
  Fill(database, "t", 16, 150'000);
  const v1::CacheStatus cache = StatusOfServer(database).cache();
  EXPECT_LE(cache.used_bytes(), cache.capacity_bytes());
  EXPECT_LT(cache.rows(), 150'000);
  EXPECT_LE(cache.capacity_bytes(), cache.rows() * 170);
}

TEST(RowCacheBudget, MissesNeedNoDiskUntilARowIsEvicted) {
  TestDatabase database;
  ASSERT_OK(database.Create(Spec("name: 't' dim: 16 adagrad {}")));
  Fill(database, "t", 16, 2000);
  ASSERT_OK(database.Read("t", IdList{1'000'000}));
  EXPECT_EQ(StatusOfServer(database).cache().misses(), 0);
  Fill(database, "t", 16, 20'000);
  EXPECT_GT(StatusOfServer(database).cache().misses(), 0);
}

TEST(RowCacheBudget, ReplayScansATableThatFitsInsteadOfMissingItsRows) {
  TestDatabase database(4);
  ASSERT_OK(database.Create(Spec("name: 't' dim: 16 sgd { lr: 1 }")));
  Fill(database, "t", 16, 20'000);
  database.Reopen(/*clean=*/true);
  Fill(database, "t", 16, 2000);
  database.Reopen(/*clean=*/false);
  ASSERT_OK_AND_ASSIGN(const Floats rows, database.Read("t", IdList{1999, 2000, 20'000}));
  EXPECT_THAT((Floats{rows[0], rows[16], rows[32]}), testing::ElementsAre(-2, -1, 0));
  EXPECT_EQ(database.Info("t").rows(), 20'000);
  EXPECT_EQ(StatusOfServer(database).cache().misses(), 0);
}

TEST(RowCacheBudget, HotRowsOutlastAStreamOfColdOnes) {
  TestDatabase database;
  ASSERT_OK(database.Create(Spec("name: 't' dim: 16 adagrad {}")));
  Fill(database, "t", 16, 50'000);
  database.Reopen(/*clean=*/true);
  IdList hot(500);
  std::iota(hot.begin(), hot.end(), 0);
  IdList cold(500);
  for (uint64_t first = 500; first < 50'000; first += cold.size()) {
    std::iota(cold.begin(), cold.end(), first);
    ASSERT_OK(database.Read("t", hot));
    ASSERT_OK(database.Read("t", cold));
  }
  EXPECT_EQ(StatusOfServer(database).cache().misses(), 50'000);
}

// The parameter is the number of files that write-back has made. RocksDB merges none by itself until there are several.
class DroppedTable : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Files, DroppedTable, testing::Range(1, 9));

TEST_P(DroppedTable, GivesItsDiskSpaceBack) {
  TestDatabase database(16);
  ASSERT_OK(database.Create(Spec("name: 't' dim: 16 adagrad {}")));
  for (int file = 0; file < GetParam(); ++file) {
    Fill(database, "t", 16, 10'000);
    database.Reopen(/*clean=*/true);
  }
  EXPECT_GT(StatusOfServer(database).store_bytes(), 10'000 * 128);
  ASSERT_OK(database.Drop("t"));
  EXPECT_TRUE(Eventually([&] { return StatusOfServer(database).store_bytes() < 100'000; }));
}

}  // namespace
}  // namespace emberps::server
