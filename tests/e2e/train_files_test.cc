// ps_train on the files that people have, with its settings left to it.
#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"
#include "emberps/worker.h"
#include "tests/e2e/train_support.h"
#include "tests/support/status_matchers.h"

namespace emberps {
namespace {

using testing::HasSubstr;
using testing::Not;

// The label follows the user, and the day says nothing.
std::string VisitRows(int count, const std::string& day_prefix = "2024-05-") {
  std::mt19937 random(count);
  std::string text = "liked,user,day\n";
  for (int i = 0; i < count; ++i) {
    const unsigned user = random() % 40;
    absl::StrAppend(&text, random() % 40 < user ? "good" : "bad", ",", user, ",", day_prefix, 10 + random() % 9, "\n");
  }
  return text;
}

class TrainFilesTest : public testing::Test {
 protected:
  TempDir folder_;
  const std::string train_ = folder_.Write("train.csv", VisitRows(1500));
  const std::string test_ = folder_.Write("test.csv", VisitRows(300));
  TestCluster cluster_{2, {"--checkpoint_dir", folder_.path() / "checkpoints"}};
};

TEST_F(TrainFilesTest, SaysWhenATestColumnIsSpelledDifferently) {
  const std::string other = folder_.Write("other.csv", VisitRows(300, "05/"));
  EXPECT_THAT(Train(cluster_, 2, {"--train", train_, "--test", test_}).err, Not(HasSubstr("warning")));
  for (const ProgramResult& result :
       {Train(cluster_, 2, {"--train", train_, "--test", other}), Train(cluster_, 1, {"--test", other})}) {
    EXPECT_THAT(result.err, HasSubstr("100% of the test data's values in column \"day\" never occurred in training"));
    EXPECT_THAT(result.err, Not(HasSubstr("column \"user\"")));
  }
}

TEST_F(TrainFilesTest, RepeatedFlagsAddAndAFileInBothInputsIsNamed) {
  const ProgramResult result = Train(cluster_, 2, {"--train", train_, "--train", test_, "--test", test_});
  EXPECT_EQ(Figure(result, "train_samples"), 1800);
  EXPECT_THAT(result.err, HasSubstr("test.csv\" is both trained on and scored"));
  EXPECT_THAT(RunTrainWorkers(cluster_, 1, {"--train", train_, "--ignore=user", "--ignore=day"})[0].err,
              HasSubstr("nothing is left"));
}

TEST_F(TrainFilesTest, PredictsAnUnlabelledFileInTheSameCommand) {
  const std::string out = folder_.path() / "out.csv";
  const std::string unlabelled = folder_.Write("new.csv", "id,user,day\n1,0,2024-05-10\n2,39,2024-05-10\n");
  const ProgramResult result =
      Train(cluster_, 2, {"--train", train_, "--test", unlabelled, "--predict", out, "--positive=bad"});
  EXPECT_THAT(result.out, HasSubstr(R"("auc": null)"));
  EXPECT_EQ(Figure(result, "test_samples"), 2);
  const std::string lines = FileContent(out);
  EXPECT_GT(std::stod(lines), 0.8);
  EXPECT_LT(std::stod(lines.substr(lines.find('\n'))), 0.2);
  EXPECT_THAT(RunTrainWorkers(cluster_, 1, {"--test", test_, "--predict", out + ".npy"})[0].err,
              HasSubstr("named like a .npy"));
}

TEST_F(TrainFilesTest, TheTestFileHasNoSayInTheSettingsAndGivenOnesAreKept) {
  const ProgramResult first = Train(cluster_, 1, {"--train", train_, "--test", test_});
  const ProgramResult second =
      Train(cluster_, 3, {"--train", train_, "--test", folder_.Write("other.csv", VisitRows(99))});
  EXPECT_THAT(first.err, HasSubstr("chosen on held-out training samples"));
  for (const char* key : {"l2", "lr", "epochs"}) EXPECT_EQ(Figure(first, key), Figure(second, key)) << key;
  const ProgramResult given = Train(cluster_, 1, {"--train", train_, "--lr=0.125", "--epochs=3"});
  EXPECT_EQ(Figure(given, "lr"), 0.125);
  EXPECT_EQ(Figure(given, "epochs"), 3);
  EXPECT_EQ(
      Must(Must(Must(Worker::Connect({.servers = cluster_.servers(), .read_only = true})).OpenSparse("ps_train.rows"))
               .LearningRate()),
      0.125);
  EXPECT_EQ(Figure(Train(cluster_, 1, {"--train", train_, "--l2=50"}), "l2"), 50);
}

TEST_F(TrainFilesTest, WorkersCountIdsTogetherAndLeaveNoTableForIt) {
  // With one step for each epoch, any number of sync workers makes the same updates.
  const std::vector<std::string> flags = {"--train",           train_,    "--mode=sync",
                                          "--batch_size=2000", "--l2=30", "--epochs=30"};
  EXPECT_NEAR(Figure(Train(cluster_, 4, flags), "logloss"), Figure(Train(cluster_, 1, flags), "logloss"), 1e-5);
  Worker reader = Must(Worker::Connect({.servers = cluster_.servers(), .read_only = true}));
  EXPECT_ERROR(reader.OpenSparse("ps_train.counts"), kNotFound, "ps_train.counts");
}

TEST_F(TrainFilesTest, AWeightCountsInTraining) {
  std::string text;
  for (int i = 0; i < 400; ++i)
    absl::StrAppend(&text, i % 2, i % 2 == i / 2 % 2 ? ":900 " : ":100 ", i / 2 % 2, ":1\n");
  const std::string out = folder_.path() / "out";
  Train(cluster_, 1, {"--train", folder_.Write("w", text), "--test", folder_.Write("t", "1 1:1\n"), "--predict", out});
  EXPECT_NEAR(std::stod(FileContent(out)), 0.9, 0.02);
}

TEST_F(TrainFilesTest, ResumingKeepsTheStoredBinsAndRefusesOtherMeanings) {
  const std::vector<std::string> flags = {"--test", test_, "--numeric=user", "--epochs=2", "--save=m"};
  const auto run = [&](const std::string& train, const std::string& more) {
    std::vector<std::string> all = flags;
    all.insert(all.end(), {"--train", train, more});
    return RunTrainWorkers(cluster_, 1, all)[0];
  };
  const double trained = Figure(run(train_, "--mode=sync"), "logloss");
  EXPECT_EQ(Figure(run(folder_.Write("few.csv", VisitRows(40)), "--mode=sync"), "logloss"), trained);
  EXPECT_THAT(run(train_, "--positive=bad").err, HasSubstr("give --save another name"));
}

TEST_F(TrainFilesTest, TheCheckpointOfAnotherModelIsRefusedBeforeItReplacesAnyTable) {
  Train(cluster_, 1, {"--train", train_, "--epochs=1", "--save=m"});
  Must(Must(Worker::Connect({.servers = cluster_.servers()})).OpenSparse({.name = "later", .dim = 1}));
  for (const char* other : {"--model=lr", "--positive=bad", "--numeric=user"}) {
    EXPECT_THAT(RunTrainWorkers(cluster_, 1, {"--train", train_, "--save=m", other})[0].err,
                HasSubstr("give --save another name"));
  }
  Worker reader = Must(Worker::Connect({.servers = cluster_.servers(), .read_only = true}));
  EXPECT_OK(reader.OpenSparse("later"));
}

}  // namespace
}  // namespace emberps
