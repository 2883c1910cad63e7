// ps_ctl's commands for running servers, ps_bench, and ps_train --save.
#include <gmock/gmock.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <random>

#include "emberps/worker.h"
#include "tests/e2e/train_support.h"
#include "tests/support/status_matchers.h"

namespace emberps {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class Commands : public testing::Test {
 protected:
  void SetUp() override {
    Worker worker = Must(Worker::Connect({.servers = cluster_.servers()}));
    ASSERT_OK(Must(worker.OpenSparse({.name = "users", .dim = 2}))
                  .Assign(std::vector<int64_t>{-1, 7}, std::vector<float>{0.1F, -2, 3, 4}));
    ASSERT_OK(worker.OpenDense({.name = "odd \"name\"\n", .shape = {2, 2}}, std::vector<float>{1, 2, 3, 4}));
  }

  ProgramResult Ctl(const std::vector<std::string>& arguments) {
    return RunProgram("ps_ctl", arguments, {{"EMBERPS_SERVERS", cluster_.server_list()}});
  }

  void ExpectFailure(const std::vector<std::string>& arguments, const std::string& cause) {
    const ProgramResult result = Ctl(arguments);
    EXPECT_EQ(result.exit_code, 1);
    EXPECT_THAT(result.err, AllOf(StartsWith("ps_ctl: "), HasSubstr(cause)));
    EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result;
  }

