#include <gmock/gmock.h>

#include <csignal>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/support/run_program.h"

namespace emberps {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::MatchesRegex;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

// A worker that stays, with a child and with an orphaned grandchild in a session of its own.
constexpr const char* kFamily = "sleep 600 & (setsid sh -c 'echo ready; exec sleep 600' &); wait";

std::vector<std::string> Lines(const std::string& text) { return absl::StrSplit(text, '\n', absl::SkipEmpty()); }

class LaunchTest : public testing::Test {
 protected:
  void TearDown() override { ExpectNothingLeft(); }

  void ExpectNothingLeft() const {
    EXPECT_THAT(Processes(), IsEmpty());
    EXPECT_TRUE(std::filesystem::is_empty(temporary_.path()));
  }

  // Two servers, and two workers that run `script`.
  RunningProgram Launch(const std::string& script, const std::vector<std::string>& flags = {},
                        EnvironmentChanges environment = {}) const {
    std::vector<std::string> arguments = {"launch", "--num_servers", "2", "--cache_mb", "32", "--num_workers=2"};
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    arguments.insert(arguments.end(), {"--", "sh", "-c", script});
    environment["TMPDIR"] = temporary_.path();
    return {"ps_ctl", arguments, environment};
  }

  static bool BothReady(const RunningProgram& job) {
    return Eventually([&] { return job.out() == "ready\nready\n"; });
  }

  // The living processes of this test's jobs, known by their TMPDIR, whose /proc `file` holds `text`.
  std::vector<pid_t> Processes(const std::string& file = "cmdline", const std::string& text = "") const {
    std::vector<pid_t> found;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
      pid_t pid = 0;
      if (absl::SimpleAtoi(entry.path().filename().string(), &pid) &&
          absl::StrContains(FileContent(entry.path() / "environ"), "TMPDIR=" + temporary_.path().string()) &&
          absl::StrContains(FileContent(entry.path() / file), text)) {
        found.push_back(pid);
      }
    }
    return found;
  }

  TempDir temporary_;
  TempDir files_;
  const std::string flag_file_ = files_.path() / "flag";
};

TEST_F(LaunchTest, PassesOutputThroughAndGivesEachWorkerItsRank) {
  const ProgramResult result = Launch("echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE; echo e$RANK >&2").Wait();
  EXPECT_EQ(result.exit_code, 0) << result;
  EXPECT_THAT(Lines(result.out), UnorderedElementsAre("0/2 0/2", "1/2 1/2"));
  EXPECT_THAT(Lines(result.err), UnorderedElementsAre("e0", "e1"));
}

TEST_F(LaunchTest, WorkersShareTheServersAndAFreshJobId) {
  std::set<std::string> ids = {"inherited"};
  for (int run = 0; run < 2; ++run) {
    const ProgramResult result = Launch("echo $EMBERPS_JOB_ID $EMBERPS_SERVERS $MASTER_ADDR:$MASTER_PORT", {},
                                        {{"EMBERPS_JOB_ID", "inherited"}, {"EMBERPS_SERVERS", "inherited"}})
                                     .Wait();
    const std::vector<std::string> lines = Lines(result.out);
    ASSERT_THAT(lines, SizeIs(2)) << result;
    EXPECT_EQ(lines[0], lines[1]);
    EXPECT_THAT(lines[0], MatchesRegex("[^ ]+ 127.0.0.1:[0-9]+,127.0.0.1:[0-9]+ 127.0.0.1:[0-9]+"));
    EXPECT_TRUE(ids.insert(lines[0].substr(0, lines[0].find(' '))).second);
  }
}

// Also what lets a nested torchrun work: nothing is set that would beat the RANK of its children.
TEST_F(LaunchTest, OtherLaunchersVariablesDoNotReachTheWorkers) {
  EnvironmentChanges inherited;
  std::string script = "echo $WORLD_SIZE";
  for (const char* name :
       {"EMBERPS_RANK", "EMBERPS_WORLD_SIZE", "PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "RANK_ID", "RANK_SIZE",
        "CM_WORKER_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "SLURM_PROCID", "SLURM_NTASKS",
        "JOB_COMPLETION_INDEX", "PADDLE_PSERVERS_IP_PORT_LIST", "PADDLE_PORT"}) {
    inherited[name] = "7";
    absl::StrAppend(&script, " ${", name, "+", name, "}");
  }
  inherited["WORLD_SIZE"] = "7";
  const ProgramResult result = Launch(script, {}, inherited).Wait();
  EXPECT_EQ(result.out, "2\n2\n") << result;
}

TEST_F(LaunchTest, FindsACommandBesideItselfAndLeavesItsFlagsAlone) {
  const ProgramResult result =
      RunProgram("ps_ctl", {"launch", "--", "ps_server", "--version"}, {{"PATH", files_.path()}});
  EXPECT_EQ(result.exit_code, 0) << result;
  EXPECT_THAT(result.out, testing::StartsWith("ps_server "));
}

