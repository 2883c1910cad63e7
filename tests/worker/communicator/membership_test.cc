// Who may join a job, and what becomes of it when workers die.
#include <atomic>

#include "tests/worker/communicator/test_job.h"
#include "tools/support/relay.h"

namespace emberps {
namespace {

using ::testing::ElementsAre;

TEST(MembershipTest, WorkersThatDisagreeOrClaimALivingRankAreRefused) {
  TestJob job("sync", 2, 2);
  Member first = job.Join(0);
  Options larger = job.OptionsOf(1);
  larger.world_size = 3;
  EXPECT_OK(InParallel(3, [&](int claim) {
    if (claim == 0) {
      EXPECT_ERROR(Worker::Connect(job.OptionsOf(1, {{"mode", "geo"}})), kFailedPrecondition,
                   "runs in mode sync with 2 workers, but this worker asks for mode geo with 2");
    } else if (claim == 1) {
      EXPECT_ERROR(Worker::Connect(larger), kFailedPrecondition,
                   "with 2 workers, but this worker asks for mode sync with 3");
    } else {
      EXPECT_ERROR(Worker::Connect(job.OptionsOf(0)), kAlreadyExists, "rank 0 of the job is held by a living worker");
    }
    return absl::OkStatus();
  }));
  Member second = job.Join(1);
  EXPECT_OK(InParallel(2, [&](int rank) { return (rank == 0 ? first : second).Step({1}, 1); }));
}

TEST(MembershipTest, AServerThatWasFrozenDoesNotGiveALivingWorkersRankAway) {
  TestJob job("half_async", 1);
  const auto relay = Must(Relay::Start(job.cluster.servers()[0]));
  Options relayed = job.OptionsOf(0);
  relayed.servers = {relay->address()};
  Member living = Must(TestJob::Join(relayed));
  // So that the server, once it runs again, weighs the claim before it reads a heartbeat.
  relay->HoldRequests(true);
  auto claim = InBackground([&] { return Worker::Connect(job.OptionsOf(0)).status(); });
  const auto stays_open_for = [&](int ms) {
    return claim.wait_for(std::chrono::milliseconds(ms)) == std::future_status::timeout;
  };
  EXPECT_TRUE(stays_open_for(200));
  job.Freeze(0);
  EXPECT_TRUE(stays_open_for(3200));
  job.Thaw(0);
  EXPECT_TRUE(stays_open_for(200));
  relay->HoldRequests(false);
  EXPECT_ERROR(claim.get(), kAlreadyExists, "held by a living worker");
  EXPECT_OK(living.Step({1}, 1));
}

// Each worker steps a gradient of 1 for `id` and meets the others. Returns how many were there.
double RunJob(TestJob& job, const std::string& mode, int world_size, uint64_t id, const std::string& name = "") {
  std::atomic<double> present = 0;
  EXPECT_OK(InParallel(world_size, [&](int rank) -> absl::Status {
    Options options = job.OptionsOf(rank, {{"mode", mode}});
    options.world_size = world_size;
    options.job_id = name;
    EMBER_ASSIGN_OR_RETURN(Member member, TestJob::Join(options));
    EMBER_RETURN_IF_ERROR(member.Step({id}, 1));
    EMBER_ASSIGN_OR_RETURN(const auto sums, member.worker.Sum(std::vector<double>{1}));
    present = sums[0];
    EXPECT_EQ(member.Stored({id})[0], mode == "sync" ? -1 : -world_size);
    return member.worker.Close();
  }));
  return present;
}

TEST(MembershipTest, JobsOfAnyShapeFollowEachOtherOnTheSameServers) {
  TestJob job("sync", 1, 2);
  uint64_t id = 0;
  for (const auto& [mode, workers] :
       {std::pair("sync", 2), {"sync", 2}, {"async", 3}, {"sync", 1}, {"half_async", 2}}) {
    EXPECT_EQ(RunJob(job, mode, workers, ++id), workers) << mode;
  }
}

struct Ending {
  std::string name;
  std::string job_id;
  // What becomes of the two workers of a sync job that has taken a step.
  std::function<void(TestJob&, std::vector<Member>&)> end;
};

void PrintTo(const Ending& ending, std::ostream* out) { *out << ending.name; }

void KillBoth(TestJob& /*job*/, std::vector<Member>& members) {
  for (Member& member : members) member.worker.Abandon();
}

void CloseOneAndKillOne(TestJob& /*job*/, std::vector<Member>& members) {
  EXPECT_OK(members[0].worker.Close());
  members[1].worker.Abandon();
}

void KillInAStepAndCrashTheServers(TestJob& job, std::vector<Member>& members) {
  const uint64_t writes = job.counts(1).writes;
  auto step = InBackground([&] { return members[0].Step({2}, 100); });
  EXPECT_TRUE(Eventually([&] { return job.counts(1).writes > writes; }));
  KillBoth(job, members);
  EXPECT_FALSE(step.get().ok());
  job.Crash(0);
}

class NextJobTest : public testing::TestWithParam<Ending> {};

INSTANTIATE_TEST_SUITE_P(Endings, NextJobTest,
                         testing::Values(Ending{"AllKilled", "", KillBoth},
                                         Ending{"NamedAndOneKilled", "nightly", CloseOneAndKillOne},
                                         Ending{"KilledInAStep", "", KillInAStepAndCrashTheServers}),
                         testing::PrintToStringParamName());

TEST_P(NextJobTest, NeedsNoNewServersHoweverTheLastEnded) {
  TestJob job("sync", 2, 2, {{"worker_lease", kShortLeaseMs}});
  for (const auto& [mode, workers] : {std::pair("sync", 2), {"async", 3}}) {
    std::vector<Member> members;
    for (int rank = 0; rank < 2; ++rank) {
      Options options = job.OptionsOf(rank);
      options.job_id = GetParam().job_id;
      members.push_back(Must(TestJob::Join(options)));
    }
    ASSERT_OK(InParallel(2, [&](int rank) { return members[rank].Step({1}, 1); }));
    GetParam().end(job, members);
    EXPECT_EQ(RunJob(job, mode, workers, workers, GetParam().job_id), workers);
  }
}

TEST(MembershipTest, JobsWithDifferentNamesRunSideBySide) {
  TestJob job("sync", 1, 2);
  EXPECT_OK(InParallel(2, [&](int i) {
    EXPECT_EQ(RunJob(job, "sync", 2 + i, i, i == 0 ? "one" : "another"), 2 + i);
    return absl::OkStatus();
  }));
}

TEST(MembershipTest, AReaderComesAndGoesInTheMiddleOfAStep) {
  TestJob job("sync", 2);
  std::vector<Member> members = job.JoinAll();
  ASSERT_OK(InParallel(2, [&](int rank) { return members[rank].Step({1}, 1); }));
  auto waiting = InBackground([&] { return members[0].Step({1}, 1); });
  Options options = job.OptionsOf(0, {{"mode", "geo"}});
  options.read_only = true;
  Member reader = Must(TestJob::Join(options));
  EXPECT_THAT(reader.Stored({1}), ElementsAre(-1));
  EXPECT_ERROR(reader.worker.Barrier(), kFailedPrecondition, "read-only");
  EXPECT_OK(reader.worker.Close());
  EXPECT_OK(members[1].Step({1}, 1));
  EXPECT_OK(waiting.get());
}

TEST(MembershipTest, AWorkerMayStartBeforeItsServers) {
  TestJob job("sync", 1, 2);
  for (const int server : {0, 1}) job.cluster.Kill(server);
  auto worker =
      InBackground([&] { return RunJob(job, "sync", 1, 1) == 1 ? absl::OkStatus() : absl::UnknownError(""); });
  for (const int server : {1, 0}) EXPECT_OK(job.cluster.Restart(server));
  EXPECT_OK(worker.get());
}

TEST(BarrierTest, HoldsEveryWorkerUntilTheLastHasFlushedAndArrived) {
  TestJob job("async", 2, 1, {{"max_merge_var_num", 10}, {"send_wait_times", 100'000}});
  Member early = job.Join(0);
  const uint64_t records = job.records();
  auto waiting = InBackground([&] { return early.worker.Barrier(); });
  EXPECT_TRUE(Eventually([&] { return job.records() > records; }));
  Member late = job.Join(1);
  EXPECT_OK(late.Step({1}, 1));
  EXPECT_FALSE(IsDone(waiting));
  EXPECT_OK(late.worker.Barrier());
  EXPECT_OK(waiting.get());
  EXPECT_THAT(early.Stored({1}), ElementsAre(-1));
}

TEST(BarrierTest, ASumIsInRankOrderAndABadOneLeavesTheJobUsable) {
  TestJob job("sync", 3, 2);
  std::vector<Member> members = job.JoinAll();
  EXPECT_ERROR(members[0].worker.Sum(std::vector<double>(5000)), kInvalidArgument, "at most 4096 values");
  EXPECT_OK(InParallel(3, [&](int rank) -> absl::Status {
    EXPECT_ERROR(members[rank].worker.Sum(std::vector<double>(rank == 2 ? 3 : 1)), kInvalidArgument,
                 "rank 0 gave 1 values and rank 2 gave 3");
    const std::vector<double> values = {1e20, -1e20, 1};
    EMBER_ASSIGN_OR_RETURN(const auto sums, members[rank].worker.Sum(std::vector<double>{values[rank]}));
    EXPECT_THAT(sums, ElementsAre(1));
    return absl::OkStatus();
  }));
}

class KilledWorkerTest : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Modes, KilledWorkerTest, testing::Values("half_async", "async", "geo"), ModeOf);

TEST_P(KilledWorkerTest, DoesNotStopTheOthersAndMayComeBack) {
  TestJob job(GetParam(), 2, 1, {{"worker_lease", kShortLeaseMs}});
  std::vector<Member> members = job.JoinAll();
  const CapturedNotices notices;
  members[0].worker.Abandon();
  ASSERT_OK(members[1].Step({1}, 2));
  EXPECT_THAT(Must(members[1].worker.Sum(std::vector<double>{5})), ElementsAre(5));
  EXPECT_EQ(notices.Count("a barrier went on without rank 0"), 1);
  EXPECT_THAT(members[1].Stored({1}), ElementsAre(GetParam() == "geo" ? -1 : -2));

  members[0] = job.Join(0);
  EXPECT_EQ(notices.Count("resuming table \"sparse\" with 1 rows"), 1);
  EXPECT_OK(InParallel(2, [&](int rank) -> absl::Status {
    EMBER_ASSIGN_OR_RETURN(const auto sums, members[rank].worker.Sum(std::vector<double>{5}));
    EXPECT_THAT(sums, ElementsAre(10));
    return absl::OkStatus();
  }));
}

}  // namespace
}  // namespace emberps
