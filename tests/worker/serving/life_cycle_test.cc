// How rows come and go: admission, averaging and bounds, shrink, and expiry.
#include <future>
#include <random>

#include "tests/site/test_site.h"

namespace emberps {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::Pair;

SparseSpec Admitting(const Admission& admission, size_t dim = 1) {
  SparseSpec spec = Counting(dim);
  spec.admission = admission;
  return spec;
}

TEST(LifeCycle, GradientsAreAveragedOverOccurrencesAndWeightsBoundedInEveryMode) {
  for (const Strategy& strategy : {Strategy::Async(), Strategy::Sync(), Strategy::HalfAsync(), Strategy::Geo(1)}) {
    TestSite site(2, {}, strategy);
    SparseSpec spec = Counting();
    spec.average_occurrences = true;
    spec.min_weight = -10;
    spec.max_weight = 4;
    const SparseTable table = Must(site.worker.OpenSparse(spec));
    site.Train(table, {1, 1, 1, 2, 3}, {1, 2, 6, 50, -50});
    site.Train(table, {4, 4}, {8, 2}, {.occurrences = Floats{4, 1}});
    EXPECT_THAT(LookedUp(table, {1, 2, 3, 4}), ElementsAre(-3, -10, 4, -2)) << site.worker.mode();
  }
}

TEST(LifeCycle, SyncWorkersOccurrencesAddUp) {
  const TestCluster cluster(2);
  const auto work = [&](int rank) {
    Worker worker = Must(
        Worker::Connect({.servers = cluster.servers(), .rank = rank, .world_size = 2, .strategy = Strategy::Sync()}));
    SparseSpec spec = Admitting(AdmitByCount{3});
    spec.average_occurrences = true;
    const SparseTable table = Must(worker.OpenSparse(spec));
    Trainer trainer = std::move(worker.Trainers(1).front());
    RequireOk(trainer.Push(table, IdList{7, rank == 0 ? 7U : 8U}, Floats{6, 6}));
    RequireOk(trainer.Step());
    return LookedUp(table, {7, 8});
  };
  auto other = std::async(std::launch::async, work, 1);
  EXPECT_THAT(work(0), ElementsAre(-3, 0));
  EXPECT_THAT(other.get(), ElementsAre(-3, 0));
}

TEST(LifeCycle, AnIdReadsAsZerosUntilItsCountOrScoreAdmitsIt) {
  TestSite site(2);
  SparseSpec spec = Admitting(AdmitByCount{3});
  spec.initializer = Uniform{.scale = 0.25};
  const SparseTable counted = Must(site.worker.OpenSparse(spec));
  site.Train(counted, {1, 2, 2});
  Floats pulled(3, 9);
  for (int i = 0; i < 3; ++i) ASSERT_OK(site.worker.Trainers(1).front().Pull(counted, IdList{1, 2, 3}, pulled));
  EXPECT_THAT(pulled, ElementsAre(0, 0, 0));
  EXPECT_EQ(Must(counted.Size()), 0);
  site.Train(counted, {1, 2});
  EXPECT_THAT(LookedUp(counted, {1, 2}), ElementsAre(0, testing::AllOf(testing::FloatNear(-1, 0.25), testing::Ne(-1))));
  EXPECT_EQ(Must(counted.Size()), 1);

  spec = Admitting(AdmitByScore{2});
  spec.name = "scored";
  const SparseTable scored = Must(site.worker.OpenSparse(spec));
  site.Train(scored, {1, 2, 3}, {}, {.shows = Floats{19, 2, 1}, .clicks = Floats{0, 2, 1}});
  site.Train(scored, {1, 3});
  EXPECT_THAT(Scanned(scored), ElementsAre(Pair(1, Floats{-1, 20, 0}), Pair(2, Floats{-1, 2, 2})));
}

TEST(LifeCycle, AProbabilityAdmitsItsShareOfOccurrencesAndReplaysAlike) {
  TestSite site(1);
  const SparseTable table = Must(site.worker.OpenSparse(Admitting(AdmitByProbability{0.25})));
  const IdList ids = IdRange(0, 20'000);
  site.Train(table, ids);
  EXPECT_NEAR(Must(table.Size()), 5000, 350);
  site.Train(table, ids, {}, {.occurrences = Floats(ids.size(), 2)});
  EXPECT_NEAR(Must(table.Size()), 20'000 * (1 - 0.75 * 0.75 * 0.75), 400);
  const Floats rows = LookedUp(table, ids);
  site.cluster.Kill(0);
  ASSERT_OK(site.cluster.Restart(0));
  EXPECT_EQ(LookedUp(table, ids), rows);
  EXPECT_EQ(Must(table.Size()), ids.size() - std::ranges::count(rows, 0));
}

TEST(LifeCycle, AdmissionAndShrinkMatchAModelThroughEvictionsCrashesAndCheckpoints) {
  struct Row {
    float occurrences = 0, shows = 0, clicks = 0, weight = 0;
  };
  constexpr size_t kDim = 24;
  TestSite site(1, {"--cache_mb", "1", "--journal_mb", "2"});
  const SparseTable table = Must(site.worker.OpenSparse(Admitting(AdmitByCount{2}, kDim)));
  std::map<uint64_t, Row> model;
  std::mt19937_64 random(5);
  for (int step = 1; step <= 48; ++step) {
    const IdList ids = IdRange(random() % 25'000 - 100, 3000);
    Floats clicks(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      Row& row = model[ids[i]];
      row.clicks += clicks[i] = random() % 4 == 0 ? 1 : 0;
      row.shows += 1;
      if (++row.occurrences >= 2) row.weight -= 1;
    }
    site.Train(table, ids, {}, {.clicks = clicks});
    if (step % 10 == 0) {
      uint64_t removed = 0;
      for (auto& [id, row] : model) row.shows /= 2, row.clicks /= 2;
      std::erase_if(model, [&](const auto& entry) {
        const bool goes = 0.1 * (entry.second.shows - entry.second.clicks) + entry.second.clicks < 0.12;
        removed += goes && entry.second.occurrences >= 2 ? 1 : 0;
        return goes;
      });
      ASSERT_EQ(Must(table.Shrink({.decay = 0.5, .min_score = 0.12})), removed);
      ASSERT_GT(removed, 0);
    }
    if (step % 7 == 0 || step % 20 == 0) {
      site.cluster.Kill(0);
      ASSERT_OK(site.cluster.Restart(0));
    }
    if (step % 11 == 0) RequireOk(StatusOf(site.worker.Save(absl::StrCat(step), {.incremental = true})));
    if (step % 33 == 0) RequireOk(StatusOf(site.worker.Restore(absl::StrCat(step))));
  }
  std::map<uint64_t, Floats> expected;
  for (const auto& [id, row] : model) {
    if (row.occurrences < 2) continue;
    Floats& values = expected[id] = Floats(kDim, row.weight);
    values.insert(values.end(), {row.shows, row.clicks});
  }
  EXPECT_TRUE(Scanned(table) == expected);
  EXPECT_EQ(Must(table.Size()), expected.size());
  EXPECT_EQ(StatusOfServer(site.cluster.servers()[0]).tables(0).waiting_rows(), model.size() - expected.size());
}

TEST(LifeCycle, ShrinkGivesDiskSpaceBackBesideTraining) {
  TestSite site(1, {"--cache_mb", "1"});
  const SparseTable table = Must(site.worker.OpenSparse(Counting(64)));
  const IdList old_ids = IdRange(0, 20'000);
  const std::vector<uint32_t> idle(old_ids.size(), 7200);
  ASSERT_OK(table.Assign(old_ids, Floats(old_ids.size() * 64, 1), {.idle_seconds = idle}));
  const IdList busy = IdRange(0, 100);
  site.Train(table, busy);
  auto shrinking = std::async(std::launch::async, [&] { return table.Shrink({.max_idle = 1h}); });
  float steps = 1;
  for (; shrinking.wait_for(0s) == std::future_status::timeout; ++steps) site.Train(table, busy);
  EXPECT_EQ(Must(shrinking.get()), old_ids.size() - busy.size());
  EXPECT_EQ(LookedUp(table, busy), Floats(busy.size() * 64, 1 - steps));
  EXPECT_TRUE(Eventually([&] { return StatusOfServer(site.cluster.servers()[0]).store_bytes() < 20'000 * 256 / 8; }));
}

TEST(LifeCycle, MarkersThatFarOutnumberTheRowsGoAndTheNextSaveIsFull) {
  TestSite site(1);
  const SparseTable table = Must(site.worker.OpenSparse(Counting()));
  site.Train(table, IdRange(0, 100'000));
  ASSERT_OK(site.worker.Save("full"));
  ASSERT_OK(table.Remove(IdRange(10, 100'000)));
  ASSERT_EQ(Scanned(table).size(), 10);
  EXPECT_TRUE(Eventually([&] { return StatusOfServer(site.cluster.servers()[0]).store_bytes() < 100'000; }));
  ASSERT_OK(site.worker.Save("next", {.incremental = true}));
  EXPECT_FALSE(Must(site.worker.Checkpoints()).back().incremental);
  ASSERT_OK(site.worker.Restore("next"));
  EXPECT_EQ(Scanned(table).size(), 10);
}

TEST(LifeCycle, IdleRowsExpireWhileLookupsRefreshNothing) {
  TestSite site(2, {"--cache_mb", "1"});
  SparseSpec spec = Counting(64);
  spec.expire_after = 4s;
  const SparseTable table = Must(site.worker.OpenSparse(spec));
  const IdList ids = IdRange(-2, 10'000);
  site.Train(table, ids);
  float steps = 1;
  const IdList busy = {0, UINT64_MAX, uint64_t{1} << 32};
  // Some may have expired already, if the training took long.
  ASSERT_OK(table.Assign(busy, Floats(busy.size() * 64, -steps)));
  EXPECT_TRUE(Eventually([&] {
    site.Train(table, busy);
    ++steps;
    LookedUp(table, IdRange(100, 100));
    return Must(table.Size()) == busy.size();
  }));
  EXPECT_EQ(LookedUp(table, busy), Floats(busy.size() * 64, -steps));
  EXPECT_EQ(LookedUp(table, {UINT64_MAX - 1}), Floats(64));
}

TEST(LifeCycle, AnAssignmentCarriesStateAndCounts) {
  TestSite site(1);
  SparseSpec spec = Admitting(AdmitByScore{10});
  spec.optimizer = Adagrad{.lr = 1, .eps = 0};
  const SparseTable table = Must(site.worker.OpenSparse(spec));
  ASSERT_OK(
      table.Assign(IdList{1, 1}, Floats{5, 1}, {.counts = {.shows = Floats{1, 7}}, .optimizer_state = Floats{99, 3}}));
  ASSERT_OK(table.Assign(IdList{2}, {}, {.counts = {.shows = Floats{99}}}));
  EXPECT_EQ(Must(table.Size()), 1);
  site.Train(table, {1, 2});
  EXPECT_THAT(Scanned(table), ElementsAre(Pair(1, Floats{0.5, 8, 0}), Pair(2, Floats{-1, 100, 0})));
  EXPECT_ERROR(table.Assign(IdList{1}, Floats{1}, {.optimizer_state = Floats{-1}}), kInvalidArgument,
               "optimizer state");
  EXPECT_ERROR(table.Assign(IdList{1}, Floats{1}, {.optimizer_state = Floats{1, 1}}), kInvalidArgument,
               "needs 1 floats");
  EXPECT_ERROR(table.Assign(IdList{1}, Floats{1}, {.counts = {.clicks = Floats{-1}}}), kInvalidArgument, "negative");
}

TEST(LifeCycle, BadDefinitionsAndRulesAreRefusedByName) {
  TestSite site(1, {}, Strategy::Geo());
  Worker& worker = site.worker;
  EXPECT_ERROR(worker.OpenSparse(Admitting(AdmitByCount{0})), kInvalidArgument, "admit_count");
  EXPECT_ERROR(worker.OpenSparse(Admitting(AdmitByProbability{1.5})), kInvalidArgument, "admit_probability");
  EXPECT_ERROR(worker.OpenSparse(Admitting(AdmitByScore{-1})), kInvalidArgument, "admit_score");
  EXPECT_ERROR(worker.OpenSparse(Admitting(AdmitByCount{2})), kInvalidArgument, "GEO");
  EXPECT_ERROR(worker.OpenSparse({.name = "t", .dim = 1, .min_weight = 1, .max_weight = 0}), kInvalidArgument,
               "min_weight");
  EXPECT_ERROR(worker.OpenSparse({.name = "t", .dim = 1, .expire_after = -1s}), kInvalidArgument, "expire_after");
  EXPECT_ERROR(worker.OpenSparse({.name = "t", .dim = 1, .value_type = ValueType::kInt8}), kInvalidArgument,
               "serving copies");
  const SparseTable table = Must(worker.OpenSparse({.name = "t", .dim = 1, .expire_after = 1h}));
  EXPECT_OK(worker.OpenSparse(table.spec()));
  EXPECT_ERROR(worker.OpenSparse({.name = "t", .dim = 1}), kInvalidArgument, "expire_after_s 3600");
  EXPECT_ERROR(table.Shrink({.decay = 0.9}), kInvalidArgument, "keep_counts");
  EXPECT_ERROR(table.Shrink({.decay = 0}), kInvalidArgument, "decay must be");
}

}  // namespace
}  // namespace emberps
