#include <cmath>
#include <map>

#include "tests/support/run_program.h"
#include "tests/support/status_matchers.h"
#include "tests/tools/ps_train/samples.h"
#include "tools/ps_train/data/id_counts.h"
#include "tools/ps_train/data/summary.h"

namespace emberps::train {
namespace {

Feature Measurement(float value) { return {.id = 1, .value = value, .numeric = true}; }

TEST(EncoderTest, BinsHoldEqualPartsWhateverTheUnit) {
  std::vector<Feature> features;
  for (int i = 0; i < 1000; ++i) features.push_back(Measurement(std::exp(i / 20.0F) - 5));
  const Encoder encoder(features, features.size());
  std::map<uint64_t, int> bins;
  for (const Feature& feature : features) ++bins[encoder.Encode(feature).id];
  EXPECT_THAT(bins, testing::AllOf(testing::SizeIs(10), testing::Each(testing::Pair(testing::_, 100))));
  EXPECT_EQ(encoder.Encode(Measurement(-1e30F)), encoder.Encode(features.front()));
  EXPECT_EQ(encoder.Encode(Measurement(1e30F)), encoder.Encode(features.back()));
  EXPECT_EQ(encoder.Encode(features.back()).value, 1);
}

TEST(EncoderTest, ACommonValueDoesNotSwallowRareOnes) {
  for (const float common : {0.0F, 9.0F}) {
    std::vector<Feature> features(1000, Measurement(common));
    features.insert(features.end(), 30, Measurement(5));
    const Encoder encoder(features, features.size());
    EXPECT_NE(encoder.Encode(Measurement(common)).id, encoder.Encode(Measurement(5)).id) << common;
  }
}

TEST(EncoderTest, ScalesEachIdByItsOwnSizeAndCapsOutliers) {
  const Encoder encoder(std::vector<Feature>{{1, 2000}, {1, -2000}, {2, 0.001F}}, 2);
  EXPECT_FLOAT_EQ(encoder.Encode({1, -1000}).value, -0.5);
  EXPECT_FLOAT_EQ(encoder.Encode({2, 0.002F}).value, 2);
  EXPECT_EQ(encoder.Encode({2, 3e38F}).value, 5);
  EXPECT_EQ(encoder.Encode({3, 3e38F}).value, 5);
}

TEST(EncoderTest, AnAmountAlsoGetsALinearTermAndOneThatWasNeverDrawnStillGetsBins) {
  const Encoder encoder = Encoder(std::vector{Measurement(10), Measurement(30)}, 2).With({.bins = 0});
  EXPECT_EQ(encoder.Standardize(Measurement(40)), 2);
  EXPECT_EQ(encoder.Standardize(Measurement(-3e38F)), -5);
  EXPECT_EQ(encoder.Encode(Measurement(10)).value, 0);
  const Feature late = encoder.Encode({2, 40, 0, true});
  EXPECT_EQ(late.value, 1);
  EXPECT_NE(late.id, encoder.Encode({2, 60, 0, true}).id);
}

TEST(EncoderTest, DampsOnlyTheIdsOfMostSamples) {
  const Encoder encoder = Encoder(std::vector<Feature>{{1}, {2}, {1}, {2}, {1}, {3}}, 4).With({.frequent = 0.25});
  EXPECT_EQ(encoder.Encode({1}).value, 0.25);
  EXPECT_EQ(encoder.Encode({2}).value, 1);
}

TEST(SummaryTest, WeighsTheLabels) {
  const DataSummary summary = Must(Summarize(SampleList({{10, {{1}}, 600}, {30, {{1}}, 200}}), Loss::kSquared));
  EXPECT_EQ(summary.objective.offset, 15);
  EXPECT_EQ(summary.objective.mean_weight, 400);
}

TEST(SummaryTest, CentresTheObjectiveOnTheLabels) {
  ASSERT_OK_AND_ASSIGN(const DataSummary summary,
                       Summarize(SampleList({{10, {{1}}}, {30, {{1}, {2}}}}), Loss::kSquared));
  EXPECT_EQ(summary.samples, 2);
  EXPECT_EQ(summary.features_per_sample, 1.5);
  EXPECT_EQ(summary.objective.Predict(1), 30);
  EXPECT_EQ(summary.objective.Gradient(0, 10), 1);
}

TEST(SummaryTest, CopesWithOneLabelButNotWithNone) {
  for (const Loss loss : {Loss::kLogistic, Loss::kSquared}) {
    ASSERT_OK_AND_ASSIGN(const DataSummary summary, Summarize(SampleList({{1, {{1}}}, {1, {}}}), loss));
    EXPECT_FALSE(summary.labels_vary);
    EXPECT_TRUE(std::isfinite(summary.objective.Gradient(0, 1)));
    EXPECT_ERROR(Summarize(SampleList({}), loss), kInvalidArgument, "no samples");
  }
}

TEST(IdCountsTest, CountsUpToItsLimit) {
  const SampleList data({{1, {{1}, {2}}}, {0, {{2}}}, {0, std::vector<Feature>(70'000, {3})}});
  ASSERT_OK_AND_ASSIGN(const DataSummary summary, Summarize(data, Loss::kLogistic));
  ASSERT_OK_AND_ASSIGN(const IdCounts counts, IdCounts::Count(data, summary));
  EXPECT_EQ(counts.Of(1), 1);
  EXPECT_EQ(counts.Of(2), 2);
  EXPECT_EQ(counts.Of(3), 65535);
  EXPECT_EQ(counts.Of(4), 1);
}

TEST(BatchTest, ListsEachIdOnceAfterTheBias) {
  std::vector<Sample> samples;
  for (uint64_t i = 0; i < 500; ++i) samples.push_back({0, {{HashId(i % 100)}, {(i + 1) << 32}}});
  const Batch batch = SampleList(samples).AsBatch();
  ASSERT_EQ(batch.ids().size(), 601);
  EXPECT_EQ(batch.ids()[0], Batch::kBiasId);
  for (size_t i = 0; i < samples.size(); ++i) {
    ASSERT_EQ(batch.entries(i).size(), 2);
    for (size_t j = 0; j < 2; ++j) EXPECT_EQ(batch.ids()[batch.entries(i)[j].row], samples[i].features[j].id);
    EXPECT_EQ(batch.occurrences()[batch.entries(i)[0].row], 5);
  }
}

}  // namespace
}  // namespace emberps::train
