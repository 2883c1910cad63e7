#include "tools/ps_train/staleness.h"

#include <gtest/gtest.h>

#include <vector>

namespace emberps::train {
namespace {

constexpr uint64_t kBatchSize = 256;

int StepsToAFlush(StalenessLimit& limit, const std::vector<uint32_t>& occurrences, uint64_t job_samples) {
  int steps = 1;
  while (steps < 1000 && !limit.AddStep(occurrences, kBatchSize, job_samples)) ++steps;
  return steps;
}

// Both have three features a sample.
std::vector<uint32_t> FrequentIds() { return {kBatchSize, kBatchSize, kBatchSize}; }
std::vector<uint32_t> RareIds() {
  std::vector<uint32_t> occurrences(3 * kBatchSize, 1);
  return occurrences;
}

TEST(StalenessLimitTest, WaitsThinOutWithTheRootOfTheSamplesSeen) {
  StalenessLimit limit(Loss::kLogistic, /*lr=*/0.125, /*threads=*/2);
  EXPECT_EQ(StepsToAFlush(limit, FrequentIds(), kBatchSize), 1);
  EXPECT_EQ(StepsToAFlush(limit, FrequentIds(), 1 << 20), 8);
  EXPECT_EQ(StepsToAFlush(limit, FrequentIds(), 1 << 24), 32);
}

TEST(StalenessLimitTest, AStepThatNearlyCorrectsTheWholeErrorGoesAlone) {
  StalenessLimit limit(Loss::kLogistic, /*lr=*/0.125, /*threads=*/2);
  // Each step corrects 0.95 of it.
  EXPECT_EQ(StepsToAFlush(limit, FrequentIds(), 18'000), 1);
}

TEST(StalenessLimitTest, RareIdsNeedFewerWaits) {
  StalenessLimit limit(Loss::kLogistic, /*lr=*/0.125, /*threads=*/2);
  EXPECT_EQ(StepsToAFlush(limit, RareIds(), 1 << 20), 27);
}

TEST(StalenessLimitTest, MoreThreadsAHigherRateOrTheSquaredLossNeedMore) {
  for (StalenessLimit limit : {StalenessLimit(Loss::kLogistic, 0.125, 4), StalenessLimit(Loss::kLogistic, 0.25, 2),
                               StalenessLimit(Loss::kSquared, 0.125, 2)}) {
    EXPECT_EQ(StepsToAFlush(limit, FrequentIds(), 1 << 20), 4);
  }
}

}  // namespace
}  // namespace emberps::train
