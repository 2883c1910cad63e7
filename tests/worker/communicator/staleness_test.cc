// The bound that max_staleness puts on an async worker's pulls.
#include <cmath>

#include "tests/worker/communicator/test_job.h"

namespace emberps {
namespace {

// A merge is held back until it has 16 steps, and dense copies are never refreshed unasked.
Flags Lagging() {
  return {{"max_merge_var_num", 16},
          {"send_queue_size", 16},
          {"send_wait_times", 1'000'000},
          {"min_send_grad_num_before_recv", 1'000'000}};
}

struct Missed {
  float sparse = 0;
  float dense = 0;
};

// Each step lowers a weight by 1, so a pull shows how many of them it holds.
Missed MostStepsMissed(const Flags& flags) {
  TestJob job("async", 1, 2, Lagging());
  Member member = job.Join(0, flags);
  const DenseTable dense = Must(member.worker.OpenDense(CountingDense(), Floats{0}));
  Trainer trainer = std::move(member.worker.Trainers(1)[0]);
  Missed most;
  for (int step = 0; step < 60; ++step) {
    // The dense pull comes first, so that it cannot lean on the other's wait.
    most.dense = std::max(most.dense, static_cast<float>(step) + Pulled(trainer, dense)[0]);
    most.sparse = std::max(most.sparse, static_cast<float>(step) + Pulled(trainer, member.table, {1})[0]);
    EXPECT_OK(trainer.Push(member.table, IdList{1}, Floats{1}));
    EXPECT_OK(trainer.Push(dense, Floats{1}));
    EXPECT_OK(trainer.Step());
  }
  return most;
}

TEST(MaxStalenessTest, APullMissesThatManyStepsAndNoMore) {
  for (const int bound : {0, 1, 5}) {
    const Missed most = MostStepsMissed({{"max_staleness", bound}});
    EXPECT_EQ(most.sparse, bound);
    EXPECT_EQ(most.dense, bound);
  }
  const Missed unbounded = MostStepsMissed({});
  EXPECT_GE(unbounded.sparse, 15);
  EXPECT_EQ(unbounded.dense, 59);
}

TEST(MaxStalenessTest, CountsTheStepsOfAllThreads) {
  constexpr int kBound = 2;
  TestJob job("async", 1, 2, Lagging());
  Member member = job.Join(0, {{"max_staleness", kBound}});
  const DenseTable dense = Must(member.worker.OpenDense(CountingDense(), Floats{0}));
  std::vector<Trainer> trainers = member.worker.Trainers(3);
  std::atomic<int> steps = 0;
  EXPECT_OK(InParallel(3, [&](int thread) {
    Trainer& trainer = trainers[thread];
    for (int i = 0; i < 100; ++i) {
      const int before = steps;
      EXPECT_GE(-(i % 2 == 0 ? Pulled(trainer, dense) : Pulled(trainer, member.table, {1}))[0], before - kBound);
      EMBER_RETURN_IF_ERROR(trainer.Push(member.table, IdList{1}, Floats{1}));
      EMBER_RETURN_IF_ERROR(trainer.Push(dense, Floats{1}));
      EMBER_RETURN_IF_ERROR(trainer.Step());
      ++steps;
    }
    return absl::OkStatus();
  }));
}

TEST(MaxStalenessTest, CalmsAJobThatSwingsWithoutIt) {
  // Each step takes a weight half of the way from where it was pulled to 1.
  const auto last_error = [](const Flags& flags) {
    TestJob job("async", 1, 1, Lagging());
    Member member = job.Join(0, flags);
    float error = 0;
    for (int step = 0; step < 100; ++step) {
      error = Pulled(member.worker.Trainers(1)[0], member.table, {1})[0] - 1;
      EXPECT_OK(member.Step({1}, error / 2));
    }
    return std::abs(error);
  };
  EXPECT_GT(last_error({}), 10);
  EXPECT_LT(last_error({{"max_staleness", 1}}), 1e-3);
}

}  // namespace
}  // namespace emberps
