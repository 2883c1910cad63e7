#include <gmock/gmock.h>

#include <sstream>

#include "tools/ps_train/progress.h"
#include "tools/ps_train/report.h"

namespace emberps::train {
namespace {

absl::Time At(int seconds) { return absl::FromUnixSeconds(seconds); }

TEST(ProgressTest, WritesAnOccasionalPlainLineToAFile) {
  std::ostringstream out;
  Progress progress(&out, 0);
  progress.StartEpoch(1, 2, 100'000, At(0));
  for (int second = 1; second < 20; ++second) progress.Update(second * 2500, At(second));
  EXPECT_EQ(out.str(), "epoch 1/2   25%  2.5k samples/s  1m10s left\n");
}

TEST(ProgressTest, RedrawsABarOnATerminalAndErasesItBeforeALine) {
  std::ostringstream out;
  Progress progress(&out, 80);
  progress.StartEpoch(1, 1, 100, At(0));
  progress.Update(50, At(1));
  progress.Say("done");
  EXPECT_EQ(out.str(), "\r\033[Kepoch 1/1  [##########----------]  50%  50 samples/s  1s left\r\033[Kdone\n");
}

TEST(ProgressTest, FitsANarrowTerminalAndALowEstimate) {
  std::ostringstream out;
  Progress progress(&out, 39);
  progress.StartEpoch(1, 1, 100, At(0));
  progress.Update(150, At(1));
  EXPECT_EQ(out.str(), "\r\033[Kepoch 1/1  [####################] 100%");
}

TEST(ReportTest, ShowsTheFiguresOfItsLoss) {
  const Report clicks = {.samples_per_s = 1000, .score = {.samples = 2, .logloss = 0.25}};
  EXPECT_EQ(FormatText(clicks), "auc undefined (one class)  logloss 0.2500  samples_per_s 1000\n");
  EXPECT_THAT(FormatJson(clicks), testing::StartsWith(R"({"auc": null, "logloss": 0.25, "generated": false, )"));
  const Report ratings = {.loss = Loss::kSquared, .score = {.samples = 2, .rmse = 0.5}};
  EXPECT_THAT(FormatJson(ratings), testing::StartsWith(R"({"rmse": 0.5, "generated")"));
}

}  // namespace
}  // namespace emberps::train
