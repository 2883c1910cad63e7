#include "tools/ps_train/model/metrics.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace emberps::train {
namespace {

// The indexes into the list of sums. The histogram has the negatives, then the positives, of each bin.
constexpr size_t kSamples = 0;
constexpr size_t kTotalLoss = 1;
constexpr size_t kTotalWeight = 2;
constexpr size_t kHistogram = 3;
constexpr size_t kBins = 2045;

// Bins are 0.002 wide at a logit of 0 and 0.035 at 6.5, where clicks are as rare as 1 in 700. Bins of probability
// would put all such predictions into a few.
size_t BinOf(double logit) {
  const double place = (1 + logit / (2 + std::abs(logit))) / 2;
  return place > 0 ? std::min(static_cast<size_t>(place * kBins), kBins - 1) : 0;
}

}  // namespace

Metrics::Metrics(Loss loss) : loss_(loss), sums_(kHistogram + (loss == Loss::kLogistic ? 2 * kBins : 0)) {}

void Metrics::Add(double prediction, float label, float weight) {
  ++sums_[kSamples];
  sums_[kTotalWeight] += weight;
  if (loss_ == Loss::kSquared) {
    sums_[kTotalLoss] += weight * (prediction - label) * (prediction - label);
    return;
  }
  sums_[kTotalLoss] += weight * LogLoss(prediction, label);
  sums_[kHistogram + 2 * BinOf(prediction) + (label > 0 ? 1 : 0)] += weight;
}

void Metrics::Merge(std::span<const double> sums) { std::ranges::transform(sums_, sums, sums_.begin(), std::plus()); }

Score Metrics::Compute() const {
  Score score = {.samples = static_cast<uint64_t>(sums_[kSamples])};
  if (sums_[kTotalWeight] == 0) return score;
  const double mean_loss = sums_[kTotalLoss] / sums_[kTotalWeight];
  if (loss_ == Loss::kSquared) {
    score.rmse = std::sqrt(mean_loss);
  } else {
    score.logloss = mean_loss;
    score.auc = Auc();
  }
  return score;
}

std::optional<double> Metrics::Auc() const {
  double negatives = 0;
  double positives = 0;
  double ordered_pairs = 0;
  for (size_t place = kHistogram; place < sums_.size(); place += 2) {
    ordered_pairs += sums_[place + 1] * (negatives + sums_[place] / 2);
    negatives += sums_[place];
    positives += sums_[place + 1];
  }
  if (negatives == 0 || positives == 0) return std::nullopt;
  return ordered_pairs / (negatives * positives);
}

}  // namespace emberps::train
