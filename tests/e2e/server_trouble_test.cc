// Servers that are late, dead, slow, or far smaller than their table.
#include <future>

#include "tests/e2e/counters.h"
#include "tests/faults/faulty_disk.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

using testing::Each;
using testing::HasSubstr;

size_t PeakMegabytes(pid_t process) {
  const std::string status = FileContent(absl::StrCat("/proc/", process, "/status"));
  return std::stoull(status.substr(status.find("VmHWM:") + 6)) >> 10;
}

TEST(ServerTroubleTest, AWorkerThatStartsFirstWaitsAndSaysForWhichServer) {
  TestCluster cluster(2);
  ASSERT_OK(cluster.Stop(1));
  std::atomic<int> tenths_waited = 0;
  const Options options{.servers = cluster.servers(), .interrupted = [&] { return ++tenths_waited < 0; }};
  testing::internal::CaptureStderr();
  auto connected = std::async(std::launch::async, [&] { return Worker::Connect(options); });
  EXPECT_TRUE(Eventually([&] { return tenths_waited >= 18; }));
  EXPECT_OK(cluster.Restart(1));
  EXPECT_OK(connected.get());
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("waiting for server " + cluster.servers()[1]));
}

TEST(ServerTroubleTest, WaitingForADeadServerUsesUpNoRetries) {
  TestCluster cluster(2);
  Counters counters(cluster.servers(), {{"rpc_retry_times", int64_t{0}}});
  ASSERT_OK(counters.Add(0, 100));
  cluster.Kill(1);
  auto pushed = std::async(std::launch::async, [&] { return counters.Add(0, 100); });
  EXPECT_EQ(pushed.wait_for(std::chrono::milliseconds(300)), std::future_status::timeout);
  ASSERT_OK(cluster.Restart(1));
  ASSERT_OK(pushed.get());
  EXPECT_THAT(counters.Read(0, 100).value(), Each(2));
}

TEST(ServerTroubleTest, AServerThatStaysDeadFailsPullsAndPushesByName) {
  TestCluster cluster(2);
  Counters counters(cluster.servers(), {{"rpc_deadline", int64_t{500}}, {"rpc_retry_times", int64_t{100}}});
  cluster.Kill(1);
  EXPECT_ERROR(counters.Read(0, 100), kDeadlineExceeded, cluster.servers()[1]);
  EXPECT_ERROR(counters.Add(0, 100), kDeadlineExceeded, cluster.servers()[1]);
  // Gradients were lost, so the error stays.
  ASSERT_OK(cluster.Restart(1));
  EXPECT_ERROR(counters.Add(0, 100), kDeadlineExceeded, cluster.servers()[1]);
}

TEST(ServerTroubleTest, WorkersThatOutrunAServerAreHeldBackAndMemoryStaysBounded) {
  constexpr size_t kDim = 1024;
  constexpr size_t kRowsPerStep = 250;  // Nearly 1 MB.
  constexpr int kSteps = 100;
  FaultyDisk disk;
  TestCluster cluster(1, {"--cache_mb", "8"}, disk.environment());
  Counters counters(cluster.servers(), {{"send_queue_size", int64_t{2}}, {"thread_pool_size", int64_t{3}}}, kDim);
  const size_t idle_megabytes = PeakMegabytes(cluster.pid(0));
  disk.Stall(FaultyDisk::Call::kWrite, "/staging/");
  std::atomic<int> steps = 0;
  auto pushed = std::async(std::launch::async, [&] {
    for (; steps < kSteps; ++steps) EMBER_RETURN_IF_ERROR(counters.Step(steps * kRowsPerStep, kRowsPerStep));
    return counters.worker.Flush();
  });
  EXPECT_TRUE(Eventually([&] { return disk.struck(); }));
  // A step for each megabyte of the cache, each place in the queue and each sender.
  EXPECT_FALSE(Eventually([&] { return steps > 8 + 2 + 3; }, absl::Seconds(2)));
  EXPECT_LT(PeakMegabytes(cluster.pid(0)), idle_megabytes + 50);
  disk.Heal();
  ASSERT_OK(pushed.get());
  EXPECT_THAT(counters.Read(0, kSteps * kRowsPerStep).value(), Each(1));
}

TEST(ServerTroubleTest, MemoryStaysWithinItsBudgetWithATableTwentyTimesTheCache) {
  constexpr size_t kCacheMegabytes = 16;
  constexpr size_t kBlockCacheMegabytes = 128;
  constexpr size_t kDim = 512;
  constexpr size_t kRows = 20 * (kCacheMegabytes << 20) / (kDim * sizeof(float));
  constexpr size_t kRowsPerStep = 2048;
  TestCluster cluster(1, {"--cache_mb", absl::StrCat(kCacheMegabytes), "--durability", "periodic"});
  Counters counters(cluster.servers(), {}, kDim);
  const size_t idle_megabytes = PeakMegabytes(cluster.pid(0));
  for (size_t first = 0; first < kRows; first += kRowsPerStep) ASSERT_OK(counters.Add(first, kRowsPerStep));
  for (size_t first = 0; first < kRows; first += kRowsPerStep) {
    ASSERT_EQ(std::ranges::count(counters.Read(first, kRowsPerStep).value(), 1), kRowsPerStep);
  }
  // The rest is for messages in flight, and compaction's buffers.
  EXPECT_LT(PeakMegabytes(cluster.pid(0)), idle_megabytes + kCacheMegabytes + kBlockCacheMegabytes + 96);
}

}  // namespace
}  // namespace emberps
