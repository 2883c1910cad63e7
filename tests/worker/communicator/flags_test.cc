// What each flag does, seen from outside the worker.
#include <atomic>
#include <cstdlib>
#include <thread>

#include "tests/worker/communicator/test_job.h"
#include "tools/support/relay.h"

namespace emberps {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// As send_wait_times, it keeps a partial merge in the worker for longer than any test.
constexpr int64_t kNever = 1'000'000;

absl::Status StepMany(Member& member, int steps) {
  for (int step = 0; step < steps; ++step) EMBER_RETURN_IF_ERROR(member.Step({1}, 1));
  return absl::OkStatus();
}

absl::Status StepDense(Trainer& trainer, const DenseTable& dense) {
  EMBER_RETURN_IF_ERROR(trainer.Push(dense, Floats{1}));
  return trainer.Step();
}

// The steps that a worker takes before one of them blocks for good, when its server has stopped. No step is lost.
int StepsUntilBlocked(TestJob& job, const Flags& flags, int expected) {
  std::atomic<int> steps = 0;
  std::atomic<int> waits = 0;
  std::atomic<std::thread::id> trainer;
  Options options = job.OptionsOf(0, flags);
  options.interrupted = [&] {
    if (std::this_thread::get_id() == trainer && steps >= expected) ++waits;
    return false;
  };
  Member member = Must(TestJob::Join(options));
  // GEO has to fetch the row first.
  const float before = Pulled(member.worker.Trainers(1)[0], member.table, {1})[0];
  job.Freeze(0);
  auto stepping = InBackground([&] {
    trainer = std::this_thread::get_id();
    for (; steps < expected + 5; ++steps) EMBER_RETURN_IF_ERROR(member.Step({1}, 1));
    return member.worker.Flush();
  });
  EXPECT_TRUE(Eventually([&] { return waits >= 2; }, absl::Seconds(20)));
  const int taken = steps;
  job.Thaw(0);
  EXPECT_OK(stepping.get());
  EXPECT_THAT(member.Stored({1}), ElementsAre(before - static_cast<float>(expected + 5)));
  return taken;
}

TEST(FlagsTest, AnAsyncStepThatIsInterruptedOnAFullQueueStillCounts) {
  TestJob job("async", 1, 1, {{"send_queue_size", int64_t{1}}, {"max_merge_var_num", int64_t{1}}});
  std::atomic<std::thread::id> interrupted;
  Options options = job.OptionsOf(0);
  options.interrupted = [&] { return std::this_thread::get_id() == interrupted; };
  Member member = Must(TestJob::Join(options));
  job.Freeze(0);
  interrupted = std::this_thread::get_id();
  float steps = 0;
  absl::Status status;
  for (; status.ok() && steps < 100; ++steps) status = member.Step({1}, 1);
  EXPECT_ERROR(status, kCancelled, "interrupted");
  EXPECT_ERROR(member.worker.Flush(), kCancelled, "interrupted");
  interrupted = std::thread::id();
  job.Thaw(0);
  ASSERT_OK(member.worker.Flush());
  EXPECT_THAT(member.Stored({1}), ElementsAre(-steps));
}

TEST(FlagsTest, MaxMergeVarNumIsTheBatchesInOneRequest) {
  TestJob job("async", 1, 1, {{"send_wait_times", kNever}});
  for (const auto& [merged, requests] : {std::pair(1, 12), {4, 3}, {5, 3}, {12, 1}}) {
    const uint64_t before = job.counts().writes;
    Member member = job.Join(0, {{"max_merge_var_num", merged}});
    ASSERT_OK(StepMany(member, 12));
    ASSERT_OK(member.worker.Close());
    EXPECT_EQ(job.counts().writes - before, requests) << merged;
  }
}

TEST(FlagsTest, AFullQueueAndBusySendersBlockTheTrainer) {
  TestJob job("async", 1);
  for (const auto& [queue, pool] : {std::pair(1, 1), {6, 1}, {1, 4}}) {
    const Flags flags = {{"send_queue_size", queue}, {"thread_pool_size", pool}, {"max_merge_var_num", 1}};
    EXPECT_EQ(StepsUntilBlocked(job, flags, queue + pool), queue + pool);
  }
}

TEST(FlagsTest, SendWaitTimesSendsAPartialMerge) {
  TestJob job("async", 2, 1, {{"max_merge_var_num", 10}});
  Member patient = job.Join(0, {{"send_wait_times", kNever}});
  Member eager = job.Join(1, {{"send_wait_times", 10}});
  ASSERT_OK(patient.Step({1}, 1));
  ASSERT_OK(eager.Step({2}, 1));
  EXPECT_TRUE(Eventually([&] { return eager.Stored({2})[0] == -1; }));
  EXPECT_THAT(eager.Stored({1}), ElementsAre(0));
  ASSERT_OK(patient.worker.Flush());
  EXPECT_THAT(eager.Stored({1}), ElementsAre(-1));
}

TEST(FlagsTest, IsSgdOptimizerChoosesASumOrAMean) {
  TestJob job("async", 1, 1, {{"max_merge_var_num", 4}, {"send_wait_times", kNever}});
  for (const bool sum : {true, false}) {
    Member member = job.Join(0, {{"is_sgd_optimizer", sum}});
    const IdList ids = {sum ? 1U : 2U};
    // A full merge, then a partial one.
    for (const float gradient : {1.0F, 2.0F, 3.0F, 6.0F, 10.0F, 30.0F}) ASSERT_OK(member.Step(ids, gradient));
    ASSERT_OK(member.worker.Flush());
    EXPECT_THAT(member.Stored(ids), ElementsAre(sum ? -52 : -3 - 20));
  }
}

TEST(FlagsTest, MinSendGradNumBeforeRecvSpacesTheRefreshes) {
  TestJob job("async", 1, 1, {{"min_send_grad_num_before_recv", 4}, {"thread_pool_size", 1}});
  Member member = job.Join(0);
  const DenseTable dense = Must(member.worker.OpenDense(CountingDense(), Floats{0}));
  std::vector<Trainer> trainers = member.worker.Trainers(1);
  const uint64_t reads = job.counts().reads;
  for (int sent = 1; sent <= 11; ++sent) {
    ASSERT_OK(StepDense(trainers[0], dense));
    // This waits for the push, and refreshes nothing.
    ASSERT_OK(dense.SetLearningRate(1));
    ASSERT_TRUE(Eventually([&] { return Pulled(trainers[0], dense)[0] == static_cast<float>(-(sent - sent % 4)); }));
  }
  EXPECT_EQ(job.counts().reads - reads, 2);
}

TEST(FlagsTest, WithoutAnIndependentRecvThreadEverySendRefreshes) {
  TestJob job("async", 1, 1, {{"min_send_grad_num_before_recv", 4}, {"independent_recv_thread", false}});
  Member member = job.Join(0);
  const DenseTable dense = Must(member.worker.OpenDense(CountingDense(), Floats{0}));
  std::vector<Trainer> trainers = member.worker.Trainers(1);
  const uint64_t reads = job.counts().reads;
  for (int sent = 1; sent <= 6; ++sent) {
    ASSERT_OK(StepDense(trainers[0], dense));
    ASSERT_OK(dense.SetLearningRate(1));
    EXPECT_THAT(Pulled(trainers[0], dense), ElementsAre(-sent));
  }
  EXPECT_EQ(job.counts().reads - reads, 6);
}

class OneSenderFlagsTest : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Modes, OneSenderFlagsTest, testing::Values("sync", "half_async", "geo"), ModeOf);

