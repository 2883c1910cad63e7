#include "tools/ps_train/model/metrics.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "common/limits.h"

namespace emberps::train {
namespace {

double ExactAuc(std::vector<std::pair<double, float>> predictions) {
  std::ranges::sort(predictions);
  double negatives = 0;
  double pairs = 0;
  for (const auto& [logit, label] : predictions) {
    negatives += 1 - label;
    pairs += label * negatives;
  }
  return pairs / (negatives * (static_cast<double>(predictions.size()) - negatives));
}

TEST(MetricsTest, AucOfMergedPartsIsCloseToExactEvenForRareClicks) {
  for (const auto& [centre, spread] : {std::pair{0.0, 3.0}, {0.0, 0.05}, {-6.0, 0.7}}) {
    std::mt19937 random(1);
    std::vector<std::pair<double, float>> predictions;
    std::vector<Metrics> parts(2, Metrics(Loss::kLogistic));
    for (int i = 0; i < 50'000; ++i) {
      const double logit = std::normal_distribution(centre, spread)(random);
      const float label = std::bernoulli_distribution(Sigmoid(logit))(random) ? 1 : 0;
      predictions.emplace_back(logit, label);
      parts[i % 2].Add(logit, label);
    }
    parts[0].Merge(parts[1].sums());
    EXPECT_EQ(parts[0].Compute().samples, 50'000);
    EXPECT_NEAR(parts[0].Compute().auc.value(), ExactAuc(predictions), 5e-4) << centre;
  }
}

TEST(MetricsTest, TiesCountHalfAndExtremeLogitsStayFinite) {
  Metrics metrics(Loss::kLogistic);
  metrics.Add(0, 0);
  metrics.Add(0, 1);
  EXPECT_EQ(metrics.Compute().auc, 0.5);
  EXPECT_DOUBLE_EQ(metrics.Compute().logloss.value(), std::log(2));
  metrics.Add(1e30, 1);
  metrics.Add(-1e30, 0);
  EXPECT_EQ(metrics.Compute().auc, 0.875);
  EXPECT_DOUBLE_EQ(metrics.Compute().logloss.value(), std::log(2) / 2);
}

TEST(MetricsTest, UndefinedFiguresAreAbsent) {
  Metrics metrics(Loss::kLogistic);
  EXPECT_FALSE(metrics.Compute().logloss);
  metrics.Add(1, 1);
  EXPECT_TRUE(metrics.Compute().logloss);
  EXPECT_FALSE(metrics.Compute().auc);
}

TEST(MetricsTest, Rmse) {
  Metrics metrics(Loss::kSquared);
  metrics.Add(4, 5);
  metrics.Add(9, 2);
  EXPECT_EQ(metrics.Compute().rmse, 5);
}

TEST(MetricsTest, FitsInOneSum) { EXPECT_LE(Metrics(Loss::kLogistic).sums().size(), kMaxSumValues); }

TEST(MetricsTest, AWeightCountsAsRepeats) {
  Metrics weighted(Loss::kLogistic);
  Metrics repeated(Loss::kLogistic);
  for (int i = 0; i < 20; ++i) {
    const auto label = static_cast<float>(i % 2);
    weighted.Add(i / 10.0, label, static_cast<float>(i % 3));
    for (int repeat = 0; repeat < i % 3; ++repeat) repeated.Add(i / 10.0, label);
  }
  EXPECT_EQ(weighted.Compute().auc, repeated.Compute().auc);
  EXPECT_NEAR(weighted.Compute().logloss.value_or(0), repeated.Compute().logloss.value_or(1), 1e-12);
  EXPECT_EQ(weighted.Compute().samples, 20);
}

}  // namespace
}  // namespace emberps::train
