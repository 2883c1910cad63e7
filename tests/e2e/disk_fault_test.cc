
#include "absl/strings/match.h"
#include "tests/e2e/counters.h"
#include "tests/faults/faulty_disk.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

using Call = FaultyDisk::Call;
using testing::AnyOf;
using testing::Each;

// RocksDB's own table files have numbers for names, and only compaction writes to them.
constexpr const char* kTableFiles = "/rows/0*.sst";

class DiskFaultTest : public testing::Test {
 protected:
  FaultyDisk disk_;
  TestCluster cluster_{1, {"--cache_mb", "1", "--journal_mb", "1"}, disk_.environment()};
  const Counters::Settings impatient_ = {{"rpc_deadline", int64_t{1000}}, {"rpc_retry_times", int64_t{60}}};
};

TEST_F(DiskFaultTest, OnAFullDiskPushesWaitOrFailAndPullsGoOn) {
  Counters patient(cluster_.servers());
  Counters hasty(cluster_.servers(), impatient_);
  ASSERT_OK(patient.Add(0, 30'000));
  disk_.Fail(Call::kWrite, ENOSPC, "/state/");
  ASSERT_OK(patient.Step(0, 30'000));
  ASSERT_TRUE(Eventually([&] { return absl::StrContains(cluster_.log(0), "write-back has stopped"); }));
  EXPECT_ERROR(hasty.Add(50'000, 1), kDeadlineExceeded, "No space left on device");
  EXPECT_THAT(patient.Read(0, 30'000).value(), Each(1));

  disk_.Heal();
  ASSERT_OK(patient.worker.Flush());
  cluster_.Kill(0);
  ASSERT_OK(cluster_.Restart(0));
  EXPECT_THAT(patient.Read(0, 30'000).value(), Each(2));
}

TEST_F(DiskFaultTest, AStopOnAFullDiskSaysSoAndLosesNothing) {
  Counters counters(cluster_.servers());
  ASSERT_OK(counters.Add(0, 100));
  disk_.Fail(Call::kWrite, ENOSPC, "/state/");
  EXPECT_ERROR(cluster_.Stop(0), kUnavailable, "No space left on device");
  EXPECT_ERROR(cluster_.Restart(0), kUnavailable, "No space left on device");
  disk_.Heal();
  ASSERT_OK(cluster_.Restart(0));
  EXPECT_THAT(counters.Read(0, 100).value(), Each(1));
}

TEST_F(DiskFaultTest, AfterAFailedSyncOfTheJournalPushesNeedARestart) {
  Counters counters(cluster_.servers());
  Counters hasty(cluster_.servers(), impatient_);
  disk_.Fail(Call::kSync, EIO, "/journal/");
  // Gives the next sync something to do. The push may be the first one refused.
  ASSERT_OK(counters.Step(1000, 1));
  ASSERT_TRUE(Eventually([&] { return absl::StrContains(cluster_.log(0), "must be restarted"); }));
  disk_.Heal();
  ASSERT_OK(counters.Step(0, 100));
  EXPECT_ERROR(hasty.Add(500, 1), kDeadlineExceeded, "must be restarted");
  EXPECT_THAT(counters.Read(0, 100).value(), Each(0));
  cluster_.Kill(0);
  ASSERT_OK(cluster_.Restart(0));
  ASSERT_OK(counters.worker.Flush());
  EXPECT_THAT(counters.Read(0, 100).value(), Each(1));
}

TEST_F(DiskFaultTest, RowsThatCannotBeReadAreNeitherServedNorStartedAfresh) {
  Counters counters(cluster_.servers());
  // A table that fits the cache would be read in at the start.
  ASSERT_OK(counters.Add(0, 30'000));
  ASSERT_OK(cluster_.Restart(0));
  const Counters hasty(cluster_.servers(), impatient_);
  disk_.Fail(Call::kRead, EIO, kTableFiles);
  ASSERT_OK(counters.Step(0, 1000));
  EXPECT_ERROR(hasty.Read(0, 1000), kDeadlineExceeded, "Input/output error");
  disk_.Heal();
  ASSERT_OK(counters.worker.Flush());
  EXPECT_THAT(counters.Read(0, 1000).value(), Each(2));
}

TEST_F(DiskFaultTest, AMergeThatMayBeInTheManifestKeepsItsFiles) {
  PushSeries series(cluster_.servers());
  disk_.Stall(Call::kWrite, kTableFiles);
  ASSERT_TRUE(Eventually([&] { return disk_.struck(); }));
  ASSERT_OK(series.Finish());
  // A scan waits for write-back, so that the merge is the only one to write to the manifest.
  const Counters counters(cluster_.servers());
  RowBatch rows;
  ASSERT_OK(Must(counters.table.Scan()).Next(rows));
  disk_.Fail(Call::kSync, EIO, "/MANIFEST");
  ASSERT_TRUE(Eventually([&] { return absl::StrContains(cluster_.log(0), "compaction has failed"); }));
  cluster_.Kill(0);
  disk_.Heal();
  ASSERT_OK(cluster_.Restart(0));
  EXPECT_EQ(PushSeries::CountHeld(cluster_.servers()).value(), series.acknowledged());
}

struct Fault {
  const char* name;
  Call call;
  int error;
  const char* files;
  // It begins when RocksDB has new table files in place, and is about to list them in its manifest.
  bool late = false;
};

void PrintTo(const Fault& fault, std::ostream* stream) { *stream << fault.name; }

class PassingDiskFaultTest : public DiskFaultTest, public testing::WithParamInterface<Fault> {
 protected:
  void SetUp() override {
    ASSERT_TRUE(series_.AwaitMore(3));
    if (GetParam().late) {
      disk_.Stall(Call::kSync, kTableFiles);
      ASSERT_TRUE(Eventually([&] { return disk_.struck(); }));
    }
    disk_.Fail(GetParam().call, GetParam().error, GetParam().files);
    ASSERT_TRUE(Eventually([&] { return disk_.struck(); }));
    ASSERT_OK(reader_.Read(0, PushSeries::kRows));
  }

  PushSeries series_{cluster_.servers()};
  const Counters reader_{cluster_.servers()};
};

TEST_P(PassingDiskFaultTest, WritingResumesByItself) {
  disk_.Heal();
  // More than the cache and the journal can take without write-back.
  ASSERT_TRUE(series_.AwaitMore(40));
  ASSERT_OK(series_.Finish());
  cluster_.Kill(0);
  ASSERT_OK(cluster_.Restart(0));
  EXPECT_EQ(PushSeries::CountHeld(cluster_.servers()).value(), series_.acknowledged());
}

TEST_P(PassingDiskFaultTest, AKillMeanwhileLosesNothing) {
  cluster_.Kill(0);
  series_.Abandon();
  disk_.Heal();
  ASSERT_OK(cluster_.Restart(0));
  EXPECT_THAT(PushSeries::CountHeld(cluster_.servers()).value(),
              AnyOf(series_.acknowledged(), series_.acknowledged() + 1));
}

INSTANTIATE_TEST_SUITE_P(, PassingDiskFaultTest,
                         testing::Values(Fault{"JournalFails", Call::kWrite, EIO, "/journal/"},
                                         Fault{"WriteBackIsFull", Call::kWrite, ENOSPC, "/staging/"},
                                         Fault{"WriteBackFailsToSync", Call::kSync, EIO, "/staging/"},
                                         Fault{"CompactionIsFull", Call::kWrite, ENOSPC, kTableFiles},
                                         Fault{"CompactionFails", Call::kWrite, EIO, kTableFiles},
                                         Fault{"ManifestIsFull", Call::kWrite, ENOSPC, "/MANIFEST", true},
                                         Fault{"ManifestFailsToSync", Call::kSync, EIO, "/MANIFEST", true},
                                         Fault{"TheSwitchOfManifestsFails", Call::kWrite, EIO, ".dbtmp", true}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace emberps
