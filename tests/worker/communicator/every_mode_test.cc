// One training loop in all four modes.
#include <atomic>

#include "tests/worker/communicator/test_job.h"

namespace emberps {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

class EveryModeTest : public testing::TestWithParam<std::string> {
 protected:
  // What a gradient of 1 takes off a weight when one worker of `workers` steps it alone and flushes.
  static float LoneWeight(int workers) { return GetParam() == "geo" ? 1.0F / static_cast<float>(workers) : 1; }
};

INSTANTIATE_TEST_SUITE_P(Modes, EveryModeTest, testing::Values("sync", "half_async", "async", "geo"), ModeOf);

// Every thread of a worker steps a gradient of 1 for all of `ids` and the dense table, `steps(thread)` times.
absl::Status RunEpoch(Member& member, const DenseTable& dense, const IdList& ids, int threads,
                      const std::function<int(int)>& steps) {
  std::vector<Trainer> handles = member.worker.Trainers(threads);
  return InParallel(threads, [&](int thread) {
    Trainer trainer = std::move(handles[thread]);
    Floats rows(ids.size());
    Floats values(dense.size());
    for (int step = 0; step < steps(thread); ++step) {
      EMBER_RETURN_IF_ERROR(trainer.Pull(member.table, ids, rows));
      EMBER_RETURN_IF_ERROR(trainer.Pull(dense, values));
      EMBER_RETURN_IF_ERROR(trainer.Push(member.table, ids, Floats(ids.size(), 1)));
      EMBER_RETURN_IF_ERROR(trainer.Push(dense, Floats(dense.size(), 1)));
      EMBER_RETURN_IF_ERROR(trainer.Step());
    }
    return absl::OkStatus();
  });
}

TEST_P(EveryModeTest, UnevenDataAcrossWorkersAndThreadsFinishesEpochAfterEpoch) {
  const std::vector<std::vector<int>> steps = {{10, 3, 0}, {7, 7, 2}, {0, 0, 0}};
  // A step of sync is one mean, and half_async has one for each worker.
  const std::map<std::string, float> epoch_weight = {{"sync", 10}, {"half_async", 10 + 7}, {"async", 13 + 16}};
  const IdList ids = FirstIds(16);
  TestJob job(GetParam(), 3, 2, {{"geo_steps", 2}});
  std::vector<Member> members = job.JoinAll();

  EXPECT_OK(InParallel(3, [&](int rank) -> absl::Status {
    Member& member = members[rank];
    EMBER_ASSIGN_OR_RETURN(const DenseTable dense, member.worker.OpenDense(CountingDense(), Floats{0}));
    float before = 0;
    for (int epoch = 1; epoch <= 3; ++epoch) {
      // The short share goes round, so that whoever sat out must take part again.
      const std::vector<int>& own = steps[(rank + epoch) % 3];
      EMBER_RETURN_IF_ERROR(RunEpoch(member, dense, ids, 3, [&](int thread) { return own[thread]; }));
      EMBER_RETURN_IF_ERROR(member.worker.Barrier());

      const float value = Stored(dense)[0];
      if (GetParam() == "geo") {
        // Each of the 29 gradients has gone out in part at least, and none more than once.
        EXPECT_LE(value, before - 29.0F / 3 + 1e-3);
        EXPECT_GE(value, -29.0F * epoch);
        EXPECT_THAT(member.Stored(ids),
                    Each(testing::AllOf(testing::Le(-29.0F / 3 * epoch + 1e-3), testing::Ge(-29.0F * epoch))));
      } else {
        EXPECT_EQ(value, -epoch_weight.at(GetParam()) * epoch);
        EXPECT_THAT(member.Stored(ids), Each(value));
        EXPECT_THAT(Pulled(member.worker.Trainers(1)[0], dense), ElementsAre(value));
      }
      before = value;
      EMBER_ASSIGN_OR_RETURN(const auto sums, member.worker.Sum(std::vector<double>{1, 10.0 * rank + epoch}));
      EXPECT_THAT(sums, ElementsAre(3, 30 + 3 * epoch));
    }
    return member.worker.Close();
  }));
}

TEST_P(EveryModeTest, AWorkerThatClosesEarlyIsNotWaitedFor) {
  TestJob job(GetParam(), 2, 2);
  std::vector<Member> members = job.JoinAll();
  ASSERT_OK(members[0].worker.Close());
  ASSERT_OK(members[1].Step(FirstIds(8), 1));
  EXPECT_THAT(Must(members[1].worker.Sum(std::vector<double>{5})), ElementsAre(5));
  EXPECT_THAT(members[1].Stored(FirstIds(8)), Each(-LoneWeight(2)));
}

TEST_P(EveryModeTest, KilledServersLoseNothingAndRepeatNothing) {
  // GEO's total is exact only if one worker's whole delta goes out.
  const int workers = GetParam() == "geo" ? 1 : 2;
  const IdList ids = FirstIds(64);
  TestJob job(GetParam(), workers, 2, {{"geo_steps", 3}});
  std::vector<Member> members = job.JoinAll();
  std::atomic<int> rounds = 0;
  std::atomic<bool> enough = false;

  auto training = InBackground([&] {
    return InParallel(workers, [&](int rank) -> absl::Status {
      Member& member = members[rank];
      EMBER_ASSIGN_OR_RETURN(const DenseTable dense, member.worker.OpenDense(CountingDense(), Floats{0}));
      for (bool stop = false; !stop;) {
        EMBER_RETURN_IF_ERROR(RunEpoch(member, dense, ids, 2, [](int) { return 5; }));
        EMBER_ASSIGN_OR_RETURN(const auto votes, member.worker.Sum(std::vector<double>{enough ? 1.0 : 0.0}));
        stop = votes[0] > 0;
        if (rank == 0) ++rounds;
      }
      return absl::OkStatus();
    });
  });
  for (const int server : {0, 1, 0}) {
    const int seen = rounds;
    EXPECT_TRUE(Eventually([&] { return rounds > seen || IsDone(training); }));
    job.Crash(server);
  }
  enough = true;
  ASSERT_OK(training.get());

  const std::map<std::string, int> round_weight = {{"sync", 5}, {"half_async", 10}, {"async", 20}, {"geo", 10}};
  const auto expected = static_cast<float>(-round_weight.at(GetParam()) * rounds);
  EXPECT_THAT(members[0].Stored(ids), Each(expected));
  EXPECT_THAT(Stored(Must(members[0].worker.OpenDense("dense"))), ElementsAre(expected));
}

TEST_P(EveryModeTest, ANewLearningRateHoldsFromTheNextStepForEveryWorker) {
  TestJob job(GetParam(), 2, 2, {{"max_merge_var_num", GetParam() == "async" ? 4 : 1}, {"send_wait_times", 100'000}});
  std::vector<Member> members = job.JoinAll();
  const IdList ids = FirstIds(8);
  Floats warm(1);
  ASSERT_OK(members[1].worker.Trainers(1)[0].Pull(members[1].table, IdList{100}, warm));

  auto other = InBackground([&] {
    EMBER_RETURN_IF_ERROR(members[1].worker.Barrier());
    EMBER_RETURN_IF_ERROR(members[1].Step({100}, 1));
    return members[1].worker.Barrier();
  });
  // In async and GEO this step is still in the worker when the rate changes.
  EXPECT_OK(members[0].Step(ids, 1));
  EXPECT_OK(members[0].table.SetLearningRate(0.25));
  EXPECT_THAT(members[0].Stored(ids), Each(-LoneWeight(2)));
  EXPECT_OK(members[0].worker.Barrier());
  EXPECT_OK(members[0].worker.Barrier());
  ASSERT_OK(other.get());
  EXPECT_THAT(members[0].Stored({100}), ElementsAre(-0.25F * LoneWeight(2)));
  EXPECT_EQ(Must(members[1].table.LearningRate()), 0.25);
}

TEST_P(EveryModeTest, AssignAndRemoveComeAfterEarlierStepsAndShowInTheNextPull) {
  TestJob job(GetParam(), 1);
  Member member = job.Join(0);
  const DenseTable dense = Must(member.worker.OpenDense(CountingDense(), Floats{0}));
  ASSERT_OK(RunEpoch(member, dense, {1, 2, 3}, 1, [](int) { return 2; }));
  ASSERT_OK(member.table.Assign(IdList{1}, Floats{7}));
  ASSERT_OK(member.table.Remove(IdList{2}));
  ASSERT_OK(dense.Assign(Floats{9}));

  std::vector<Trainer> trainers = member.worker.Trainers(1);
  EXPECT_THAT(Pulled(trainers[0], member.table, {1, 2, 3}), ElementsAre(7, 0, -2));
  EXPECT_THAT(Pulled(trainers[0], dense), ElementsAre(9));
  ASSERT_OK(member.worker.Drop("dense"));
  ASSERT_OK(member.worker.Flush());
  EXPECT_THAT(member.Stored({1, 2, 3}), ElementsAre(7, 0, -2));
}

TEST_P(EveryModeTest, AFailureToDeliverReachesEveryLaterCall) {
  TestJob job(GetParam(), 1);
  Member member = job.Join(0);
  Options intruder = job.OptionsOf(0);
  intruder.job_id = "another";
  ASSERT_OK(member.Step({1}, 1));
  ASSERT_OK(member.worker.Flush());
  ASSERT_OK(Must(Worker::Connect(intruder)).Drop("sparse"));

  absl::Status status = member.Step({1}, 1);
  status.Update(member.worker.Flush());
  EXPECT_ERROR(status, kNotFound, "sparse");
  EXPECT_EQ(member.Step({}, 1), status);
  EXPECT_EQ(member.worker.Barrier(), status);
  EXPECT_EQ(member.worker.Close(), status);
}

class ServerOptimizerTest : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Modes, ServerOptimizerTest, testing::Values("sync", "half_async", "async"), ModeOf);

TEST_P(ServerOptimizerTest, SgdTotalsAreExactUnderManyThreadsAndWorkers) {
  constexpr int kWorkers = 4;
  constexpr int kThreads = 4;
  constexpr int kSteps = 40;
  constexpr size_t kIds = 50;
  constexpr size_t kDenseSize = 2500;
  // Small whole numbers and divisors that are powers of two leave nothing to round. Ids repeat within a batch.
  const auto ids_of = [](int thread, int step) {
    IdList ids;
    for (int i = 0; i < 12; ++i) ids.push_back((thread * 7 + step * 3 + i * i) % kIds);
    return ids;
  };
  const auto gradient_of = [](int thread, int step) { return static_cast<float>((thread * 5 + step) % 9 - 3); };

  TestJob job(GetParam(), kWorkers, 2, {{"cpu_num", kThreads}});
  std::vector<Member> members = job.JoinAll();
  ASSERT_OK(InParallel(kWorkers, [&](int rank) -> absl::Status {
    Member& member = members[rank];
    EMBER_ASSIGN_OR_RETURN(const DenseTable dense,
                           member.worker.OpenDense(CountingDense("dense", kDenseSize), Floats(kDenseSize)));
    std::vector<Trainer> handles = member.worker.Trainers();
    EMBER_RETURN_IF_ERROR(InParallel(kThreads, [&](int index) {
      Trainer trainer = std::move(handles.at(index));
      const int thread = rank * kThreads + index;
      for (int step = 0; step < kSteps; ++step) {
        const IdList ids = ids_of(thread, step);
        EMBER_RETURN_IF_ERROR(trainer.Push(member.table, ids, Floats(ids.size(), gradient_of(thread, step))));
        EMBER_RETURN_IF_ERROR(trainer.Push(dense, Floats(kDenseSize, gradient_of(thread, step))));
        EMBER_RETURN_IF_ERROR(trainer.Step());
      }
      return absl::OkStatus();
    }));
    return member.worker.Barrier();
  }));

  const std::map<std::string, float> divisor = {{"sync", kWorkers * kThreads}, {"half_async", kThreads}, {"async", 1}};
  Floats expected(kIds);
  float expected_dense = 0;
  for (int thread = 0; thread < kWorkers * kThreads; ++thread) {
    for (int step = 0; step < kSteps; ++step) {
      const float change = gradient_of(thread, step) / divisor.at(GetParam());
      for (const uint64_t id : ids_of(thread, step)) expected[id] -= change;
      expected_dense -= change;
    }
  }
  EXPECT_EQ(members[0].Stored(FirstIds(kIds)), expected);
  EXPECT_EQ(Stored(Must(members[0].worker.OpenDense("dense"))), Floats(kDenseSize, expected_dense));
}

TEST(AsyncTest, AThreadThatFlushesSeesItsOwnStepsWhileOthersGoOn) {
  constexpr int kThreads = 4;
  TestJob job("async", 1, 2, {{"cpu_num", kThreads}});
  Member member = std::move(job.JoinAll().front());
  std::vector<Trainer> handles = member.worker.Trainers();
  EXPECT_OK(InParallel(kThreads, [&](int thread) -> absl::Status {
    Trainer trainer = std::move(handles.at(thread));
    const IdList own = {static_cast<uint64_t>(thread)};
    for (int step = 1; step <= 60; ++step) {
      EMBER_RETURN_IF_ERROR(trainer.Push(member.table, own, Floats{1}));
      EMBER_RETURN_IF_ERROR(trainer.Step());
      if (step % (thread + 1) != 0) continue;
      EMBER_RETURN_IF_ERROR(member.worker.Flush());
      EXPECT_THAT(member.Stored(own), ElementsAre(-step));
    }
    return absl::OkStatus();
  }));
}

}  // namespace
}  // namespace emberps
