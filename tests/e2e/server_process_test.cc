#include "tools/support/server_process.h"

#include <csignal>

#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

using ::testing::MatchesRegex;

class ServerProcessTest : public testing::Test {
 protected:
  TempDir folder_;
  ServerProcess::Options options_{
      .flags = {"--data_dir", folder_.path() / "data", "--listen=127.0.0.1:0", "--cache_mb=32"},
      .program = ProgramPath("ps_server")};
};

TEST_F(ServerProcessTest, StartsOnAFreePortAndStopsCleanly) {
  ASSERT_OK_AND_ASSIGN(const auto server, ServerProcess::Start(options_));
  EXPECT_THAT(server->address(), MatchesRegex("127\\.0\\.0\\.1:[1-9][0-9]*"));
  EXPECT_OK(server->CheckRunning());
  EXPECT_OK(server->Stop());
  EXPECT_ERROR(server->CheckRunning(), kUnavailable, "exited with code 0");
}

TEST_F(ServerProcessTest, ReportsTheServersOwnError) {
  options_.flags.emplace_back("--no_such_flag");
  EXPECT_ERROR(ServerProcess::Start(options_), kUnavailable, "no_such_flag");
}

TEST_F(ServerProcessTest, SaysThatAServerWasKilled) {
  ASSERT_OK_AND_ASSIGN(const auto server, ServerProcess::StartWithoutWaiting(options_));
  server->Kill();
  EXPECT_ERROR(server->Stop(), kUnavailable, "killed by SIGKILL");
}

TEST_F(ServerProcessTest, GivesUpOnAServerThatNeitherListensNorStops) {
  const std::filesystem::path log = folder_.path() / "log";
  const std::string script = "trap '' TERM; echo deaf >&2; exec sleep 600";
  ASSERT_OK_AND_ASSIGN(const auto server, ServerProcess::StartWithoutWaiting(
                                              {.flags = {"-c", script}, .log_file = log, .program = "/bin/sh"}));
  ASSERT_TRUE(Eventually([&] { return FileContent(log) == "deaf\n"; }));
  EXPECT_ERROR(server->WaitUntilListening(absl::Milliseconds(20)), kDeadlineExceeded, "not listening");
  EXPECT_ERROR(server->Stop(absl::Milliseconds(20)), kDeadlineExceeded, "was killed");
  EXPECT_ERROR(server->CheckRunning(), kUnavailable, "killed by SIGKILL");
}

TEST(TestClusterTest, RestartsServersOnTheirPortsHoweverTheyEnded) {
  TestCluster cluster(3);
  const std::vector<std::string> addresses = cluster.servers();
  ASSERT_OK(cluster.Stop(0));
  cluster.Kill(1);
  cluster.Signal(2, SIGSTOP);
  for (int i = 0; i < 3; ++i) {
    const pid_t before = cluster.pid(i);
    ASSERT_OK(cluster.Restart(i));
    EXPECT_NE(cluster.pid(i), before);
    EXPECT_TRUE(std::filesystem::is_directory(cluster.data_dir(i)));
  }
  EXPECT_EQ(cluster.servers(), addresses);
}

TEST(TestClusterTest, OtherFlagsLastForOneRun) {
  TestCluster cluster;
  EXPECT_ERROR(cluster.Restart(0, {{"--no_such_flag"}}), kUnavailable, "no_such_flag");
  EXPECT_THAT(cluster.log(0), testing::HasSubstr("no_such_flag"));
  EXPECT_OK(cluster.Restart(0));
}

}  // namespace
}  // namespace emberps
