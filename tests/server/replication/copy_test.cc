// A follower's copy of a source that changes, restarts or fails over meanwhile.
#include "absl/strings/match.h"
#include "server/replication/spool.h"
#include "tests/faults/faulty_disk.h"
#include "tests/site/cluster_clients.h"

namespace emberps {
namespace {

using testing::HasSubstr;
using testing::Not;

class BusyCopy : public testing::Test {
 protected:
  static constexpr size_t kRows = 40'000;
  static constexpr uint64_t kJournalMb = 16;

  BusyCopy() {
    // Each is several times what the follower buffers, so that it has pages to ask for after a stall.
    for (const SparseTable& table : {table_, dropped_}) site_.Train(table, IdRange(0, kRows));
    RequireOk(follower_.Stop(0));
    std::filesystem::remove_all(follower_.data_dir(0));
  }

  const std::string& source() const { return site_.cluster.servers()[0]; }

  void StartFollowerAndStallIt(FaultyDisk::Call call, const std::string& path) {
    disk_.Stall(call, path);
    RequireOk(follower_.RestartWithoutWaiting(0, std::vector<std::string>{"--follow", source(), "--cache_mb", "8"}));
    ASSERT_TRUE(Eventually([&] { return disk_.struck(); }));
  }

  uint64_t BytesIn(const std::string& folder) const {
    uint64_t bytes = 0;
    for (const auto& file : std::filesystem::directory_iterator(follower_.data_dir(0) / folder))
      bytes += file.file_size();
    return bytes;
  }

  // Pushes this much, and waits after each step until the follower has put it into `folder`.
  void TrainWhileItTakesRecords(uint64_t megabytes, const std::string& folder) {
    constexpr size_t kBatch = 2048;
    constexpr size_t kStepBytes = kBatch * 128 * sizeof(float);
    for (uint64_t step = 0; step < (megabytes << 20) / kStepBytes; ++step) {
      const uint64_t before = BytesIn(folder);
      ++steps_;
      site_.Train(table_, IdRange(steps_ * 997 % (kRows / 2), kBatch), RandomFloats(kBatch * 128, steps_));
      ASSERT_TRUE(Eventually([&] { return BytesIn(folder) >= before + kStepBytes; }));
    }
    EXPECT_LE(StatusOfServer(source()).journal().bytes(), kJournalMb << 20);
  }

  void ExpectOneExactCopy() {
    disk_.Heal();
    ASSERT_TRUE(Eventually([&] { return absl::StrContains(follower_.log(0), "replayed"); }));
    Worker reader = ConnectReader(follower_.servers());
    const uint64_t last = StatusOfServer(source()).journal().sequence();
    ASSERT_TRUE(Eventually([&] { return StatusOfServer(follower_.servers()[0]).journal().sequence() >= last; }));
    const SparseTable copy = Must(reader.OpenSparse("t"));
    EXPECT_TRUE(Scanned(copy) == Scanned(table_));
    EXPECT_EQ(Must(copy.Size()), Must(table_.Size()));
    EXPECT_EQ(StatusOfServer(follower_.servers()[0]).tables_size(), StatusOfServer(source()).tables_size());
    EXPECT_THAT(follower_.log(0), testing::AllOf(Not(HasSubstr("waiting for the server")), Not(HasSubstr("afresh"))));
    EXPECT_TRUE(Eventually([&] { return !std::filesystem::exists(follower_.data_dir(0) / "spool"); }));
  }