TEST_P(OneSenderFlagsTest, ThreadPoolSizeBoundsTheMessagesOnTheirWay) {
  constexpr size_t kDim = 256;
  const IdList ids = FirstIds(1000);
  TestJob job(GetParam(), 1, 1, {}, {"--journal_mb", "1"});
  const std::unique_ptr<Relay> relay = Must(Relay::Start(job.cluster.servers()[0]));
  for (const uint64_t pool : {1, 3}) {
    std::atomic<int> waits = 0;
    std::atomic<std::thread::id> sender;
    Options options = job.OptionsOf(0, {{"thread_pool_size", static_cast<int64_t>(pool)}});
    options.servers = {relay->address()};
    options.interrupted = [&] {
      if (std::this_thread::get_id() == sender) ++waits;
      return false;
    };
    Member member = Must(TestJob::Join(options, kDim));
    Pulled(member.worker.Trainers(1)[0], member.table, ids);
    const uint64_t before = job.counts().writes;
    relay->HoldReplies(true);
    auto sending = InBackground([&] {
      sender = std::this_thread::get_id();
      EMBER_RETURN_IF_ERROR(member.Step(ids, 1));
      return member.worker.Flush();
    });
    EXPECT_TRUE(Eventually([&] { return job.counts().writes - before >= pool && waits >= 2; }));
    EXPECT_EQ(job.counts().writes - before, pool);
    relay->HoldReplies(false);
    EXPECT_OK(sending.get());
    EXPECT_GT(job.counts().writes - before, 3);
  }
}

