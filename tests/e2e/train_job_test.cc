// ps_train as a user meets it, on generated files.
#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <random>

#include "absl/strings/str_cat.h"
#include "tests/e2e/train_support.h"

namespace emberps {
namespace {

using testing::HasSubstr;

// The label is the parity of three columns, which no sum of weights and pairs can express.
std::string ParityRows(int count) {
  std::mt19937 random(count);
  std::string text = "y,a,b,c\n";
  for (int i = 0; i < count; ++i) {
    const unsigned a = random() % 10;
    const unsigned b = random() % 10;
    const unsigned c = random() % 10;
    absl::StrAppend(&text, static_cast<int>((a > 2) != ((b > 2) != (c > 2))), ",", a, ",", b, ",", c, "\n");
  }
  return text;
}

// Sorted by user, as MovieLens often is. A user's rating is 4 or 5 for half the items, and 1 or 2 for the others.
std::string RatingRows() {
  std::mt19937 random(1);
  std::string text;
  for (unsigned user = 1; user <= 100; ++user) {
    for (int i = 0; i < 60; ++i) {
      const unsigned item = 1 + random() % 100;
      absl::StrAppend(&text, user, "\t", item, "\t", (user % 2 == item % 2 ? 4 : 1) + random() % 2, "\t881250949\n");
    }
  }
  return text;
}

// Every one of the few ids is in half of the samples, and the label leans on the first three columns.
std::string FrequentIdRows(int count) {
  std::mt19937 random(count);
  std::string text;
  for (int i = 0; i < count; ++i) {
    const unsigned bits = random();
    absl::StrAppend(&text, static_cast<int>(random() % 8 < 1 + 2U * std::popcount(bits & 7)));
    for (int column = 0; column < 16; ++column) absl::StrAppend(&text, ",", (bits >> column) & 1);
    text += '\n';
  }
  return text;
}

class TrainJobTest : public testing::Test {
 protected:
  std::string TrainOn(const std::string& text) const { return "--train=" + folder_.Write("train.txt", text); }

