#include <gmock/gmock.h>

#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "emberps/worker.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"

namespace emberps {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

class LaunchStandbysTest : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_THAT(Processes(), IsEmpty());
    EXPECT_TRUE(std::filesystem::is_empty(temporary_.path()));
  }

  // Its one worker prints the servers, and stays until Finish.
  RunningProgram Launch(std::vector<std::string> flags) const {
    std::filesystem::remove(done_);
    flags.insert(flags.begin(), {"launch", "--cache_mb", "32"});
    flags.insert(flags.end(), {"--", "sh", "-c", "echo $EMBERPS_SERVERS; until [ -e $0 ]; do sleep 0.05; done", done_});
    return {"ps_ctl", flags, {{"TMPDIR", temporary_.path()}}};
  }

  static std::string ServersOf(const RunningProgram& job) {
    EXPECT_TRUE(Eventually([&] { return job.out().ends_with('\n') || absl::StrContains(job.err(), "ps_ctl:"); }));
    EXPECT_NE(job.out(), "") << job.err();
    return job.out().substr(0, job.out().find('\n'));
  }

  ProgramResult Finish(RunningProgram& job) const {
    files_.Write("done", "");
    ProgramResult result = job.Wait();
    EXPECT_EQ(result.exit_code, 0) << result;
    return result;
  }

  static std::string Control(const std::string& servers, const std::vector<std::string>& arguments) {
    const ProgramResult result = RunProgram("ps_ctl", arguments, {{"EMBERPS_SERVERS", servers}});
    EXPECT_EQ(result.exit_code, 0) << result;
    return result.out;
  }

  static void Assign(const std::string& servers, int64_t id, float value) {
    Worker worker = Must(Worker::Connect({.servers = {servers}}));
    ASSERT_OK(Must(worker.OpenSparse({.name = "t", .dim = 1})).Assign(std::vector{id}, std::vector{value}));
  }

  // The living processes of this test's jobs, known by their TMPDIR, with an argument that ends in `text`.
  std::vector<pid_t> Processes(const std::string& text = "") const {
    std::vector<pid_t> found;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
      pid_t pid = 0;
      if (absl::SimpleAtoi(entry.path().filename().string(), &pid) &&
          absl::StrContains(FileContent(entry.path() / "environ"), "TMPDIR=" + temporary_.path().string()) &&
          absl::StrContains(FileContent(entry.path() / "cmdline"), text + '\0')) {
        found.push_back(pid);
      }
    }
    return found;
  }

  void KillOne(const std::string& folder) const {
    const std::vector<pid_t> found = Processes(folder);
    ASSERT_THAT(found, SizeIs(1));
    ASSERT_EQ(kill(found[0], SIGKILL), 0);
  }

  TempDir temporary_;
  TempDir files_;
  const std::string done_ = files_.path() / "done";
  const std::string data_ = files_.path() / "my data";
};

TEST_F(LaunchStandbysTest, TheJobOutlivesAServerAndEtcd) {
  RunningProgram job = Launch({"--num_servers=2", "--standbys=1"});
  const std::string servers = ServersOf(job);
  EXPECT_THAT(std::vector<std::string>(absl::StrSplit(servers, ',')), SizeIs(4));
  Control(servers, {"wait", "--copies=2", "--timeout=0"});
  Assign(servers, 1, 5);

  for (const auto& [folder, label] : {std::pair("/server-0", "server 0: ps_server"), {"/etcd-0", "etcd"}}) {
    KillOne(folder);
    const std::string notice = absl::StrCat("ps_ctl: ", label, " was killed by SIGKILL");
    ASSERT_TRUE(Eventually([&] { return absl::StrContains(job.err(), notice) && Processes(folder).size() == 1; }));
    // The first address is the restarted server's.
    Control(servers.substr(0, servers.find(',')), {"wait", "--copies=2"});
  }
  EXPECT_EQ(Control(servers, {"get", "t", "1"}), "1\t5\n");
  Finish(job);
}

