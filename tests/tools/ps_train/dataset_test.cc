#include <algorithm>
#include <numeric>

#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"
#include "tests/tools/ps_train/samples.h"
#include "tools/ps_train/data/click_log.h"
#include "tools/ps_train/input/file_dataset.h"

namespace emberps::train {
namespace {

using Part = FileDataset::Part;

class FileDatasetTest : public testing::Test {
 protected:
  // A file whose labels count from 0.
  Input Counting(int samples, const std::string& tail = "") {
    std::string text;
    for (int i = 0; i < samples; ++i) absl::StrAppend(&text, i, " 1:1\n");
    return DetectLayout({.train = {folder_.Write("f", text + tail)}, .loss = Loss::kSquared}).value().train;
  }

  static std::vector<float> Labels(const Dataset& dataset, Share share = {}, std::optional<uint64_t> seed = {}) {
    return LabelsOf(ReadAll(dataset, share, seed).value());
  }

  static std::vector<float> UpTo(int count) {
    std::vector<float> labels(count);
    std::iota(labels.begin(), labels.end(), 0);
    return labels;
  }

  TempDir folder_;
};

TEST_F(FileDatasetTest, SharesHoldEverySampleOnceEvenIfSomeAreEmpty) {
  for (const int samples : {3, 1000}) {
    const FileDataset dataset(Counting(samples), Part::kAll, /*window_bytes=*/500);
    std::vector<float> all;
    for (uint64_t index = 0; index < 7; ++index) {
      const std::vector<float> share = Labels(dataset, {index, 7}, /*seed=*/1);
      EXPECT_NEAR(share.size(), samples / 7.0, 1);
      all.insert(all.end(), share.begin(), share.end());
    }
    std::ranges::sort(all);
    EXPECT_EQ(all, UpTo(samples));
  }
}

TEST_F(FileDatasetTest, ShufflesByTheSeedWithinItsWindow) {
  const FileDataset dataset(Counting(1000), Part::kAll, /*window_bytes=*/2000);
  EXPECT_EQ(Labels(dataset), UpTo(1000));
  const std::vector<float> shuffled = Labels(dataset, {}, 1);
  EXPECT_EQ(shuffled, Labels(dataset, {}, 1));
  EXPECT_NE(shuffled, Labels(dataset, {}, 2));
  for (size_t i = 0; i < shuffled.size(); ++i) EXPECT_NEAR(shuffled[i], i, 100);
}

TEST_F(FileDatasetTest, HoldsOutATenthThatTrainingNeverSees) {
  const Input layout = Counting(1000);
  std::vector<float> all = Labels(FileDataset(layout, Part::kHeldOut));
  EXPECT_EQ(all.size(), 100);
  for (uint64_t index = 0; index < 3; ++index) {
    const std::vector<float> kept = Labels(FileDataset(layout, Part::kKept), {index, 3}, 5);
    all.insert(all.end(), kept.begin(), kept.end());
  }
  std::ranges::sort(all);
  EXPECT_EQ(all, UpTo(1000));
}

TEST_F(FileDatasetTest, EstimatesItsSizeFromTheFirstWindow) {
  const FileDataset dataset(Counting(90'000), Part::kAll, /*window_bytes=*/500'000);
  ASSERT_OK_AND_ASSIGN(const auto reader, dataset.Read({0, 2}, 1));
  Sample sample;
  ASSERT_OK(reader->Next(sample));
  EXPECT_NEAR(reader->EstimatedSize(), 45'000, 2000);
}

TEST_F(FileDatasetTest, ReportsTheFirstMalformedLineThoughItShuffles) {
  std::string tail;
  for (int i = 0; i < 50; ++i) tail += "bad 1:1\n";
  EXPECT_ERROR(ReadAll(FileDataset(Counting(100, tail)), {}, 1), kInvalidArgument, "line 101:");
}

TEST(ClickLogTest, SharesAreSlicesOfOneLog) {
  ASSERT_OK_AND_ASSIGN(const std::vector<Sample> all, ReadAll(ClickLog(0, 10)));
  ASSERT_OK_AND_ASSIGN(const std::vector<Sample> share, ReadAll(ClickLog(0, 10), {1, 4}));
  EXPECT_THAT(share, testing::ElementsAre(all[1], all[5], all[9]));
  ASSERT_OK_AND_ASSIGN(const std::vector<Sample> later, ReadAll(ClickLog(8, 2)));
  EXPECT_THAT(later, testing::ElementsAre(all[8], all[9]));
}

}  // namespace
}  // namespace emberps::train