  TempDir checkpoints_;
  TestCluster cluster_{2, {"--checkpoint_dir", checkpoints_.path()}};
};

TEST_F(Commands, GetPrintsRowsExactlyAndDropRemovesThem) {
  EXPECT_EQ(Ctl({"get", "users", "-1", "18446744073709551615", "7", "8"}).out,
            "-1\t0.1 -2\n18446744073709551615\t0.1 -2\n7\t3 4\n8\t0 0\n");
  EXPECT_EQ(Ctl({"get", "odd \"name\"\n", "--json"}).out, "{\"rows\": [[1, 2], [3, 4]]}\n");
  ExpectFailure({"get", "users", "1.5"}, "is not a 64-bit id");
  ExpectFailure({"get", "users"}, "needs ids");
  EXPECT_EQ(Ctl({"drop", "users"}).out, "dropped users\n");
  ExpectFailure({"get", "users", "7"}, "no table \"users\"");
  ExpectFailure({"drop", "users"}, "no table \"users\"");
}

TEST_F(Commands, StatusShowsTablesAndTheJournalAndOutlivesADeadServer) {
  EXPECT_THAT(Ctl({"status"}).out, AllOf(HasSubstr("2 rows x 2"), HasSubstr(R"("odd \"name\"\n")"),
                                         HasSubstr("of 8.0 GB, "), HasSubstr("B/s")));
  EXPECT_THAT(Ctl({"status", "--json"}).out, AllOf(HasSubstr(R"({"name": "users", "dim": 2, "rows": 2,)"),
                                                   HasSubstr(R"("odd \"name\"\n")"), HasSubstr("journal_bytes_per_s")));
  cluster_.Kill(0);
  EXPECT_THAT(Ctl({"status"}).out, AllOf(HasSubstr("does not answer"), HasSubstr("1/2")));
  ExpectFailure({"status"}, cluster_.servers()[0]);
}

TEST_F(Commands, FlagsShowsEachValueWithItsSource) {
  const ProgramResult result = RunProgram("ps_ctl", {"flags"}, {{"CPU_NUM", "3"}, {"EMBERPS_MODE", "sync"}});
  EXPECT_THAT(result.out, AllOf(testing::ContainsRegex("cpu_num +3 +CPU_NUM"), Not(HasSubstr("is_sgd_optimizer"))));
}

TEST_F(Commands, FlagsAsJsonIsOneObject) {
  const ProgramResult result = RunProgram("ps_ctl", {"flags", "--json"}, {{"FLAGS_communicator_fake_rpc", "1"}});
  google::protobuf::Struct object;
  EXPECT_TRUE(google::protobuf::util::JsonStringToMessage(result.out, &object).ok()) << result;
  EXPECT_THAT(result.out, AllOf(HasSubstr(R"("wire_type": {"value": "fp32")"), HasSubstr(R"({"value": 180000,)")));
}

TEST_F(Commands, StatusNoticesServersThatRestoredDifferentThings) {
  ASSERT_EQ(Ctl({"save", "first"}).exit_code, 0);
  const TestCluster restored(2, {"--checkpoint_dir", checkpoints_.path(), "--restore=first"});
  EXPECT_EQ(Ctl({"--servers", restored.server_list(), "status"}).exit_code, 0);
  ExpectFailure({"--servers", cluster_.servers()[0] + "," + restored.servers()[1], "status"},
                restored.servers()[1] + " have restored different things");
}

TEST_F(Commands, StatusAcceptsASwitchThatReadersCanBridge) {
  ASSERT_EQ(Ctl({"save", "old"}).exit_code, 0);
  ASSERT_EQ(Ctl({"save", "new"}).exit_code, 0);
  const TestCluster behind(2, {"--checkpoint_dir", checkpoints_.path(), "--serve=old"});
  const TestCluster ahead(2, {"--checkpoint_dir", checkpoints_.path(), "--serve=old"});
  ASSERT_EQ(Ctl({"--servers", ahead.server_list(), "serve", "new"}).exit_code, 0);
  EXPECT_EQ(Ctl({"--servers", behind.servers()[0] + "," + ahead.servers()[1], "status"}).exit_code, 0);
  ExpectFailure({"--servers", ahead.servers()[0] + "," + behind.servers()[1], "status"}, "serve different checkpoints");
}

TEST_F(Commands, SaveListVerifyAndRestore) {
  EXPECT_THAT(Ctl({"save", "first"}).out, StartsWith("saved first: 3 rows"));
  ExpectFailure({"save", "first"}, "exists already");
  EXPECT_THAT(Ctl({"save", "second", "--incremental", "--keep", "1", "--json"}).out,
              HasSubstr("\"incremental\": true"));
  EXPECT_THAT(Ctl({"checkpoints"}).out, AllOf(HasSubstr("second"), Not(HasSubstr("first"))));
  EXPECT_THAT(Ctl({"verify", "second"}).out, StartsWith("verified second: 3 rows"));
  ASSERT_EQ(Ctl({"drop", "users"}).exit_code, 0);
  ExpectFailure({"restore", "first"}, "no checkpoint \"first\"");
  ASSERT_EQ(Ctl({"restore", "second"}).exit_code, 0);
  EXPECT_EQ(Ctl({"get", "users", "7"}).out, "7\t3 4\n");
}

TEST_F(Commands, ServeSwitchesBetweenServingCopiesAndBack) {
  ExpectFailure({"save", "small", "--serving_copy=int4"}, "fp32, fp16, bf16 or int8");
  ASSERT_EQ(Ctl({"save", "exact", "--serving_copy=fp32"}).exit_code, 0);
  EXPECT_THAT(Ctl({"save", "small", "--serving_copy=bf16", "--json"}).out, HasSubstr(R"("serving_copy": "bf16")"));
  EXPECT_THAT(Ctl({"checkpoints"}).out, AllOf(HasSubstr("serving fp32"), HasSubstr("serving bf16")));
  ExpectFailure({"serve", "small"}, "--serve");

  const TestCluster serving(3, {"--checkpoint_dir", checkpoints_.path(), "--serve=exact"});
  const std::string servers = "--servers=" + serving.server_list();
  EXPECT_EQ(Ctl({servers, "serve", "small"}).out, "serving small\n");
  EXPECT_EQ(Ctl({servers, "get", "users", "-1"}).out, "-1\t0.100097656 -2\n");
  ExpectFailure({servers, "serve", "absent"}, "no checkpoint");
  EXPECT_EQ(Ctl({servers, "serve", "exact", "--json"}).out, "{\"serving\": \"exact\"}\n");
  EXPECT_EQ(Ctl({servers, "get", "users", "-1"}).out, "-1\t0.1 -2\n");
  EXPECT_THAT(Ctl({servers, "export", "users", checkpoints_.path() / "users.txt"}).out, StartsWith("exported 2 rows"));
}

TEST_F(Commands, ExportAndImportWorkBesideARunningJob) {
  const Worker job = Must(Worker::Connect({.servers = cluster_.servers()}));
  const TempDir folder;
  const std::string file = folder.path() / "users";
  for (const char* format : {"text", "safetensors"}) {
    EXPECT_THAT(Ctl({"export", "users", file, "--format", format, "--json"}).out, HasSubstr("\"rows\": 2}"));
    EXPECT_EQ(Ctl({"import", format, file}).out, absl::StrCat("imported 2 rows into ", format, "\n"));
    EXPECT_EQ(Ctl({"get", format, "-1", "7"}).out, "-1\t0.1 -2\n7\t3 4\n");
  }
  ExpectFailure({"import", "users", folder.Write("bad.txt", "7 0 0\n8 0\n")}, "bad.txt\", line 2");
  EXPECT_EQ(Ctl({"get", "users", "7"}).out, "7\t3 4\n");
  ExpectFailure({"import", "users", file, "--rule=adam"}, "need --format paddle");
  ExpectFailure({"export", "users", file, "--format=paddle"}, "text or safetensors");
  ExpectFailure({"export", "odd \"name\"\n", file}, "is dense");
}

TEST_F(Commands, ImportsFromPaddleAndShrinksAsItDoes) {
  const TempDir folder;
  folder.Write("part-000-00000", "1 1 0 0 200 0 0.5 1 0.25 4 1\n2 1 0 0 8.1 0 0.5 1\n3 1 31 0 50 0 0.5 1\n");
  ExpectFailure({"import", "t", folder.path(), "--format=paddle"}, "needs --embedx_dim");
  EXPECT_EQ(Ctl({"import", "t", folder.path(), "--format=paddle", "--embedx_dim=2"}).out,
            "imported 3 rows into t.embed_w and t.embedx_w\n");
  EXPECT_EQ(Ctl({"get", "t.embedx_w", "1", "2"}).out, "1\t0.25 4\n2\t0 0\n");

  ExpectFailure({"shrink", "t.embed_w"}, "needs --decay");
  ExpectFailure({"shrink", "t.embed_w", "--max_idle=30"}, "such as 90s");
  EXPECT_EQ(Ctl({"shrink", "t.embed_w", "--decay=0.98", "--min_score=0.8"}).out,
            "shrank t.embed_w: 1 rows removed, 2 left\n");
  EXPECT_THAT(Ctl({"shrink", "t.embed_w", "--max_idle=30d", "--json"}).out, HasSubstr(R"("removed": 1, "rows": 1)"));
}

TEST_F(Commands, BenchStepsOnGivenServersAndLeavesThemAsTheyWere) {
  const ProgramResult result =
      RunProgram("ps_bench", {"step", "--rows=5000", "--batch=100", "--seconds=0.1", "--clients=2", "--zipf=1.05",
                              "--json", "--servers", cluster_.server_list()});
  EXPECT_GT(Figure(result, "step_rows_per_s"), 0);
  EXPECT_THAT(Ctl({"status"}).out, AllOf(HasSubstr("users"), Not(HasSubstr("ps_bench"))));
}

TEST_F(Commands, BenchRefusesWhatItCannotHonour) {
  const std::string servers = "--servers=" + cluster_.server_list();
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"step", "--dim=0"}, "--dim must be"},
      {{"step", "--batch=4", "--tables=5"}, "--tables must be"},
      {{"step", "--rows=1", "--zipf=1.1"}, "--zipf needs"},
      {{"step", "--dense=17179869184"}, "--dense must be"},
      {{"step", "--rounds=-1"}, "--rounds must"},
      {{"step", "--warmup_seconds=inf"}, "--warmup_seconds must"},
      {{"step", servers, "--cache_mb=8"}, "--cache_mb is for ps_bench's own server"},
      {{"step", servers, "--settle"}, "--settle is for ps_bench's own server"},
      {{"recovery", servers}, "recovery does not take --servers"},
      {{"pooling", "--clients=2"}, "pooling does not take --clients"},
      {{"follow", "--durability=periodic"}, "follow needs a journal"},
      {{"expiry", "--rows=10"}, "expiry needs --rows"},
      {{"modes", "--dim=4"}, "modes does not take --dim"},
      {{"modes", "--modes="}, "--modes must"}};
  for (const auto& [arguments, refusal] : cases) {
    const ProgramResult result = RunProgram("ps_bench", arguments);
    EXPECT_EQ(result.exit_code, 1);
    EXPECT_THAT(result.err, StartsWith("ps_bench: " + refusal));
  }
}