  TempDir folder_;
  TestCluster cluster_{2};
};

TEST_F(TrainJobTest, GeneratedDataIsSaidToBeSoAndComesCloseToTheBest) {
  const ProgramResult result = Train(cluster_, 2, {"--epochs=1"});
  EXPECT_THAT(result.err, HasSubstr("generated from a hidden model"));
  EXPECT_THAT(result.err, HasSubstr("epoch 1/1  auc 0."));
  EXPECT_LT(Figure(result, "auc"), Figure(result, "best_auc"));
  EXPECT_GT(Figure(result, "auc"), Figure(result, "best_auc") - 0.015);
  EXPECT_GT(Figure(result, "samples_per_s"), 0);
}

TEST_F(TrainJobTest, FitsRatingsAndHoldsOutATenthWithoutATestFile) {
  const ProgramResult result = Train(cluster_, 2, {TrainOn(RatingRows())});
  EXPECT_THAT(result.err, HasSubstr("held out"));
  EXPECT_EQ(Figure(result, "train_samples"), 5400);
  EXPECT_EQ(Figure(result, "test_samples"), 600);
  EXPECT_LT(Figure(result, "rmse"), 0.65);  // The noise is 0.5, and weights alone leave 1.58.
}

TEST_F(TrainJobTest, DeepFmLearnsWhatPairsCannot) {
  const std::string train = TrainOn(ParityRows(10'000));
  EXPECT_GT(Figure(Train(cluster_, 2, {train, "--model=fm"}), "logloss"), 0.3);
  EXPECT_LT(Figure(Train(cluster_, 2, {train, "--model=deepfm"}), "logloss"), 0.2);
}

TEST_F(TrainJobTest, PushesThatLagCostAsyncNoQuality) {
  const std::string train = TrainOn(FrequentIdRows(40'000));
  // A merge is held back until it is full, however fast the servers are.
  const EnvironmentChanges lag = {{"FLAGS_communicator_max_merge_var_num", "128"},
                                  {"FLAGS_communicator_send_wait_times", "1000"}};
  // With the larger batches nearly every step waits for its push. With the smaller, the waits thin out.
  for (const char* batch_size : {"--batch_size=256", "--batch_size=64"}) {
    const ProgramResult lagging = Train(cluster_, 2, {train, batch_size, "--epochs=3"}, /*threads=*/1, lag);
    const ProgramResult prompt = Train(cluster_, 1, {train, batch_size, "--epochs=3", "--mode=sync"});
    EXPECT_NEAR(Figure(lagging, "logloss"), Figure(prompt, "logloss"), 0.01) << lagging << prompt;
  }
}

TEST_F(TrainJobTest, ASecondRunStartsAfreshAndSyncRepeatsItself) {
  const std::vector<std::string> flags = {TrainOn(ParityRows(1000)), "--mode=sync", "--model=deepfm", "--epochs=2"};
  const ProgramResult first = Train(cluster_, 2, flags, /*threads=*/2);
  EXPECT_EQ(Figure(Train(cluster_, 2, flags, /*threads=*/2), "logloss"), Figure(first, "logloss"));
}

TEST_F(TrainJobTest, UnevenAndEmptySharesFinishInEveryMode) {
  for (const int samples : {2, 11}) {
    const std::string train = TrainOn(ParityRows(samples));
    const std::string test = "--test=" + folder_.Write("test.txt", ParityRows(4));
    for (const char* mode : {"sync", "half_async", "async", "geo"}) {
      const ProgramResult result =
          Train(cluster_, 3, {train, test, "--mode", mode, "--model=deepfm", "--batch_size=1", "--epochs=3"}, 3);
      EXPECT_EQ(Figure(result, "train_samples"), samples) << mode;
      EXPECT_EQ(Figure(result, "test_samples"), 4) << mode;
    }
  }
}

TEST_F(TrainJobTest, AMalformedLineMetInTrainingEndsTheJob) {
  // Beyond the start of the test file, which is checked before connecting.
  const std::string test = folder_.Write("test.txt", ParityRows(20'000) + "1,2\n");
  const ProgramResult result =
      RunProgram("ps_ctl", {"launch", "--num_servers=1", "--num_workers=2", "--", ProgramPath("ps_train"),
                            TrainOn(ParityRows(100)), "--test", test, "--json"});
  EXPECT_NE(result.exit_code, 0);
  EXPECT_THAT(result.err, HasSubstr("test.txt\", line 20002: expected 4 columns but found 2"));
}

TEST_F(TrainJobTest, TheOthersSayThatAWorkerHasLeft) {
  const std::string test = folder_.Write("test.txt", ParityRows(20'001) + "1,2\n");
  const auto results = RunTrainWorkers(cluster_, 2, {TrainOn(ParityRows(100)), "--test", test, "--epochs=1"});
  EXPECT_EQ(results[1].exit_code, 1);
  EXPECT_THAT(results[0].err, HasSubstr("only 1 of 2 workers"));
  EXPECT_EQ(Figure(results[0], "workers"), 1);
}

TEST(TrainFlagsTest, MistakesGetOneLineThatNamesTheCause) {
  const std::pair<std::vector<std::string>, const char*> cases[] = {
      {{}, "ps_ctl launch"},
      {{"data.csv"}, "files follow --train"},
      {{"--train=/absent/data.csv"}, "No such file"},
      {{"--label=y"}, "need --train"},
      {{"--value_type=int8"}, "fp32, fp16 or bf16"},
      {{"--predict=/absent/out.txt"}, "cannot write"},
      {{"--model=tree"}, "lr, fm or deepfm"},
      {{"--loss=hinge"}, "logistic or squared"},
      {{"--format=xml"}, "paddle_slots"},
      {{"--mode=fast"}, "half_async"},
      {{"--dim=0"}, "--dim is 0"},
      {{"--lr=nan"}, "--lr is nan"},
      {{"--epochs=-1"}, "--epochs is -1"},
      {{"--hidden=8"}, "needs --model deepfm"},
  };
  for (const auto& [flags, cause] : cases) {
    const ProgramResult result = RunProgram(
        "ps_train", flags, {{"EMBERPS_SERVERS", std::nullopt}, {"PADDLE_PSERVERS_IP_PORT_LIST", std::nullopt}});
    EXPECT_EQ(result.exit_code, 1) << result;
    EXPECT_THAT(result.err, HasSubstr(cause));
    EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result;
  }
}

}  // namespace
}  // namespace emberps
