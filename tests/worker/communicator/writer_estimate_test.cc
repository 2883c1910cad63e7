// geo_average=writers: the estimate, and what it does in a job.
#include "worker/communicator/writer_estimate.h"

#include <cmath>

#include "tests/worker/communicator/test_job.h"

namespace emberps {
namespace {

using ::testing::ElementsAre;

TEST(WriterEstimateTest, GoesFromAllWorkersToWhatTheOthersChangeShows) {
  const auto second_divisor = [](double others, int steps) {
    WriterEstimate estimate;
    EXPECT_EQ(estimate.TakeDivisor(1, 16), 16);
    estimate.AddOthers(others);
    EXPECT_EQ(estimate.DividedInVain(16), others < 1e-6);
    for (int step = 0; step < steps; ++step) estimate.AddStep();
    return estimate.TakeDivisor(1, 16);
  };
  EXPECT_EQ(second_divisor(0, 1), 1);
  EXPECT_EQ(second_divisor(0, 100), 1);
  EXPECT_NEAR(second_divisor(1e-9, 100), 1, 0.02);
  EXPECT_EQ(second_divisor(9, 1), 4);
  EXPECT_EQ(second_divisor(1, 100), 16);
  EXPECT_EQ(second_divisor(1e60, 1), 16);
}

TEST(WriterEstimateTest, ForgetsWritersThatHaveStopped) {
  WriterEstimate estimate;
  estimate.AddOthers(100);
  for (int round = 0; round < 30; ++round) estimate.TakeDivisor(1, 16);
  EXPECT_NEAR(estimate.TakeDivisor(1, 16), 1, 0.01);
}

class GeoWritersTest : public testing::Test {
 protected:
  static constexpr int kWorkers = 8;
  TestJob job_{"geo", kWorkers, 2, {{"geo_steps", 1'000'000}, {"geo_average", "writers"}}};
  std::vector<Member> members_ = job_.JoinAll();
};

TEST_F(GeoWritersTest, ARowOfOneWriterArrivesWhole) {
  Member& member = members_[3];
  const DenseTable dense = Must(
      member.worker.OpenDense({.name = "dense", .shape = {1}, .optimizer = SGD{.lr = 1}, .root_rank = 3}, Floats{0}));
  for (int round = 1; round <= 3; ++round) {
    Trainer trainer = std::move(member.worker.Trainers(1)[0]);
    ASSERT_OK(trainer.Push(member.table, IdList{1}, Floats{1}));
    ASSERT_OK(trainer.Push(dense, Floats{2}));
    ASSERT_OK(trainer.Step());
    ASSERT_OK(member.worker.Flush());
    EXPECT_THAT(member.Stored({1}), ElementsAre(-round));
    EXPECT_THAT(Stored(dense), ElementsAre(-2 * round));
  }
  ASSERT_OK(member.Step({2}, 1));
  ASSERT_OK(member.worker.Close());
  EXPECT_THAT(members_[0].Stored({2}), ElementsAre(-1));
}

TEST_F(GeoWritersTest, AFlushTakesASecondRoundOnlyToSendARest) {
  Member& member = members_[3];
  const auto rounds_of_flush = [&] {
    const uint64_t before = member.worker.Stats().sends;
    EXPECT_OK(member.worker.Flush());
    // The last round only refreshes the copy.
    return member.worker.Stats().sends - before - 1;
  };
  ASSERT_OK(member.Step({1}, 1));
  EXPECT_EQ(rounds_of_flush(), 2);
  ASSERT_OK(member.Step({1}, 1));
  EXPECT_EQ(rounds_of_flush(), 1);

  // This row is new too, but another worker changes it after this one has fetched it.
  ASSERT_OK(member.Step({2}, 1));
  ASSERT_OK(members_[4].Step({2}, 1));
  ASSERT_OK(members_[4].worker.Flush());
  EXPECT_EQ(rounds_of_flush(), 1);
}

TEST_F(GeoWritersTest, ARowThatEveryWorkerSolvesAloneSettlesAtTheirMean) {
  // The sum of the changes would swing seven times as far in each round.
  for (int round = 0; round < 12; ++round) {
    for (int rank = 0; rank < kWorkers; ++rank) {
      Member& member = members_[rank];
      const float target = rank % 2 == 0 ? 9 : 11;
      for (int step = 0; step < 70; ++step) {
        ASSERT_OK(member.Step({1}, (Pulled(member.worker.Trainers(1)[0], member.table, {1})[0] - target) / 2));
      }
    }
    ASSERT_OK(InParallel(kWorkers, [&](int rank) { return members_[rank].worker.Barrier(); }));
    EXPECT_NEAR(members_[0].Stored({1})[0], 10, round < 6 ? 12 : 1) << round;
  }
}

}  // namespace
}  // namespace emberps