TEST(TrainSave, ResumesAtTheRightEpochOnOtherServers) {
  const TempDir folder;
  std::mt19937 random(1);
  std::string text = "y,a,b\n";
  for (int i = 0; i < 3000; ++i) {
    const unsigned a = random() % 50;
    absl::StrAppend(&text, random() % 60 < a ? 1 : 0, ",", a, ",", random() % 50, "\n");
  }
  const std::string file = folder.Write("train.csv", text);
  const auto run = [&](const std::string& servers, const std::vector<std::string>& flags) {
    std::vector<std::string> command = {
        "launch",           "--num_servers", servers, "--num_workers", "2",       "--cache_mb", "16",
        "--checkpoint_dir", folder.path(),   "--",    "ps_train",      "--train", file,         "--mode=sync",
        "--batch_size=64",  "--json"};
    command.insert(command.end(), flags.begin(), flags.end());
    return RunProgram("ps_ctl", command);
  };
  const ProgramResult straight = run("2", {"--model=deepfm", "--epochs=4"});
  const ProgramResult half = run("2", {"--model=deepfm", "--epochs=2", "--save=model"});
  EXPECT_NE(Figure(half, "logloss"), Figure(straight, "logloss"));
  const ProgramResult rest = run("3", {"--model=deepfm", "--epochs=4", "--save=model"});
  EXPECT_THAT(rest.err, AllOf(HasSubstr("after epoch 2"), HasSubstr("epoch 3/4"), Not(HasSubstr("epoch 2/4"))));
  EXPECT_EQ(Figure(rest, "logloss"), Figure(straight, "logloss"));
  EXPECT_EQ(Figure(run("1", {"--model=deepfm", "--epochs=4", "--save=model"}), "logloss"), Figure(straight, "logloss"));
  EXPECT_THAT(run("1", {"--model=lr", "--save=model"}).err, HasSubstr("give --save another name"));
}

}  // namespace
}  // namespace emberps
