#include <csignal>
#include <fstream>

#include "tests/e2e/counters.h"
#include "tests/faults/faulty_disk.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

namespace fs = std::filesystem;
using testing::ContainsRegex;
using testing::Each;
using testing::HasSubstr;
using testing::Not;

std::vector<fs::path> Segments(const TestCluster& cluster) {
  std::vector<fs::path> segments(fs::directory_iterator(cluster.data_dir(0) / "state/journal"), {});
  std::erase_if(segments, [](const fs::path& path) { return path.extension() != ".log"; });
  return segments;
}

uint64_t JournalBytes(const TestCluster& cluster) {
  uint64_t bytes = 0;
  for (const fs::path& segment : Segments(cluster)) {
    std::error_code released;
    if (const uint64_t size = fs::file_size(segment, released); !released) bytes += size;
  }
  return bytes;
}

TEST(RecoveryTest, TheJournalStaysWithinItsLimitEvenWhileWriteBackStalls) {
  constexpr uint64_t kLimit = 2 << 20;
  FaultyDisk disk;
  TestCluster cluster(1, {"--journal_mb", "2"}, disk.environment());
  disk.Stall(FaultyDisk::Call::kWrite, "/staging/");
  PushSeries series(cluster.servers());
  ASSERT_TRUE(Eventually([&] { return JournalBytes(cluster) > kLimit / 10 * 9; }));
  EXPECT_FALSE(Eventually([&] { return JournalBytes(cluster) > kLimit; }, absl::Milliseconds(300)));
  disk.Heal();
  ASSERT_TRUE(series.AwaitMore(60));
  ASSERT_OK(series.Finish());
  EXPECT_LE(JournalBytes(cluster), kLimit);
}

TEST(RecoveryTest, ACleanStopLeavesNothingToReplay) {
  TestCluster cluster;
  Counters counters(cluster.servers());
  ASSERT_OK(counters.Add(0, 1000));
  ASSERT_GT(JournalBytes(cluster), 0);
  ASSERT_OK(cluster.Stop(0));
  EXPECT_EQ(JournalBytes(cluster), 0);
  ASSERT_OK(cluster.Restart(0));
  EXPECT_THAT(cluster.log(0), Not(HasSubstr("replay")));
  EXPECT_THAT(counters.Read(0, 1000).value(), Each(1));
}

TEST(RecoveryTest, ReplayReportsProgressAndFitsASmallerCacheAndJournal) {
  TestCluster cluster;
  Counters counters(cluster.servers());
  for (int i = 0; i < 2; ++i) ASSERT_OK(counters.Add(0, 50'000));
  cluster.Kill(0);
  ASSERT_OK(cluster.Restart(0, {{"--cache_mb", "1", "--journal_mb", "1"}}));
  EXPECT_THAT(cluster.log(0), ContainsRegex("replaying the journal: 0 of 6 MB.*replayed [0-9]+ records"));
  EXPECT_THAT(counters.Read(0, 50'000).value(), Each(2));
  EXPECT_EQ(counters.table.Size().value(), 50'000);
}

TEST(RecoveryTest, AKillBetweenTheBatchesOfOneWriteBackDoublesNothing) {
  constexpr size_t kRows = 4000;  // Of 16 kB, which is more than one batch.
  FaultyDisk disk;
  TestCluster cluster(1, {"--cache_mb", "256"}, disk.environment());
  Counters counters(cluster.servers(), {}, 4096);
  ASSERT_OK(counters.Add(0, kRows));
  // The first batch is files 0 and 1: its rows, and its notes.
  disk.Stall(FaultyDisk::Call::kWrite, "/staging/2.sst");
  cluster.Signal(0, SIGTERM);
  ASSERT_TRUE(Eventually([&] { return disk.struck(); }));
  cluster.Kill(0);
  disk.Heal();
  ASSERT_OK(cluster.Restart(0));
  EXPECT_THAT(cluster.log(0), HasSubstr("replayed"));
  EXPECT_THAT(counters.Read(0, kRows).value(), Each(1));
  EXPECT_EQ(counters.table.Size().value(), kRows);
}

TEST(RecoveryTest, DurabilityMayChangeAtEveryStart) {
  TestCluster cluster;
  Counters counters(cluster.servers());
  int pushes = 0;
  // Every level follows every other.
  for (const std::string level : {"periodic", "fsync", "journal", "fsync", "periodic", "journal"}) {
    // A kill would lose what `periodic` acknowledged, so that level ends by the next Restart's clean stop.
    ASSERT_OK(cluster.Restart(0, {{"--durability", level}}));
    ASSERT_OK(counters.Add(0, 100));
    EXPECT_THAT(counters.Read(0, 100).value(), Each(++pushes));
    if (level != "periodic") cluster.Kill(0);
  }
}

TEST(RecoveryTest, AfterACrashUnderPeriodicRowsAreWholeCountedAndTrainable) {
  TestCluster cluster(1, {"--cache_mb", "1", "--durability", "periodic"});
  {
    const PushSeries series(cluster.servers());
    ASSERT_TRUE(series.AwaitMore(60));
    cluster.Kill(0);
  }
  ASSERT_OK(cluster.Restart(0, {{"--cache_mb", "1"}}));
  Counters counters(cluster.servers());
  ASSERT_OK_AND_ASSIGN(std::vector<float> counts, counters.Read(0, PushSeries::kRows));
  const size_t stored = PushSeries::kRows - std::ranges::count(counts, 0);
  EXPECT_GT(stored, 0);
  EXPECT_EQ(counters.table.Size().value(), stored);

  ASSERT_OK(counters.Add(0, PushSeries::kRows));
  cluster.Kill(0);
  ASSERT_OK(cluster.Restart(0));
  for (float& count : counts) ++count;
  EXPECT_TRUE(counters.Read(0, PushSeries::kRows).value() == counts);
}

TEST(RecoveryTest, ADamagedJournalStopsTheStartUntilTheOperatorGivesUpItsRest) {
  TestCluster cluster(1, {"--durability", "fsync"});
  Counters counters(cluster.servers());
  for (int i = 0; i < 5; ++i) ASSERT_OK(counters.Add(0, 1000));
  cluster.Kill(0);
  const fs::path segment = Segments(cluster).at(0);
  std::fstream(segment).seekp(static_cast<std::streamoff>(fs::file_size(segment) / 2)) << "damage";
  EXPECT_ERROR(cluster.Restart(0), kUnavailable, segment.filename().string() + "\" is damaged at offset");

  fs::remove(segment.parent_path() / "SYNCED");
  ASSERT_OK(cluster.Restart(0));
  EXPECT_THAT(cluster.log(0), HasSubstr("torn tail"));
  EXPECT_ERROR(counters.Read(0, 1), kDataLoss, "came back with only");
  EXPECT_THAT(Counters(cluster.servers()).Read(0, 1000).value(), Each(2));
}

}  // namespace
}  // namespace emberps
