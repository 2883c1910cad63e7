// How ps_server takes its settings, refuses bad ones, and stops.
#include <csignal>
#include <fstream>
#include <numeric>

#include "emberps/worker.h"
#include "tests/e2e/counters.h"
#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace emberps {
namespace {

namespace fs = std::filesystem;
using testing::Each;
using testing::HasSubstr;
using testing::StartsWith;

class ServerStartTest : public testing::Test {
 protected:
  // Later flags override earlier ones.
  std::vector<std::string> WithDefaults(std::vector<std::string> flags) const {
    flags.insert(flags.begin(), {"--data_dir", data_dir_, "--listen", "127.0.0.1:0", "--cache_mb", "8"});
    return flags;
  }

  static std::unique_ptr<ServerProcess> Start(const std::vector<std::string>& flags,
                                              const EnvironmentChanges& environment = {}) {
    return ServerProcess::Start({.flags = flags, .environment = environment, .program = ProgramPath("ps_server")})
        .value();
  }

  void ExpectRefusal(const std::vector<std::string>& flags, const std::string& cause) const {
    const ProgramResult result = RunningProgram("ps_server", WithDefaults(flags)).Wait(absl::Seconds(60));
    EXPECT_EQ(result.exit_code, 1) << result;
    EXPECT_EQ(result.out, "");
    EXPECT_THAT(result.err, HasSubstr(cause));
    EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result;
  }

