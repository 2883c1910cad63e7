// Random operations on tables of very different row sizes, against plain maps, through a cache that holds few of them.
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "emberps_v1/status.pb.h"
#include "tests/server/test_database.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps::server {
namespace {

using Change = v1::RowChange;

// SGD with momentum 1/2 and rate 1, so that a lost optimizer state shows in the weights.
struct ModelTable {
  struct Row {
    std::vector<float> weights;
    std::vector<float> velocity;
  };

  v1::TableSpec spec() const {
    return Spec(absl::StrCat("name: '", name, "' dim: ", dim, " sgd { lr: 1 momentum: 0.5 }"));
  }

  void Apply(Change::Operation operation, uint64_t id, const float* values) {
    if (operation == Change::REMOVE || operation == Change::ASSIGN) rows.erase(id);
    if (operation == Change::REMOVE) return;
    Row& row = rows.try_emplace(id, Row{std::vector<float>(dim), std::vector<float>(dim)}).first->second;
    for (size_t i = 0; i < dim; ++i) {
      if (operation == Change::PUSH) row.velocity[i] = 0.5F * row.velocity[i] + values[i];
      row.weights[i] += operation == Change::PUSH ? -row.velocity[i] : values[i];
    }
  }

  std::vector<float> Read(const std::vector<uint64_t>& ids) const {
    std::vector<float> values(ids.size() * dim);
    for (size_t i = 0; i < ids.size(); ++i) {
      if (const auto row = rows.find(ids[i]); row != rows.end())
        std::ranges::copy(row->second.weights, &values[i * dim]);
    }
    return values;
  }

