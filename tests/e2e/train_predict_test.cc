// ps_train --predict, with training and without.
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/e2e/train_support.h"
#include "tests/support/status_matchers.h"

namespace emberps {
namespace {

using testing::HasSubstr;

// The label follows a category, and an amount that has to be binned. `line` lays out the three.
std::string ClickLines(int count, const std::function<std::string(int, unsigned, double)>& line) {
  std::mt19937 random(count);
  std::string text;
  for (int i = 0; i < count; ++i) {
    const unsigned kind = random() % 20;
    const double amount = static_cast<double>(random() % 1000) / 8;
    text += line(kind * 6 + amount + static_cast<double>(random() % 60) > 150 ? 1 : 0, kind, amount) + "\n";
  }
  return text;
}

std::string AsCsv(int y, unsigned kind, double amount) { return absl::StrCat(y, ",", kind, ",", amount); }

class TrainPredictTest : public testing::Test {
 protected:
  std::string Predictions() const { return FileContent(out_); }

  // Runs ps_train with --predict and without a training file.
  ProgramResult PredictOn(const TestCluster& cluster, std::vector<std::string> flags = {}) const {
    std::filesystem::remove(out_);
    flags.insert(flags.begin(), {"--test", test_, "--predict", out_});
    return Train(cluster, 2, flags);
  }

  TempDir folder_;
  const std::string checkpoints_ = "--checkpoint_dir=" + (folder_.path() / "checkpoints").string();
  const std::string out_ = folder_.path() / "out.txt";
  std::string train_ = folder_.Write("train", "y,kind,amount\n" + ClickLines(2000, AsCsv));
  std::string test_ = folder_.Write("test", "y,kind,amount\n" + ClickLines(700, AsCsv));
  TestCluster cluster_{2, {checkpoints_}};
};

TEST_F(TrainPredictTest, WritesAProbabilityASampleInTheFilesOrder) {
  const ProgramResult result = Train(cluster_, 2, {"--train", train_, "--test", test_, "--predict", out_}, 2);
  const std::vector<std::string> predictions = absl::StrSplit(Predictions(), '\n', absl::SkipEmpty());
  const std::vector<std::string> samples = absl::StrSplit(ClickLines(700, AsCsv), '\n', absl::SkipEmpty());
  ASSERT_EQ(predictions.size(), 700);
  double loss = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    loss -= std::log(samples[i][0] == '1' ? std::stod(predictions[i]) : 1 - std::stod(predictions[i])) / 700;
  }
  EXPECT_NEAR(loss, Figure(result, "logloss"), 1e-5);
  EXPECT_LT(loss, 0.4);
}

TEST_F(TrainPredictTest, ASavedServedOrFollowedModelGivesTheSameScoreAndPredictions) {
  const ProgramResult trained =
      Train(cluster_, 2, {"--train", train_, "--test", test_, "--predict", out_, "--model=deepfm", "--save=m"});
  const std::string expected = Predictions();
  std::filesystem::remove(train_);
  const auto expect_same = [&](const ProgramResult& result) {
    EXPECT_EQ(Figure(result, "auc"), Figure(trained, "auc"));
    EXPECT_NEAR(Figure(result, "logloss"), Figure(trained, "logloss"), 1e-8);
    EXPECT_EQ(Predictions(), expected);
  };
  ASSERT_EQ(
      RunProgram("ps_ctl", {"--servers", cluster_.server_list(), "save", "copy", "--serving_copy=fp32"}).exit_code, 0);
  expect_same(PredictOn(TestCluster(3, {checkpoints_, "--serve=m"})));
  expect_same(PredictOn(TestCluster(1, {checkpoints_, "--serve=copy"})));
  const TestCluster restored(1, {checkpoints_});
  expect_same(PredictOn(restored, {"--save=m"}));

  const TestCluster follower(1, {"--follow", restored.server_list()});
  ASSERT_TRUE(Eventually([&] { return RunTrainWorkers(follower, 1, {"--test", test_})[0].exit_code == 0; }));
  expect_same(PredictOn(follower));
}

TEST_F(TrainPredictTest, EveryKindOfFileIsReadAsInTraining) {
  const std::function<std::string(int, unsigned, double)> layouts[] = {
      AsCsv,
      [](int y, unsigned kind, double amount) { return absl::StrCat(y, " ", kind, ":1 99:", amount); },
      [](int y, unsigned kind, double amount) { return absl::StrCat(y, " 0:", kind, ":1 2:1:", amount); },
      [](int y, unsigned kind, double amount) { return absl::StrCat("click:", y, " dense:", amount, " 1:", kind); },
  };
  for (const auto& layout : layouts) {
    folder_.Write("train", ClickLines(500, layout));
    folder_.Write("test", ClickLines(100, layout));
    const ProgramResult trained =
        Train(cluster_, 1, {"--train", train_, "--test", test_, "--loss=squared", "--epochs=2"});
    EXPECT_NEAR(Figure(PredictOn(cluster_), "rmse"), Figure(trained, "rmse"), 1e-8) << layout(0, 0, 0);
  }
}

TEST_F(TrainPredictTest, ATableWithoutLabelsIsPredictedAndNotScored) {
  Train(cluster_, 1, {"--train", train_, "--test", test_, "--predict", out_, "--epochs=1"});
  const std::string expected = Predictions();
  for (const std::string& text :
       {"amount,kind\n" +
            ClickLines(700, [](int, unsigned kind, double amount) { return absl::StrCat(amount, ",", kind); }),
        ClickLines(700, [](int, unsigned kind, double amount) { return absl::StrCat(kind, ",", amount); })}) {
    folder_.Write("test", text);
    EXPECT_THAT(PredictOn(cluster_).out, HasSubstr(R"("auc": null, "logloss": null)"));
    EXPECT_EQ(Predictions(), expected);
  }
}

TEST_F(TrainPredictTest, MistakesAreNamedAndWriteNothing) {
  const auto error = [&](const std::string& out) {
    return RunTrainWorkers(cluster_, 1, {"--test", test_, "--predict", out})[0].err;
  };
  EXPECT_THAT(error(out_), HasSubstr("hold no model"));
  EXPECT_THAT(error(test_), HasSubstr("would overwrite the data"));
  Train(cluster_, 1, {"--train", train_, "--epochs=1"});
  folder_.Write("test", "y,kind\n1,2\n0,3\n");
  EXPECT_THAT(error(out_), HasSubstr("has no column \"amount\""));
  folder_.Write("test", "y,kind,amount\n" + ClickLines(700, AsCsv) + "1,2\n");
  EXPECT_THAT(error(out_), HasSubstr("line 702"));
  EXPECT_FALSE(std::filesystem::exists(out_));
}

}  // namespace
}  // namespace emberps