TEST(FlagsTest, InLockstepOneRequestHoldsEveryThreadsBatchWhateverIsAsked) {
  for (const char* mode : {"sync", "half_async"}) {
    TestJob job(mode, 1, 1, {{"cpu_num", 4}, {"max_merge_var_num", 2}, {"send_queue_size", 1}});
    Member member = job.Join(0);
    std::vector<Trainer> trainers = member.worker.Trainers();
    ASSERT_EQ(trainers.size(), 4);
    ASSERT_OK(InParallel(4, [&](int thread) {
      EMBER_RETURN_IF_ERROR(trainers[thread].Push(member.table, IdList{1}, Floats{static_cast<float>(thread)}));
      return trainers[thread].Step();
    }));
    EXPECT_EQ(job.counts().writes, 1);
    EXPECT_THAT(member.Stored({1}), ElementsAre(-1.5F));
  }
}

TEST(FlagsTest, OnlyHandlesThatWereAskedForAreWaitedFor) {
  TestJob job("sync", 1, 1, {{"cpu_num", 16}});
  Member member = job.Join(0);
  ASSERT_OK(member.Step({1}, 1));
  EXPECT_THAT(member.Stored({1}), ElementsAre(-1));
}

TEST(FlagsTest, RpcDeadlineAndRetryTimesBoundACallToASilentServer) {
  TestJob job("half_async", 2, 1, {{"rpc_deadline", 3000}});
  Member hasty = job.Join(0, {{"rpc_retry_times", 0}});
  Member persistent = job.Join(1, {{"rpc_retry_times", 30}});
  Options options = job.OptionsOf(0, {{"rpc_retry_times", 1}});
  options.read_only = true;
  const Member twice = Must(TestJob::Join(options));
  job.Freeze(0);
  auto retrying = InBackground([&] { return persistent.Step({1}, 1); });
  auto failing = InBackground([&] { return hasty.Step({2}, 1); });
  Floats row(1);
  EXPECT_ERROR(twice.table.Lookup(IdList{1}, row), kDeadlineExceeded, "no answer within 3000 ms, in 2 tries");
  EXPECT_ERROR(failing.get(), kDeadlineExceeded, "no answer within 3000 ms");
  EXPECT_FALSE(IsDone(retrying));
  job.Thaw(0);
  EXPECT_OK(retrying.get());
  EXPECT_THAT(persistent.Stored({1}), ElementsAre(-1));
}

TEST(FlagsTest, VariablesActFreezeAtConnectingAndWarnOnce) {
  const std::map<std::string, std::string> variables = {{"FLAGS_communicator_max_merge_var_num", "3"},
                                                        {"FLAGS_communicator_send_wait_times", "100000"},
                                                        {"FLAGS_communicator_fake_rpc", "1"},
                                                        {"FLAGS_communicator_send_que_size", "9"}};
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  TestJob job("async", 2);
  const CapturedNotices notices;
  std::vector<Member> members = job.JoinAll();
  for (const auto& [name, value] : variables) unsetenv(name.c_str());

  ASSERT_OK(StepMany(members[0], 6));
  ASSERT_OK(members[0].worker.Flush());
  EXPECT_EQ(job.counts().writes, 2);
  EXPECT_THAT(members[0].worker.DescribeSettings(), HasSubstr("FLAGS_communicator_max_merge_var_num"));
  EXPECT_EQ(notices.Count("FLAGS_communicator_fake_rpc has no effect"), 1);
  EXPECT_EQ(notices.Count("the nearest is FLAGS_communicator_send_queue_size"), 1);
}

TEST(StrategyTest, TheFactoryMakesEachModeAndABadValueChangesNothing) {
  for (const auto& [strategy, mode] : {std::pair(Strategy::Sync(), "sync"),
                                       {Strategy::HalfAsync(), "half_async"},
                                       {Strategy::Async(), "async"},
                                       {Strategy::Geo(), "geo"}}) {
    EXPECT_THAT(Must(strategy.Describe()), testing::ContainsRegex(absl::StrCat("mode +", mode, " +code")));
  }
  EXPECT_THAT(Must(Strategy::Geo().Describe()), testing::ContainsRegex("geo_steps +100 +default"));
  EXPECT_ERROR(Strategy::Geo(0).Describe(), kInvalidArgument, "geo_steps must be an integer from 1");
  Strategy strategy = Strategy::Geo(7);
  EXPECT_ERROR(strategy.Set("geo_steps", "8"), kInvalidArgument, "an integer");
  EXPECT_THAT(Must(strategy.Describe()), testing::ContainsRegex("geo_steps +7 +code"));
}

}  // namespace
}  // namespace emberps