  std::string name;
  size_t dim;
  uint64_t id_range;
  size_t most_at_once;
  std::map<uint64_t, Row> rows;
};

class TableModel : public testing::TestWithParam<int> {};

TEST_P(TableModel, MatchesPlainMapsThroughEvictionsCrashesAndRestarts) {
  std::mt19937_64 random(GetParam());
  std::vector<ModelTable> tables = {{"tiny", 1, 40'000, 3000}, {"usual", 16, 8000, 800}, {"wide", 3000, 60, 6}};
  TestDatabase database;
  for (const ModelTable& table : tables) ASSERT_OK(database.Create(table.spec()));

  uint64_t misses = 0;
  for (int step = 0; step < 500; ++step) {
    SCOPED_TRACE(step);
    ModelTable& table = tables[random() % tables.size()];
    std::set<uint64_t> distinct;
    for (size_t i = random() % table.most_at_once; i > 0; --i) distinct.insert(random() % table.id_range - 5);
    const std::vector<uint64_t> ids(distinct.begin(), distinct.end());
    if (const uint64_t choice = random() % 100; choice < 70) {
      const auto operation = choice < 40 ? Change::PUSH : static_cast<Change::Operation>(1 + choice % 3);
      std::vector<float> values(operation == Change::REMOVE ? 0 : ids.size() * table.dim);
      std::iota(values.begin(), values.end(), static_cast<float>(random() % 100));
      ASSERT_OK(database.Change(operation, table.name, ids, values));
      for (size_t i = 0; i < ids.size(); ++i) {
        table.Apply(operation, ids[i], values.empty() ? nullptr : &values[i * table.dim]);
      }
    } else if (choice < 95) {
      ASSERT_OK_AND_ASSIGN(const std::vector<float> values, database.Read(table.name, ids));
      ASSERT_TRUE(values == table.Read(ids));
    } else if (choice < 96) {
      ASSERT_OK(database.Drop(table.name));
      ASSERT_OK(database.Create(table.spec()));
      table.rows.clear();
    } else {
      v1::ServerStatus status;
      database->Describe(/*brief=*/true, status);
      misses += status.cache().misses();
      database.Reopen(/*clean=*/choice % 2 == 0);
    }
    ASSERT_EQ(database.Info(table.name).rows(), table.rows.size());
  }
  EXPECT_GT(misses, 10'000);
  for (const ModelTable& table : tables) {
    std::vector<uint64_t> ids(table.id_range);
    std::iota(ids.begin(), ids.end(), uint64_t{0} - 5);
    ASSERT_OK_AND_ASSIGN(const std::vector<float> values, database.Read(table.name, ids));
    EXPECT_TRUE(values == table.Read(ids)) << table.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, TableModel, testing::Range(1, 4));

// The cache size in MB. The larger has several stripes.
class ConcurrentTable : public testing::TestWithParam<size_t> {};

TEST_P(ConcurrentTable, IncrementsAddUpExactlyWhileRowsAreEvicted) {
  // Three times the cache.
  const size_t dim = 128 * std::min<size_t>(GetParam(), 16);
  const uint64_t rows = (GetParam() << 20) * 3 / (dim * sizeof(float));
  const size_t batch = 100;
  TestDatabase database(GetParam());
  database.options.journal_bytes = GetParam() << 22;
  database.Reopen(/*clean=*/true);
  ASSERT_OK(database.Create(Spec(absl::StrCat("name: 't' dim: ", dim, " sgd { lr: 1 }"))));

  std::vector<std::atomic<int>> begun(rows);
  std::vector<std::atomic<int>> done(rows);
  const auto work = [&](int seed) {
    std::mt19937_64 random(seed);
    const std::vector<float> gradients(batch * dim, -1);
    for (uint64_t step = 0; step < rows / batch / 2; ++step) {
      std::set<uint64_t> distinct;
      while (distinct.size() < batch) distinct.insert(random() % (random() % 4 == 0 ? batch : rows));
      const std::vector<uint64_t> ids(distinct.begin(), distinct.end());
      std::vector<int> at_least;
      for (const uint64_t id : ids) at_least.push_back(done[id]);
      ASSERT_OK_AND_ASSIGN(const std::vector<float> values, database.Read("t", ids));
      for (size_t i = 0; i < batch; ++i) {
        ASSERT_GE(values[i * dim], at_least[i]) << "a stale row";
        ASSERT_LE(values[i * dim], begun[ids[i]]++);
        ASSERT_EQ(values[i * dim], values[i * dim + dim - 1]) << "a torn row";
      }
      ASSERT_OK(database.Change(Change::PUSH, "t", ids, gradients));
      for (const uint64_t id : ids) ++done[id];
    }
  };
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < 4; ++seed) threads.emplace_back(work, seed);
  threads.clear();

  v1::ServerStatus status;
  database->Describe(/*brief=*/true, status);
  EXPECT_GT(status.cache().misses(), rows / 4);
  database.Reopen(/*clean=*/false);
  // Enough at once that several threads fetch them.
  for (uint64_t first = 0; first < rows; first += 1000) {
    std::vector<uint64_t> ids(std::min<uint64_t>(1000, rows - first));
    std::iota(ids.begin(), ids.end(), first);
    ASSERT_OK_AND_ASSIGN(const std::vector<float> values, database.Read("t", ids));
    for (size_t i = 0; i < ids.size(); ++i) ASSERT_EQ(values[i * dim + dim - 1], done[ids[i]]) << ids[i];
  }
  EXPECT_EQ(database.Info("t").rows(), std::ranges::count_if(done, [](const auto& count) { return count > 0; }));
}

INSTANTIATE_TEST_SUITE_P(ConcurrentCaches, ConcurrentTable, testing::Values(1, 32));

TEST(WriteBack, BeginsBeforeTheCacheIsFullWhenPullsBringTheRowsIn) {
  constexpr size_t kDim = 128;
  constexpr size_t kCacheRows = (1 << 20) / Slot::BytesFor(kDim);
  TestDatabase database;
  // So that the journal asks for no write-back.
  database.options.journal_bytes = 64 << 20;
  ASSERT_OK(database.Create(Spec(absl::StrCat("name: 't' dim: ", kDim, " sgd { lr: 1 }"))));
  const auto step_through = [&](uint64_t rows) {
    std::vector<uint64_t> ids(50);
    for (uint64_t first = 0; first < rows; first += ids.size()) {
      std::iota(ids.begin(), ids.end(), first);
      ASSERT_OK(database.Read("t", ids));
      ASSERT_OK(database.Change(Change::PUSH, "t", ids, std::vector<float>(ids.size() * kDim, 1)));
    }
  };
  step_through(3 * kCacheRows);
  database.Reopen(/*clean=*/true);
  step_through(kCacheRows * 3 / 4);
  EXPECT_TRUE(Eventually([&] {
    v1::ServerStatus status;
    database->Describe(/*brief=*/true, status);
    return status.cache().unwritten_bytes() < status.cache().capacity_bytes() / 2;
  }));
}

}  // namespace
}  // namespace emberps::server
