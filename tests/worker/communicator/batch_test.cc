// A batch is divided by the size of the last one, and is sent by whichever thread comes first.
#include <atomic>
#include <random>
#include <thread>

#include "tests/worker/communicator/test_job.h"

namespace emberps {
namespace {

class BatchTest : public testing::TestWithParam<std::string> {};

TEST_P(BatchTest, StepsOfAnySizesAfterEachOtherSumExactly) {
  constexpr size_t kDim = 64;
  constexpr size_t kRows = 12'000;
  constexpr size_t kDense = 300'001;
  constexpr int kThreads = 2;
  TestJob job(GetParam(), 1, 2, {{"max_merge_var_num", int64_t{3}}});
  Member member = Must(TestJob::Join(job.OptionsOf(0), kDim));
  const DenseTable dense = Must(member.worker.OpenDense(CountingDense("dense", kDense), Floats(kDense)));
  std::vector<Trainer> trainers = member.worker.Trainers(kThreads);
  std::vector<Floats> sums(kThreads, Floats(kRows));
  std::array<float, kThreads> dense_sums{};
  ASSERT_OK(InParallel(kThreads, [&](int thread) -> absl::Status {
    std::mt19937 random(thread);
    for (int step = 0; step < 24; ++step) {
      for (size_t pushes = random() % 3; pushes > 0; --pushes) {
        IdList ids(size_t{1} << random() % 16);
        Floats gradients;
        for (uint64_t& id : ids) {
          id = random() % kRows;
          gradients.insert(gradients.end(), kDim, static_cast<float>(random() % 8));
          sums[thread][id] += gradients.back();
        }
        EMBER_RETURN_IF_ERROR(trainers[thread].Push(member.table, ids, gradients));
      }
      if (random() % 3 == 0) {
        EMBER_RETURN_IF_ERROR(trainers[thread].Push(dense, Floats(kDense, 2)));
        dense_sums[thread] += 2;
      }
      EMBER_RETURN_IF_ERROR(trainers[thread].Step());
      if (random() % 3 == 0) EMBER_RETURN_IF_ERROR(member.worker.Flush());
    }
    return absl::OkStatus();
  }));
  ASSERT_OK(member.worker.Flush());

  const float weight = GetParam() == "async" ? -1 : -1.0F / kThreads;
  Floats expected;
  for (size_t id = 0; id < kRows; ++id) expected.insert(expected.end(), kDim, weight * (sums[0][id] + sums[1][id]));
  EXPECT_TRUE(member.Stored(FirstIds(kRows)) == expected);
  EXPECT_TRUE(Stored(dense) == Floats(kDense, weight * (dense_sums[0] + dense_sums[1])));
}

INSTANTIATE_TEST_SUITE_P(Modes, BatchTest, testing::Values("async", "half_async", "sync"), ModeOf);

TEST(FlushTest, OneThatIsInterruptedWhileItSendsLosesNothing) {
  TestJob job("async", 1, 1, {{"thread_pool_size", int64_t{1}}});
  std::atomic<std::thread::id> interrupted;
  Options options = job.OptionsOf(0);
  options.interrupted = [&] { return std::this_thread::get_id() == interrupted; };
  Member member = Must(TestJob::Join(options));
  // The flush usually takes the batch before the sender has woken, but not always.
  for (float steps = 1; steps <= 8; ++steps) {
    job.Freeze(0);
    interrupted = std::this_thread::get_id();
    ASSERT_OK(member.Step({1}, 1));
    EXPECT_ERROR(member.worker.Flush(), kCancelled, "interrupted");
    interrupted = std::thread::id();
    job.Thaw(0);
    // A sender goes on with it, without another flush.
    ASSERT_TRUE(Eventually([&] { return member.Stored({1}) == Floats{-steps}; }));
    ASSERT_OK(member.worker.Flush());
  }
}

}  // namespace
}  // namespace emberps
