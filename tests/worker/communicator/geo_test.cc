#include <cmath>
#include <random>

#include "tests/worker/communicator/test_job.h"

namespace emberps {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

// As geo_steps, it leaves the rounds to Flush.
constexpr int64_t kNoRounds = 1'000'000;

// GEO's rule for rows of one weight under Adagrad.
class GeoModel {
 public:
  static constexpr double kRate = 0.5;
  static constexpr double kAccumulator = 1;

  explicit GeoModel(int workers) : copies_(workers) {}

  double Stored(uint64_t id) { return server_[id]; }
  double Pull(int worker, uint64_t id) { return RowOf(worker, id).local; }

  void Step(int worker, uint64_t id, double gradient) {
    Row& row = RowOf(worker, id);
    row.squares += gradient * gradient;
    row.local -= kRate * gradient / std::sqrt(row.squares);
    row.touched = true;
  }

  void Round(int worker) {
    for (auto& [id, row] : copies_[worker]) {
      if (std::exchange(row.touched, false)) {
        const double delta = (row.local - row.old) / static_cast<double>(copies_.size());
        row.old += delta;
        server_[id] += delta;
      }
      row.local += server_[id] - row.old;
      row.old = server_[id];
    }
  }

 private:
  struct Row {
    double local;
    double old;
    double squares = kAccumulator;
    bool touched = false;
  };

  Row& RowOf(int worker, uint64_t id) {
    return copies_[worker].try_emplace(id, Row{server_[id], server_[id]}).first->second;
  }

