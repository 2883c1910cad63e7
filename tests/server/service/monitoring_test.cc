// Health, metrics and ps_ctl status. deploy/monitoring/check.py tries them with Prometheus and grpcurl.
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "absl/strings/match.h"
#include "health.pb.h"
#include "tests/faults/faulty_disk.h"
#include "tests/server/service/clients.h"

namespace emberps {
namespace {

using grpc::health::v1::HealthCheckResponse;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class Monitoring : public testing::Test {
 protected:
  HealthCheckResponse::ServingStatus Health() const {
    HealthCheckResponse reply;
    const absl::StatusOr<std::string> answer = RawClient(cluster_.servers()[0]).Call("/grpc.health.v1.Health/Check");
    return answer.ok() && reply.ParseFromString(*answer) ? reply.status() : HealthCheckResponse::UNKNOWN;
  }

  TestCluster cluster_{1, {"--http", "127.0.0.1:0"}};
};

TEST_F(Monitoring, AServerIsLiveButNotReadyWhileItOpensItsData) {
  EXPECT_EQ(Health(), HealthCheckResponse::SERVING);
  EXPECT_THAT(HttpGet(cluster_, "/ready"), StartsWith("HTTP/1.1 200"));
  EXPECT_EQ(Metric(cluster_, "emberps_ready"), 1);
  ASSERT_OK(cluster_.Stop(0));

  // Opening a pipe that nobody writes to takes for ever.
  const std::filesystem::path identity = cluster_.data_dir(0) / "IDENTITY";
  ASSERT_TRUE(std::filesystem::remove(identity));
  ASSERT_EQ(mkfifo(identity.c_str(), 0600), 0);
  ASSERT_OK(cluster_.RestartWithoutWaiting(0));
  ASSERT_TRUE(Eventually([&] { return Health() == HealthCheckResponse::NOT_SERVING; }));
  EXPECT_ERROR(RawClient(cluster_.servers()[0]).Call("Read"), kUnavailable, "it is starting");
  EXPECT_THAT(HttpGet(cluster_, "/ready"), StartsWith("HTTP/1.1 503"));
  EXPECT_THAT(HttpGet(cluster_, "/live"), StartsWith("HTTP/1.1 200"));
  EXPECT_EQ(Metric(cluster_, "emberps_ready"), 0);
  EXPECT_OK(cluster_.Stop(0));
}

TEST(Probes, AServerWhoseJournalHasFailedAsksForARestart) {
  FaultyDisk disk;
  const TestCluster cluster(1, {"--http", "127.0.0.1:0"}, disk.environment());
  Worker worker = Must(Worker::Connect({.servers = cluster.servers()}));
  Trainer trainer = std::move(worker.Trainers(1).front());
  const SparseTable table = Must(worker.OpenSparse({.name = "t", .dim = 1}));
  EXPECT_THAT(HttpGet(cluster, "/live"), StartsWith("HTTP/1.1 200"));
  disk.Fail(FaultyDisk::Call::kSync, EIO, "/journal/");
  // Gives the next sync something to do.
  ASSERT_OK(trainer.Push(table, std::vector<uint64_t>{0}, std::vector<float>{1}));
  ASSERT_OK(trainer.Step());
  EXPECT_TRUE(Eventually([&] { return absl::StartsWith(HttpGet(cluster, "/live"), "HTTP/1.1 503"); }));
  worker.Abandon();
}

TEST_F(Monitoring, TheHttpPortHasThreePagesAndNoFiles) {
  for (const std::string& path : {std::string("/"), (cluster_.data_dir(0) / "IDENTITY").string()}) {
    EXPECT_THAT(HttpGet(cluster_, path), StartsWith("HTTP/1.1 404"));
  }
  EXPECT_THAT(HttpGet(cluster_, "/metrics", "DELETE"), StartsWith("HTTP/1.1 405"));
  EXPECT_THAT(HttpGet(cluster_, "/live", "HEAD"), AllOf(StartsWith("HTTP/1.1 200"), testing::EndsWith("\r\n\r\n")));
}

TEST_F(Monitoring, MetricsCountWhatHappensAndKeepNamesAsText) {
  Worker worker = Must(Worker::Connect({.servers = cluster_.servers()}));
  const SparseTable table = Must(worker.OpenSparse({.name = "a\"} 1\nforged\\ 2", .dim = 1}));
  const std::vector<uint64_t> ids = {1, 2, 3};
  std::vector<float> rows = {1, 2, 3};
  ASSERT_OK(table.Assign(ids, rows));
  const double hits = Metric(cluster_, "emberps_cache_hits_total");
  for (int i = 0; i < 5; ++i) ASSERT_OK(table.Lookup(ids, rows));
  ASSERT_FALSE(RawClient(cluster_.servers()[0]).Call("Read", "junk").ok());

  EXPECT_EQ(Metric(cluster_, R"(emberps_table_rows{table="a\"} 1\nforged\\ 2"})"), 3);
  EXPECT_THAT(HttpGet(cluster_, "/metrics"), Not(HasSubstr("\nforged")));
  EXPECT_EQ(Metric(cluster_, R"(emberps_requests_total{method="Read",code="OK"})"), 5);
  EXPECT_EQ(Metric(cluster_, R"(emberps_requests_total{method="Read",code="INVALID_ARGUMENT"})"), 1);
  EXPECT_EQ(Metric(cluster_, R"(emberps_request_duration_seconds_bucket{method="Read",le="+Inf"})"), 6);
  EXPECT_GT(Metric(cluster_, R"(emberps_request_duration_seconds_sum{method="Read"})"), 0);
  EXPECT_GT(Metric(cluster_, R"(emberps_sent_bytes_total{method="Read"})"), 5 * 3 * sizeof(float));
  EXPECT_EQ(Metric(cluster_, "emberps_cache_hits_total"), hits + 15);
  EXPECT_GT(Metric(cluster_, "emberps_write_back_backlog_bytes"), 0);
  EXPECT_GT(Metric(cluster_, "emberps_journal_bytes"), 0);
  EXPECT_TRUE(Eventually([&] { return Metric(cluster_, "emberps_connections") == 1; }));
}

TEST_F(Monitoring, MetricsAndStatusNameTheRankThatASyncStepWaitsFor) {
  const auto step = [&](int rank) {
    Worker worker = Must(Worker::Connect(
        {.servers = cluster_.servers(), .rank = rank, .world_size = 2, .job_id = "j", .strategy = Strategy::Sync()}));
    Trainer trainer = std::move(worker.Trainers(1).front());
    EXPECT_EQ(Must(CountOnce(worker, trainer)), 1);
  };
  std::jthread first(step, 0);
  const auto page = [&] { return HttpGet(cluster_, "/metrics"); };
  EXPECT_TRUE(
      Eventually([&] { return absl::StrContains(page(), R"(waiting_for_rank{training_job="j",rank="1"} 1)"); }));
  EXPECT_THAT(page(), Not(HasSubstr(R"(rank="0")")));
  EXPECT_THAT(RunProgram("ps_ctl", {"status", "--servers", cluster_.server_list()}).out,
              HasSubstr("1 of 2, without rank 1; the step waits for rank 1"));
  step(1);
  first.join();
  EXPECT_THAT(page(), Not(HasSubstr("waiting_for_rank")));
}

TEST(Status, WatchShowsDeadAndFrozenServersAmongTheRestAndSeesThemReturn) {
  TestCluster cluster(3);
  RunningProgram watch("ps_ctl", {"status", "--watch", "--servers", cluster.server_list()});
  const auto shows = [&](const std::vector<std::string>& states) {
    std::string pattern;
    for (int i = 0; i < 3; ++i) absl::StrAppend(&pattern, cluster.servers()[i], " +", i, "/3 +", states[i], "[^\n]*\n");
    const size_t start = watch.out().size();
    return Eventually([&] { return testing::Value(watch.out().substr(start), testing::ContainsRegex(pattern)); });
  };
  ASSERT_TRUE(shows({"training", "training", "training.*0, 0"})) << watch.out();
  cluster.Kill(0);
  cluster.Signal(2, SIGSTOP);
  ASSERT_TRUE(shows({"does not answer", "training", "does not answer"})) << watch.out();
  cluster.Signal(2, SIGCONT);
  ASSERT_OK(cluster.Restart(0));
  EXPECT_TRUE(shows({"training", "training", "training"})) << watch.out();
}

TEST(Status, ListsEveryReplicaAndCountsRowsOnce) {
  TestCluster first;
  const TestCluster second;
  for (const std::vector<std::string>& servers : {first.servers(), second.servers()}) {
    Worker worker = Must(Worker::Connect({.servers = servers}));
    Trainer trainer = std::move(worker.Trainers(1).front());
    ASSERT_OK(CountOnce(worker, trainer));
  }
  const std::vector<std::string> command = {"status", "--servers", first.server_list() + "|" + second.server_list()};
  const ProgramResult both = RunProgram("ps_ctl", command);
  EXPECT_EQ(both.exit_code, 0) << both;
  EXPECT_THAT(both.out, AllOf(HasSubstr(first.server_list()), HasSubstr(second.server_list()), HasSubstr("10 rows")));
  first.Kill(0);
  const ProgramResult one = RunProgram("ps_ctl", command);
  EXPECT_THAT(one.out, AllOf(HasSubstr("does not answer"), HasSubstr("10 rows")));
  EXPECT_THAT(one.err, HasSubstr(first.server_list() + " does not answer: Connection refused"));
}

}  // namespace
}  // namespace emberps
