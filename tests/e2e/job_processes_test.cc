// Jobs of real processes: started by another launcher's variables, and killed.
#include <gmock/gmock.h>

#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

using testing::HasSubstr;

class JobProcessesTest : public testing::Test {
 protected:
  JobProcessesTest() {
    std::string rows = "y,a\n";
    for (int i = 0; i < 200; ++i) absl::StrAppend(&rows, i % 2, ",v", i % 10, "\n");
    data_ = folder_.Write("data.csv", rows);
  }

  // One of two workers, placed by PaddlePaddle's variables.
  std::unique_ptr<RunningProgram> StartWorker(int rank, const std::string& mode, int epochs) const {
    return std::make_unique<RunningProgram>(
        "ps_train", std::vector<std::string>{"--train", data_, "--mode", mode, "--epochs", absl::StrCat(epochs)},
        EnvironmentChanges{{"EMBERPS_SERVERS", std::nullopt},
                           {"PADDLE_PSERVERS_IP_PORT_LIST", cluster_.server_list()},
                           {"PADDLE_TRAINER_ID", absl::StrCat(rank)},
                           {"PADDLE_TRAINERS_NUM", "2"},
                           {"EMBERPS_JOB_ID", "the-test-job"},
                           {"FLAGS_communicator_worker_lease", "3000"}});
  }

  TempDir folder_;
  std::string data_;
  TestCluster cluster_{2};
};

TEST_F(JobProcessesTest, AKilledWorkerFailsASyncJobByNameAndTheNextJobRuns) {
  const auto survivor = StartWorker(0, "sync", 10'000);
  const auto victim = StartWorker(1, "sync", 10'000);
  ASSERT_TRUE(Eventually([&] { return absl::StrContains(survivor->err(), "epoch 2/"); })) << survivor->err();
  victim->Signal(SIGKILL);
  const ProgramResult result = survivor->Wait();
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.err, HasSubstr("nothing was heard from rank 1"));

  const auto first = StartWorker(0, "geo", 2);
  EXPECT_EQ(StartWorker(1, "geo", 2)->Wait().exit_code, 0);
  EXPECT_EQ(first->Wait().exit_code, 0);
}

TEST_F(JobProcessesTest, AKilledWorkerDoesNotStopAnAsyncJob) {
  const auto victim = StartWorker(1, "async", 2);
  ASSERT_TRUE(Eventually([&] {
    return absl::StrContains(RunProgram("ps_ctl", {"--servers", cluster_.server_list(), "status"}).out, "the-test-job");
  }));
  victim->Signal(SIGKILL);
  const ProgramResult result = StartWorker(0, "async", 2)->Wait();
  EXPECT_EQ(result.exit_code, 0) << result;
  EXPECT_THAT(result.err, HasSubstr("a barrier went on without rank 1"));
}

TEST_F(JobProcessesTest, AServerFindsItsAddressAndShardInPaddlesVariables) {
  ASSERT_OK(cluster_.Stop(1));
  const std::string address = cluster_.servers()[1];
  // The data directory would refuse any other shard than its own.
  ASSERT_OK_AND_ASSIGN(const auto server,
                       ServerProcess::Start({.flags = {"--data_dir", cluster_.data_dir(1), "--cache_mb", "32"},
                                             .environment = {{"EMBERPS_SERVERS", std::nullopt},
                                                             {"PADDLE_PSERVERS_IP_PORT_LIST", cluster_.server_list()},
                                                             {"POD_IP", "127.0.0.1"},
                                                             {"PADDLE_PORT", address.substr(address.find(':') + 1)}},
                                             .program = ProgramPath("ps_server")}));
  EXPECT_EQ(server->address(), address);
  EXPECT_EQ(RunProgram("ps_ctl", {"--servers", cluster_.server_list(), "status"}).exit_code, 0);
}

}  // namespace
}  // namespace emberps