  TempDir folder_;
  const std::string data_dir_ = folder_.path() / "data";
};

TEST_F(ServerStartTest, RefusesABusyPortBeforeItMakesAnything) {
  const TestCluster other;
  ExpectRefusal({"--listen", other.servers()[0]}, "Address already in use");
  EXPECT_FALSE(fs::exists(data_dir_));
}

TEST_F(ServerStartTest, RefusesADataDirectoryInUseAndLeavesItsServerAlone) {
  TestCluster other;
  Counters counters(other.servers());
  ASSERT_OK(counters.Add(0, 10));
  ExpectRefusal({"--data_dir", other.data_dir(0)}, "in use by another server");
  ASSERT_OK(counters.Add(0, 10));
  ASSERT_OK(other.Restart(0));
  EXPECT_THAT(counters.Read(0, 10).value(), Each(2));
}

TEST_F(ServerStartTest, RefusesADataDirectoryThatIsNotItsOwn) {
  ASSERT_OK(Start(WithDefaults({"--shard", "1/2"}))->Stop());
  ExpectRefusal({"--shard", "0/2"}, "belongs to shard 1/2, but this server is shard 0/2");
  ExpectRefusal({"--shard", "1/3"}, "belongs to shard 1/2");
  folder_.Write("data/IDENTITY", "format_version: 999\nshard: 0\nnum_shards: 1\nnovelty: 1\n");
  ExpectRefusal({}, "format version 999");
  folder_.Write("data/IDENTITY", "");
  ExpectRefusal({}, "IDENTITY file is damaged");
  ExpectRefusal({"--data_dir", folder_.path()}, "is not empty");
  ExpectRefusal({"--data_dir", folder_.Write("file", "")}, "cannot create the folder");
}

TEST_F(ServerStartTest, MarksADirectoryOfFormatVersion1SoThatItsReleaseRefusesIt) {
  ASSERT_OK(Start(WithDefaults({}))->Stop());
  const std::string path = folder_.Write("data/IDENTITY", "format_version: 1\nshard: 0\nnum_shards: 1\n");
  ASSERT_OK(Start(WithDefaults({}))->Stop());
  std::string first_line;
  std::getline(std::ifstream(path), first_line);
  EXPECT_EQ(first_line, "format_version: 2");
}

TEST_F(ServerStartTest, RefusesBadSettingsByName) {
  ExpectRefusal({"--data_dir="}, "--data_dir is required");
  ExpectRefusal({"--shard", "2/2"}, "shard must be I/N");
  ExpectRefusal({"--cache_mb", "0"}, "cache_mb must be from 1");
  ExpectRefusal({"--journal_mb", "-1"}, "journal_mb must be from 1");
  ExpectRefusal({"--durability", "always"}, "fsync, journal or periodic");
  ExpectRefusal({"--listen", "127.0.0.1:70000"}, "listen");
  ExpectRefusal({"stray"}, "unexpected argument");
  EXPECT_FALSE(fs::exists(data_dir_));
}

TEST_F(ServerStartTest, RefusesABadConfigFileWithItsLine) {
  const auto config = [&](const std::string& text) {
    return std::vector<std::string>{"--config", folder_.Write("server.textproto", text)};
  };
  ExpectRefusal(config("cache_mb: 8\n\ncache_gb: 1\n"), "server.textproto:3: ");
  ExpectRefusal(config("cache_gb: 1\n"), "cache_gb");
  ExpectRefusal(config("\ntables { name: 't' dim: 9999999 sgd {} }\n"), "server.textproto:2: ");
  ExpectRefusal(config("tables { name: 't' dim: 1 sgd {} }\ntables { name: 't' dim: 1 sgd {} }\n"), "declared twice");
  ExpectRefusal({"--config", folder_.path() / "absent"}, "No such file");
  ExpectRefusal({"--config", folder_.path()}, "Is a directory");
}

TEST_F(ServerStartTest, AFlagBeatsTheEnvironmentWhichBeatsTheFile) {
  std::vector<std::string> flags = {
      "--config", folder_.Write("config", "listen: '127.0.0.2:0' cache_mb: 8 data_dir: '" + data_dir_ + "'")};
  const EnvironmentChanges environment = {{"POD_IP", "127.0.0.3"}, {"PADDLE_PORT", "0"}};
  EXPECT_THAT(Start(flags)->address(), StartsWith("127.0.0.2:"));
  EXPECT_THAT(Start(flags, environment)->address(), StartsWith("127.0.0.3:"));
  flags.insert(flags.begin(), {"--listen", "127.0.0.4:0"});
  EXPECT_THAT(Start(flags, environment)->address(), StartsWith("127.0.0.4:"));
}

TEST_F(ServerStartTest, EveryExampleConfigLoads) {
  const std::vector<fs::path> examples(fs::directory_iterator(EMBERPS_CONFIG_EXAMPLES), {});
  ASSERT_FALSE(examples.empty());
  for (const fs::path& example : examples) {
    EXPECT_OK(Start(WithDefaults({"--config", example, "--data_dir", folder_.path() / example.stem()}))->Stop());
  }
}

TEST_F(ServerStartTest, DeclaredTablesOpenByNameAndKeepTheirRowsAndRate) {
  TestCluster cluster(2, {"--config", EMBERPS_CONFIG_EXAMPLES "/server.textproto"});
  Worker worker = Worker::Connect({.servers = cluster.servers()}).value();
  ASSERT_OK_AND_ASSIGN(const SparseTable users, worker.OpenSparse("users"));
  EXPECT_EQ(worker.OpenDense("tower").value().size(), 16);
  EXPECT_EQ(users.LearningRate().value(), 0.05);
  ASSERT_OK(users.Assign(std::vector<uint64_t>{1, 2, 3, 4}, std::vector<float>(4 * 16, 1)));
  ASSERT_OK(users.SetLearningRate(0.5));
  ASSERT_OK(cluster.Restart(0));
  cluster.Kill(1);
  ASSERT_OK(cluster.Restart(1));
  EXPECT_EQ(users.Size().value(), 4);
  EXPECT_EQ(users.LearningRate().value(), 0.5);
}

TEST_F(ServerStartTest, SigtermAndSigintKeepEveryRowAndItsOptimizerState) {
  std::vector<uint64_t> ids(500);
  std::iota(ids.begin(), ids.end(), -250);
  // Sends each signal but 0 after a step. With no journal, only the stop can have kept the rows.
  const auto train = [&](const std::vector<int>& signals) {
    TestCluster cluster(1, {"--durability", "periodic"});
    Worker worker = Worker::Connect({.servers = cluster.servers()}).value();
    const SparseTable table = worker.OpenSparse({"t", 3, Adam{}}).value();
    Trainer trainer = std::move(worker.Trainers(1).front());
    std::vector<float> rows(ids.size() * 3);
    float gradient = 1;
    for (const int signal : signals) {
      RequireOk(trainer.Push(table, ids, std::vector<float>(rows.size(), gradient *= -2)));
      RequireOk(trainer.Step());
      RequireOk(worker.Flush());
      if (signal == 0) continue;
      cluster.Signal(0, signal);
      const std::string stat = absl::StrCat("/proc/", cluster.pid(0), "/stat");
      EXPECT_TRUE(Eventually([&] { return FileContent(stat).find(") Z ") != std::string::npos; }));
      RequireOk(cluster.Stop(0));
      RequireOk(cluster.Restart(0));
    }
    RequireOk(table.Lookup(ids, rows));
    return rows;
  };
  EXPECT_EQ(train({SIGTERM, SIGINT, 0}), train({0, 0, 0}));
}

}  // namespace
}  // namespace emberps