TEST_F(LaunchTest, KeepsAndReusesADataDirectory) {
  const std::filesystem::path data = files_.path() / "my data";
  for (int run = 0; run < 2; ++run) {
    const ProgramResult result = Launch("true", {"--data_dir", data}).Wait();
    EXPECT_EQ(result.exit_code, 0) << result;
    EXPECT_FALSE(std::filesystem::is_empty(data / "server-0"));
    EXPECT_FALSE(std::filesystem::is_empty(data / "server-1"));
  }
  const ProgramResult other_count = Launch("true", {"--data_dir", data, "--num_servers=3"}).Wait();
  EXPECT_EQ(other_count.exit_code, 1);
  EXPECT_THAT(other_count.err, MatchesRegex("ps_ctl: server 0: [^\n]*shard[^\n]*\n"));
}

TEST_F(LaunchTest, ShowsTheServersNewWarningsAndNotTheirRoutineLines) {
  const std::string log = files_.Write("server-1.log", "W20260101 of an earlier job\n");
  const ProgramResult result =
      Launch("[ $RANK = 1 ] || printf 'I20260101 routine\\nW20260101 disk is full\\n' >>" + log,
             {"--data_dir", files_.path()})
          .Wait();
  EXPECT_EQ(result.exit_code, 0);
  EXPECT_EQ(result.err, "server 1: W20260101 disk is full\n");
}

TEST_F(LaunchTest, WaitsForTheLastWorker) {
  const ProgramResult result =
      Launch(absl::StrCat("f=", flag_file_, "; if [ $RANK = 0 ]; then echo $$ >$f; exit; fi; ",
                          "until [ -s $f ] && [ ! -e /proc/$(cat $f) ]; do sleep 0.01; done; sleep 0.3; echo last"))
          .Wait();
  EXPECT_EQ(result.exit_code, 0) << result;
  EXPECT_EQ(result.out, "last\n");
}

TEST_F(LaunchTest, EndsWhatSuccessfulWorkersLeftRunning) {
  const ProgramResult result = Launch("setsid sleep 600 & sleep 600 &").Wait();
  EXPECT_EQ(result.exit_code, 0) << result;
}

TEST_F(LaunchTest, AFailingWorkerEndsTheJobEvenIfAnotherIgnoresSigterm) {
  const ProgramResult result =
      Launch(absl::StrCat("f=", flag_file_, "; if [ $RANK = 0 ]; then trap '' TERM; touch $f; sleep 600; fi; ",
                          "until [ -e $f ]; do sleep 0.01; done; exit 7"))
          .Wait();
  EXPECT_EQ(result.exit_code, 7);
  EXPECT_EQ(result.err, "ps_ctl: worker 1 (\"sh\") exited with code 7\n");
}

TEST_F(LaunchTest, NamesTheSignalThatKilledAWorker) {
  const ProgramResult result = Launch("[ $RANK = 1 ] && exec sleep 600; kill -KILL $$").Wait();
  EXPECT_EQ(result.exit_code, 128 + SIGKILL);
  EXPECT_EQ(result.err, "ps_ctl: worker 0 (\"sh\") was killed by SIGKILL\n");
}

TEST_F(LaunchTest, ADyingServerEndsTheJob) {
  RunningProgram job = Launch(kFamily, {"--data_dir", files_.path()});
  ASSERT_TRUE(BothReady(job));
  const std::vector<pid_t> server = Processes("cmdline", "--shard=1/2");
  ASSERT_THAT(server, SizeIs(1));
  kill(server[0], SIGKILL);
  const ProgramResult result = job.Wait();
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_EQ(result.err, "ps_ctl: server 1: ps_server was killed by SIGKILL\n");
}

TEST_F(LaunchTest, WorkersMayFinishUpWhenTheJobIsStopped) {
  RunningProgram job = Launch("trap 'echo saved; exit' TERM; sleep 600 & echo ready; wait");
  ASSERT_TRUE(BothReady(job));
  job.Signal(SIGTERM);
  EXPECT_EQ(job.Wait().out, "ready\nready\nsaved\nsaved\n");
}

TEST_F(LaunchTest, ASignalLeavesNothingBehind) {
  for (const int signal : {SIGINT, SIGTERM}) {
    for (const bool whole_group : {false, true}) {
      RunningProgram job = Launch(kFamily);
      ASSERT_TRUE(BothReady(job));
      kill(whole_group ? -job.pid() : job.pid(), signal);
      const ProgramResult result = job.Wait();
      EXPECT_EQ(result.exit_code, 128 + signal) << result;
      EXPECT_THAT(result.err, MatchesRegex("ps_ctl: [^\n]* by SIG[A-Z]+\n"));
      ExpectNothingLeft();
    }
  }
}

TEST_F(LaunchTest, BeingKilledLeavesNothingBehind) {
  for (const bool whole_group : {false, true}) {
    RunningProgram job = Launch(kFamily);
    ASSERT_TRUE(BothReady(job));
    kill(whole_group ? -job.pid() : job.pid(), SIGKILL);
    EXPECT_TRUE(Eventually([this] { return Processes().empty(); }));
    ExpectNothingLeft();
  }
}

TEST_F(LaunchTest, AKilledSupervisorLeavesNothingBehind) {
  RunningProgram job = Launch(kFamily);
  ASSERT_TRUE(BothReady(job));
  const std::vector<pid_t> supervisor = Processes("comm", "ps_supervisor");
  ASSERT_THAT(supervisor, SizeIs(1));
  kill(supervisor[0], SIGKILL);
  const ProgramResult result = job.Wait();
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.err, HasSubstr("supervisor was killed by SIGKILL"));
}

}  // namespace
}  // namespace emberps