  std::map<uint64_t, double> server_;
  std::vector<std::map<uint64_t, Row>> copies_;
};

TEST(GeoTest, FollowsAModelOfItsRule) {
  constexpr int kWorkers = 3;
  constexpr uint64_t kDenseId = 20;  // In the model. The sparse ids are below it.
  const Adagrad adagrad{.lr = GeoModel::kRate, .initial_accumulator_value = GeoModel::kAccumulator};
  TestJob job("geo", kWorkers, 2, {{"geo_steps", kNoRounds}});
  std::vector<Member> members = job.JoinAll();
  std::vector<DenseTable> dense;
  GeoModel model(kWorkers);
  for (int rank = 0; rank < kWorkers; ++rank) {
    Worker& worker = members[rank].worker;
    members[rank].table =
        Must(worker.OpenSparse({.name = "rows", .dim = 1, .optimizer = adagrad, .initializer = Zeros{}}));
    dense.push_back(Must(worker.OpenDense({.name = "dense", .shape = {1}, .optimizer = adagrad}, Floats{0})));
    model.Pull(rank, kDenseId);
  }

  std::mt19937 random(4);
  for (int i = 0; i < 600; ++i) {
    const int rank = static_cast<int>(random() % kWorkers);
    Member& member = members[rank];
    std::vector<Trainer> trainers = member.worker.Trainers(1);
    const uint64_t id = random() % kDenseId;
    const float gradient = std::uniform_real_distribution<float>(-1, 2)(random);
    if (const uint32_t action = random() % 8; action == 0) {
      ASSERT_OK(member.worker.Flush());
      model.Round(rank);
    } else if (action <= 4) {
      ASSERT_OK(member.Step({id}, gradient));
      model.Step(rank, id, gradient);
    } else if (action == 5) {
      ASSERT_OK(trainers[0].Push(dense[rank], Floats{gradient}));
      ASSERT_OK(trainers[0].Step());
      model.Step(rank, kDenseId, gradient);
    }
    ASSERT_NEAR(Pulled(trainers[0], member.table, {id})[0], model.Pull(rank, id), 1e-4) << i;
    ASSERT_NEAR(Pulled(trainers[0], dense[rank])[0], model.Pull(rank, kDenseId), 1e-4) << i;
    ASSERT_NEAR(member.Stored({id})[0], model.Stored(id), 1e-4) << i;
  }
  EXPECT_NEAR(Stored(dense[0])[0], model.Stored(kDenseId), 1e-4);
  EXPECT_LT(model.Stored(kDenseId), -1);
}

TEST(GeoTest, AWarmCopyMakesOneExchangeEveryGeoSteps) {
  TestJob job("geo", 1, 1, {{"geo_steps", 5}});
  Member member = job.Join(0);
  std::vector<Trainer> trainers = member.worker.Trainers(1);
  for (uint64_t step = 1; step <= 17; ++step) {
    EXPECT_THAT(Pulled(trainers[0], member.table, {1}), ElementsAre(1.0 - static_cast<double>(step)));
    ASSERT_OK(member.Step({1}, 1));
    ASSERT_TRUE(Eventually([&] { return job.counts().reads == 1 + step / 5; }));
    EXPECT_EQ(job.counts().writes, step / 5);
  }
  EXPECT_THAT(member.Stored({1}), ElementsAre(-15));
  ASSERT_OK(member.worker.Close());
  EXPECT_THAT(job.Join(0).Stored({1}), ElementsAre(-17));
}

TEST(GeoTest, RoundsBringOtherWorkersChangesEvenToRowsThatWereNotUsed) {
  TestJob job("geo", 2, 2, {{"geo_steps", 1}});
  std::vector<Member> members = job.JoinAll();
  std::vector<Trainer> trainers = members[0].worker.Trainers(1);
  const IdList ids = FirstIds(6);
  Pulled(trainers[0], members[0].table, ids);
  ASSERT_OK(members[0].worker.Flush());
  ASSERT_OK(members[1].table.Assign(ids, Floats(ids.size(), 3)));
  // Each round uses one row, and so fetches one more.
  for (size_t round = 0; round <= ids.size(); ++round) {
    ASSERT_OK(members[0].Step({100}, 1));
    ASSERT_OK(members[0].table.SetLearningRate(1));
  }
  EXPECT_THAT(Pulled(trainers[0], members[0].table, ids), Each(3));
}

TEST(GeoTest, TheCopyIsBoundedAndEvictionLosesNoDelta) {
  constexpr size_t kDim = 128;
  constexpr uint64_t kBatches = 40;
  constexpr uint64_t kBatch = 100;
  const auto batch = [](uint64_t number) {
    IdList ids = FirstIds(kBatch);
    for (uint64_t& id : ids) id = ~(id + number * kBatch);
    return ids;
  };
  TestJob job("geo", 1, 1, {{"geo_steps", kNoRounds}});
  float total = 0;
  // The rows take over 4 MB in the copy.
  for (const int cache_mb : {1, 8}) {
    Member member = Must(TestJob::Join(job.OptionsOf(0, {{"geo_cache_mb", cache_mb}}), kDim));
    std::vector<Trainer> trainers = member.worker.Trainers(1);
    for (uint64_t number = 0; number < kBatches; ++number) ASSERT_OK(member.Step(batch(number), 1));
    total -= 1;
    uint64_t fetched = 0;
    for (uint64_t number = kBatches; number-- > 0;) {
      const uint64_t reads = job.counts().reads;
      EXPECT_TRUE(Pulled(trainers[0], member.table, batch(number)) == Floats(kBatch * kDim, total));
      fetched += job.counts().reads > reads ? 1 : 0;
    }
    if (cache_mb == 1) {
      EXPECT_GE(fetched, kBatches * 3 / 4);
    } else {
      EXPECT_EQ(fetched, 0);
    }
  }
}

TEST(GeoTest, ABatchLargerThanTheCopyStillTrains) {
  constexpr size_t kDim = 128;
  const IdList ids = FirstIds(2000);
  TestJob job("geo", 1, 1, {{"geo_cache_mb", 1}, {"geo_steps", 2}});
  Member member = Must(TestJob::Join(job.OptionsOf(0), kDim));
  ASSERT_OK(InParallel(3, [&](int) {
    EMBER_RETURN_IF_ERROR(member.Step(ids, 1));
    return member.Step(ids, 1);
  }));
  ASSERT_OK(member.worker.Flush());
  EXPECT_TRUE(member.Stored(ids) == Floats(ids.size() * kDim, -6));
}

TEST(GeoTest, AWarmCopyTrainsOnWithoutItsServerUpToABound) {
  constexpr int kSteps = 4;
  TestJob job("geo", 1, 1, {{"geo_steps", kSteps}});
  Member member = job.Join(0);
  ASSERT_OK(member.Step({1}, 1));
  job.Freeze(0);
  for (int step = 1; step < kSteps * kSteps; ++step) ASSERT_OK(member.Step({1}, 1));
  auto more = InBackground([&] {
    for (int step = 0; step < 2 * kSteps * kSteps; ++step) EMBER_RETURN_IF_ERROR(member.Step({1}, 1));
    return member.worker.Flush();
  });
  EXPECT_EQ(more.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  EXPECT_GT(Pulled(member.worker.Trainers(1)[0], member.table, {1})[0], -3 * kSteps * kSteps);
  job.Thaw(0);
  EXPECT_OK(more.get());
  EXPECT_THAT(member.Stored({1}), ElementsAre(-3 * kSteps * kSteps));
}

}  // namespace
}  // namespace emberps
