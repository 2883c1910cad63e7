// The release's table.h, and the calls of worker.h that open, drop and look up.
#include <chrono>
#include <map>

#include "api_fixture.h"

namespace emberps {
namespace {

TEST(SparseTable, AssignsRemovesAndCountsRows) {
  Worker worker = ConnectAlone();
  const SparseTable table = Must(worker.OpenSparse(PlainSpec(2)));
  EXPECT_EQ(table.name(), TestName());
  Must(table.Assign(std::vector<int64_t>{-1, 2, 3, 2}, Floats{1, 2, 3, 4, 5, 6, 7, 8}));
  const uint64_t removed[] = {3, 404};
  Must(table.Remove(Ids(removed, 2)));
  EXPECT_THAT(RowsOf(table, {~uint64_t{0}, 2, 3}), ElementsAre(1, 2, 7, 8, 0, 0));
  EXPECT_EQ(Must(table.Size()), 2);
  EXPECT_EQ(table.Assign(std::span<const uint64_t>(removed), Floats{1}).code(), StatusCode::kInvalidArgument);

  Must(worker.Drop(table.name()));
  EXPECT_EQ(worker.OpenSparse(TestName()).status().code(), StatusCode::kNotFound);
}

TEST(Table, ChangesItsLearningRate) {
  Worker worker = ConnectAlone();
  const SparseTable sparse = Must(worker.OpenSparse(PlainSpec(1)));
  const Table& table = sparse;
  Must(table.SetLearningRate(0.25));
  EXPECT_EQ(Must(table.LearningRate()), 0.25);
  PushAndStep(worker, sparse, {1}, {8});
  EXPECT_THAT(RowsOf(sparse, {1}), ElementsAre(-2));
}

TEST(SparseTable, AssignsOptimizerState) {
  Worker worker = ConnectAlone();
  const SparseTable table = Must(worker.OpenSparse({.name = TestName(), .dim = 1, .optimizer = Adagrad{.lr = 1}}));
  Must(table.Assign(IdList{1}, Floats{1}, RowExtras{.optimizer_state = Floats{16}}));
  PushAndStep(worker, table, {1}, {3});
  EXPECT_THAT(RowsOf(table, {1}), ElementsAre(FloatNear(1 - 3.0 / 5, 1e-6)));
}

TEST(SparseTable, ShrinksByScoreAndByIdleTime) {
  Worker worker = ConnectAlone();
  SparseSpec spec = PlainSpec(1);
  spec.keep_counts = true;
  const SparseTable table = Must(worker.OpenSparse(spec));
  Must(table.Assign(IdList{1, 2, 3}, Floats{10, 20, 30},
                    {.counts = {.shows = Floats{8, 2, 8}, .clicks = Floats{4, 1, 4}},
                     .idle_seconds = std::vector<uint32_t>{0, 0, 7200}}));
  const OnProgress stop = [](uint64_t /*done*/, uint64_t /*total*/) { return absl::AbortedError("enough"); };
  EXPECT_EQ(table.Shrink({.max_idle = std::chrono::hours(3)}, stop).status().code(), StatusCode::kAborted);
  EXPECT_EQ(Must(table.Shrink(ShrinkOptions{.decay = 0.5, .min_score = 1, .max_idle = std::chrono::hours(1)})), 2);

  RowBatch batch;
  ASSERT_TRUE(Must(Must(table.Scan()).Next(batch)));
  EXPECT_THAT(batch.ids, ElementsAre(1));
  EXPECT_THAT(batch.rows, ElementsAre(10));
  EXPECT_THAT(batch.shows, ElementsAre(4));
  EXPECT_THAT(batch.clicks, ElementsAre(2));
}

TEST(Scanner, MeetsEachRowOnce) {
  Worker worker = ConnectAlone();
  const SparseTable table = Must(worker.OpenSparse(PlainSpec(1)));
  Scanner scanner = Must(Must(worker.OpenSparse(PlainSpec(1, "-empty"))).Scan());
  Must(table.Assign(IdList{1, 2, 3, 4}, Floats{10, 20, 30, 40}));
  scanner = Must(table.Scan());
  std::multimap<uint64_t, float> met;
  for (RowBatch batch; Must(scanner.Next(batch));) {
    for (size_t i = 0; i < batch.ids.size(); ++i) met.emplace(batch.ids[i], batch.rows[i]);
  }
  EXPECT_EQ(met, (std::multimap<uint64_t, float>{{1, 10}, {2, 20}, {3, 30}, {4, 40}}));
}

TEST(SparseLookup, PadsFindsAndPools) {
  Worker worker = ConnectAlone();
  const SparseTable table = Must(worker.OpenSparse(PlainSpec(1)));
  Must(table.Assign(IdList{1, 2, 3}, Floats{10, 20, 30}));
  const IdList ids = {1, 2, 3, 404};
  const IdList offsets = {0, 2};
  const Floats weights = {1, 2, 3, 4};
  Floats rows(4);
  Floats sums(2);
  Floats means(2);
  std::vector<uint8_t> found(4);
  const SparseLookup slots[] = {
      {.table = table, .ids = ids, .rows = rows, .padding_id = 2, .found = found, .pooling = Pooling::kNone},
      {.table = table, .ids = ids, .rows = sums, .pooling = Pooling::kSum, .offsets = offsets, .weights = weights},
      {.table = table, .ids = ids, .rows = means, .pooling = Pooling::kMean, .offsets = offsets}};
  Must(worker.Lookup(slots));
  EXPECT_THAT(rows, ElementsAre(10, 0, 30, 0));
  EXPECT_THAT(found, ElementsAre(1, 0, 1, 0));
  EXPECT_THAT(sums, ElementsAre(50, 90));
  EXPECT_THAT(means, ElementsAre(15, 15));
}

TEST(DenseTable, IsAssignedAndOpenedByName) {
  Worker worker = ConnectAlone();
  Must(Must(worker.OpenDense({.name = TestName(), .shape = {2, 2}}, Floats(4))).Assign(Floats{1, 2, 3, 4}));
  Worker reader = Must(Worker::Connect({.read_only = true}));
  const DenseTable table = Must(reader.OpenDense(TestName()));
  EXPECT_THAT(table.shape(), ElementsAre(2, 2));
  EXPECT_THAT(ValuesOf(table), ElementsAre(1, 2, 3, 4));
}

TEST(DenseTable, BroadcastsTheRootsValues) {
  RunJob(2, [](Worker& worker) {
    const DenseTable table = Must(worker.OpenDense({.name = TestName(), .shape = {1}, .root_rank = 1}, Floats{0}));
    Floats values = {10.0F + static_cast<float>(worker.rank())};
    Must(table.Broadcast(values));
    EXPECT_THAT(values, ElementsAre(11));
    EXPECT_THAT(ValuesOf(table), ElementsAre(11));
  });
}

}  // namespace
}  // namespace emberps