TEST_F(LaunchStandbysTest, TheJobEndsWhenAShardHasNoMemberLeft) {
  RunningProgram job = Launch({"--standbys=1", "--data_dir", data_});
  ServersOf(job);
  // A file in the place of its folder keeps a server from starting again.
  for (const std::string folder : {"/server-0", "/server-0-1"}) {
    std::filesystem::rename(data_ + folder, data_ + folder + ".moved");
    files_.Write("my data" + folder, "");
    KillOne(folder);
  }
  const ProgramResult result = job.Wait();
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.err, AllOf(HasSubstr("is not restarted"), HasSubstr("ps_ctl: shard 0 has no member left\n")));
}

TEST_F(LaunchStandbysTest, AFolderMovesUnderEtcdAndKeepsItsRowsAcrossLaunches) {
  std::string expected;
  std::vector<std::string> get = {"get", "t"};
  for (const int standbys : {0, 1, 1, 2}) {
    RunningProgram job = Launch({"--num_servers=2", "--data_dir", data_, absl::StrCat("--standbys=", standbys)});
    const std::string servers = ServersOf(job);
    // The latest changes are then on another member than at the start.
    if (standbys > 0) Control(servers, {"handover", "0"});
    const int id = static_cast<int>(get.size());
    Assign(servers, id, 7);
    get.push_back(absl::StrCat(id));
    absl::StrAppend(&expected, id, "\t7\n");
    EXPECT_EQ(Control(servers, get), expected);
    Finish(job);
  }
  for (const char* standbys : {"--standbys=0", "--standbys=1"}) {
    const ProgramResult fewer = Launch({"--num_servers=2", "--data_dir", data_, standbys}).Wait();
    EXPECT_EQ(fewer.exit_code, 1);
    EXPECT_THAT(fewer.err, HasSubstr("has been used with --standbys 2"));
  }
  const ProgramResult other_count = Launch({"--num_servers=1", "--data_dir", data_, "--standbys=2"}).Wait();
  EXPECT_THAT(other_count.err, testing::MatchesRegex("ps_ctl: server 0: [^\n]*shard[^\n]*\n"));
}

TEST_F(LaunchStandbysTest, AQuietJobPrintsNothingAndStopsWithoutAHandover) {
  RunningProgram job = Launch({"--standbys=1", "--data_dir", data_});
  Assign(ServersOf(job), 1, 5);
  EXPECT_THAT(Launch({"--standbys=1", "--data_dir", data_}).Wait().err, HasSubstr("in use by another launch"));
  EXPECT_EQ(Finish(job).err, "");
  EXPECT_THAT(FileContent(data_ + "/server-0.log") + FileContent(data_ + "/server-0-1.log"),
              AllOf(HasSubstr("in term 1"), Not(HasSubstr("in term 2"))));
}

TEST_F(LaunchStandbysTest, NothingOutlivesTheLauncher) {
  for (const int signal : {SIGINT, SIGKILL}) {
    RunningProgram job = Launch({"--standbys=1"});
    ServersOf(job);
    job.Signal(signal);
    EXPECT_EQ(job.Wait().exit_code, 128 + signal);
    EXPECT_TRUE(Eventually([&] { return Processes().empty(); }));
  }
}

TEST_F(LaunchStandbysTest, MembersUseTheJobsToken) {
  const ProgramResult result = RunProgram("ps_ctl",
                                          {"launch", "--standbys=1", "--token_file", files_.Write("token", "secret"),
                                           "--", ProgramPath("ps_ctl"), "handover", "0"},
                                          {{"EMBERPS_TOKEN_FILE", files_.Write("other", "of-another-cluster")}});
  EXPECT_EQ(result.exit_code, 0) << result;
}

TEST_F(LaunchStandbysTest, BadFlagsAndAMissingEtcdGiveOneLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"--standbys=-1", "--standbys must be from 0 to 7"},
      {"--etcd=127.0.0.1:1", "launch sets --etcd itself"},
      {"--durability=periodic", "--durability cannot be periodic"},
  };
  for (const auto& [flag, cause] : cases) {
    const ProgramResult result = Launch({"--standbys=1", flag}).Wait();
    EXPECT_EQ(result.exit_code, 1);
    EXPECT_THAT(result.err, HasSubstr(cause));
    EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result;
  }
  EXPECT_THAT(RunProgram("ps_ctl", {"launch", "--standbys=1", "--", "true"}, {{"PATH", files_.path()}}).err,
              HasSubstr("install etcd"));
}

}  // namespace
}  // namespace emberps
