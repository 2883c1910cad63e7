#include "tests/server/job/job_fixture.h"

namespace emberps::server {
namespace {

using testing::ElementsAre;
using BarrierTest = JobFixture;

TEST_F(BarrierTest, SumsInRankOrderWhateverTheOrderOfArrivalAndAcrossARestart) {
  const std::vector<Worker> workers = StartJob("async", 3);
  // The 1 survives only if the large values cancel first.
  EXPECT_FALSE(Must(Gather(workers[2], 1, {1, 4})));
  EXPECT_THAT(gathered_.waiting_for(), ElementsAre(0, 1));
  EXPECT_FALSE(Must(Gather(workers[1], 1, {-1e30, 2})));
  Restart({});
  EXPECT_TRUE(Must(Gather(workers[0], 1, {1e30, 1})));
  EXPECT_THAT(gathered_.result().sums(), ElementsAre(1, 7));

  // A slow worker still gets its answer when another has reached the next barrier.
  EXPECT_FALSE(Must(Gather(workers[0], 2, {9, 9})));
  EXPECT_TRUE(Must(Gather(workers[2], 1, {1, 4})));
  EXPECT_THAT(gathered_.result().sums(), ElementsAre(1, 7));
}

TEST_F(BarrierTest, SumsOfDifferentLengthsAreAnError) {
  const std::vector<Worker> workers = StartJob("async", 2);
  EXPECT_FALSE(Must(Gather(workers[0], 1, {1, 2})));
  EXPECT_TRUE(Must(Gather(workers[1], 1, {1})));
  EXPECT_THAT(gathered_.result().error(), testing::HasSubstr("rank 0 gave 2 values and rank 1 gave 1"));
}

TEST_F(BarrierTest, WaitsForASlowOrUnstartedWorkerButNotForOneThatHasLeft) {
  const std::vector<Worker> workers = {Join(Claim("sync", 0, 3)), Join(Claim("sync", 1, 3))};
  for (int i = 0; i < 3; ++i) {
    Pass(kLease, workers);
    EXPECT_FALSE(Must(Gather(workers[0], 1, {5})));
    EXPECT_THAT(gathered_.waiting_for(), ElementsAre(1, 2));
  }
  Leave(workers[1]);
  EXPECT_TRUE(Must(Gather(Join(Claim("sync", 2, 3)), 1, {2})));
  EXPECT_THAT(gathered_.result().sums(), ElementsAre(7));
}

TEST_F(BarrierTest, AnAsyncJobGoesOnWithoutALapsedWorker) {
  const std::vector<Worker> workers = StartJob("async", 2);
  for (int half = 0; half < 2; ++half) {
    Pass(kLease / 2, {workers[0]});
    EXPECT_FALSE(Must(Gather(workers[0], 1, {5})));
  }
  Pass(kTick, {workers[0]});
  EXPECT_TRUE(Must(Gather(workers[0], 1, {5})));
  EXPECT_THAT(gathered_.result().sums(), ElementsAre(5));
  EXPECT_THAT(gathered_.result().lapsed(), ElementsAre(1));
  EXPECT_TRUE(Must(Gather(workers[0], 2)));
  EXPECT_ERROR(Gather(workers[1], 1), kAborted, "gone on past this barrier");
}

TEST_F(BarrierTest, ALapsedWorkerFailsASyncJobOnceTheServerHasListenedForIt) {
  const std::vector<Worker> workers = StartJob("sync", 2);
  // Nobody is heard, as if the server were cut off.
  Pass(2 * kLease);
  EXPECT_FALSE(Must(Gather(workers[0], 1)));
  Pass(kThreeHeartbeats, {workers[0]});
  EXPECT_ERROR(Gather(workers[0], 1), kAborted, "a barrier failed: nothing was heard from rank 1");
  EXPECT_ERROR(Gather(workers[1], 1), kAborted, "a barrier failed");
}

}  // namespace
}  // namespace emberps::server