  TestSite site_{1, {"--cache_mb", "8", "--journal_mb", absl::StrCat(kJournalMb)}};
  const SparseTable dropped_ = Must(site_.worker.OpenSparse({.name = "dropped", .dim = 128, .optimizer = SGD{}}));
  const SparseTable table_ =
      Must(site_.worker.OpenSparse({.name = "t", .dim = 128, .optimizer = SGD{.lr = 0.1}, .keep_counts = true}));
  FaultyDisk disk_;
  TestCluster follower_{1, {}, disk_.environment()};
  int steps_ = 0;
};

TEST_F(BusyCopy, EndsExactThoughTheSourceRestartsAndDeletesWhileRowsAreCopied) {
  ASSERT_NO_FATAL_FAILURE(StartFollowerAndStallIt(FaultyDisk::Call::kWrite, "/staging/"));
  ASSERT_NO_FATAL_FAILURE(TrainWhileItTakesRecords(kJournalMb, "incoming/journal"));
  // It takes the rows that were pushed to least, and spares some of those that the records above have changed.
  ASSERT_GT(Must(table_.Shrink({.decay = 0.5, .min_score = 0.12})), kRows / 2);
  ASSERT_OK(table_.Remove(IdRange(5000, 1000)));
  ASSERT_OK(site_.worker.Drop("dropped"));
  site_.cluster.Kill(0);
  ASSERT_OK(site_.cluster.Restart(0));
  ASSERT_NO_FATAL_FAILURE(TrainWhileItTakesRecords(2 * kJournalMb, "incoming/journal"));
  ExpectOneExactCopy();
}

TEST_F(BusyCopy, NeedsNoSecondOneAfterALongTimeBetweenItsLastRowAndItsFirstRead) {
  // The follower makes this file after the last page, and then syncs the records so far.
  ASSERT_NO_FATAL_FAILURE(StartFollowerAndStallIt(FaultyDisk::Call::kWrite, "/spool/SYNCED"));
  ASSERT_NO_FATAL_FAILURE(TrainWhileItTakesRecords(2, "incoming/journal"));
  disk_.Stall(FaultyDisk::Call::kSync, "/incoming/journal/0");
  ASSERT_TRUE(Eventually([&] { return disk_.struck(); }));
  ASSERT_NO_FATAL_FAILURE(TrainWhileItTakesRecords(3 * kJournalMb, "spool"));
  ExpectOneExactCopy();
}

TEST(CopyOfACluster, EndsExactThoughTheNextPrimaryHadWrittenNoRowBack) {
  ReplicatedCluster cluster({.flags = {"--cache_mb", "256"}});
  Worker worker = Must(Worker::Connect({.servers = cluster.servers()}));
  const SparseTable table = Must(worker.OpenSparse({.name = "t", .dim = 128, .optimizer = SGD{}}));
  // This is several times what the follower buffers, so that it has pages to ask for after the stall.
  constexpr size_t kRows = 40'000;
  ASSERT_OK(table.Assign(IdRange(0, kRows), RandomFloats(kRows * 128, 1)));

  FaultyDisk disk;
  TestCluster follower(1, {}, disk.environment());
  ASSERT_OK(follower.Stop(0));
  std::filesystem::remove_all(follower.data_dir(0));
  disk.Stall(FaultyDisk::Call::kWrite, "/staging/");
  ASSERT_OK(follower.RestartWithoutWaiting(0, std::vector<std::string>{"--follow", cluster.server_list()}));
  ASSERT_TRUE(Eventually([&] { return disk.struck(); }));
  const size_t logged = follower.log(0).size();
  cluster.AwaitInSync();
  cluster.Kill(0);
  disk.Heal();

  Worker reader = ConnectReader(follower.servers());
  const SparseTable copy = Must(reader.OpenSparse("t"));
  EXPECT_EQ(Must(copy.Size()), kRows);
  EXPECT_TRUE(Scanned(copy) == Scanned(table));
  // A copy that had started over would be exact too.
  EXPECT_THAT(follower.log(0).substr(logged), Not(HasSubstr("waiting for the server to follow")));
}

// The spool lags here, so its position is still in the history that is left. A page's rows might not be.
TEST(CopyOfARewoundSource, IsGivenUp) {
  TestSite site(1);
  ASSERT_OK(site.worker.OpenSparse({.name = "t", .dim = 1}));
  TestCluster promoted(1, {"--follow", site.cluster.servers()[0]});
  server::Source source(promoted.servers()[0], Must(Connector::From(Environment({}))), Shard());
  const v1::RecoveryPoint point = Must(source.Begin(0, {})).point();
  ASSERT_OK(promoted.Restart(0, std::vector<std::string>()));

  const TempDir folder;
  const server::Spool spool(source, point, Must(server::Spool::Folder::Create(folder.path() / "spool")));
  // That record begins the new epoch, and the rewind follows it.
  EXPECT_ERROR(spool.Await(point.sequence() + 1, {}), kDataLoss, "rewound");
}

}  // namespace
}  // namespace emberps
